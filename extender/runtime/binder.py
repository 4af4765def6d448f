"""Bind's I/O: the node's turn, its lock, the Binding, and settling what came of it."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from http import HTTPStatus

import structlog

from extender.clients.api import Api, ApiError
from extender.devices.hami.annotations import LOCK
from extender.engine.binding import Outcome
from extender.engine.effects import Bind
from extender.engine.engine import Engine
from extender.model.pod import Pod, read_pod
from extender.runtime import paths
from extender.runtime.gate import GateClosedError
from extender.runtime.node_locks import NodeLocks
from extender.runtime.pods import read_document, void_bindings

_ATTEMPTS = 5
_REQUEST_TIMEOUT = 5.0
# Of the time that a bind has, this much is kept back from waiting for the lock, for the Binding.
_KEPT_FOR_BINDING = 0.1
_SWEEP_PERIOD = 3.0

log = structlog.get_logger()

Result = tuple[Outcome, str | None]


@dataclass(frozen=True, slots=True)
class _Call:
    node: str
    deadline: float
    answer: asyncio.Future[str | None]


class Binder:
    def __init__(self, api: Api, engine: Engine, locks: NodeLocks) -> None:
        self._api, self._engine, self._locks = api, engine, locks
        self._calls: dict[str, _Call] = {}

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> str | None:
        """What went wrong, if anything."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._engine.state.settings.bind_timeout
        pod = None
        if not self._engine.knows(uid):
            try:
                pod = await self._read(namespace, name, uid)
            except ApiError as error:
                return str(error)
        if not self._engine.state.deciding:
            return str(GateClosedError())
        if (call := self._calls.get(uid)) is None:
            self._engine.bind(uid, node, pod)
            call = self._calls[uid] = _Call(node, deadline, loop.create_future())
        if call.node != node:
            return "the pod is being bound to another node"
        return await asyncio.shield(call.answer)

    def answer(self, uid: str, error: str | None) -> None:
        if call := self._calls.pop(uid, None):
            call.answer.set_result(error)

    async def idle(self) -> None:
        while self._calls:
            await asyncio.wait([call.answer for call in self._calls.values()])

    async def carry_out(self, bind: Bind) -> None:
        pod = bind.pod
        error: str | None
        outcome, error = Outcome.UNKNOWN, "the bind was interrupted"
        try:
            outcome, error = await self._bind_in_turn(bind, self._calls[pod.uid].deadline)
        finally:
            self._engine.bind_finished(pod.uid, outcome)
            self.answer(pod.uid, error)
        if outcome is Outcome.BOUND and bind.steps.labels:
            await self._label(bind)

    async def settle(self, pod: Pod) -> None:
        """A read alone cannot rule out a Binding that is still on its way."""
        outcome = Outcome.UNKNOWN
        try:
            current = await self._read(pod.namespace, pod.name, pod.uid)
            if current and not current.node:
                current = await void_bindings(self._api, pod)
            outcome = Outcome.FAILED if current else Outcome.GONE
            if current and current.node:
                outcome = Outcome.BOUND
        except (ApiError, GateClosedError) as error:
            log.warning("bind not settled yet", pod=pod.key, cause=str(error))
        finally:
            self._engine.settled(pod.uid, outcome)

    async def sweep_locks(self) -> None:
        """A crash or a deletion can leave a lock on a node that no further pod comes to."""
        state = self._engine.state
        before: set[tuple[str, str]] = set()
        while True:
            await asyncio.sleep(_SWEEP_PERIOD)
            held = self._locks.held(LOCK)
            for node, value in held & before:
                room = state.ledger.room(node)
                if state.deciding and room and state.ledger.in_pool(room.node):
                    await self._locks.clear_if_abandoned(LOCK, node, value, _SWEEP_PERIOD)
            before = held

    async def _bind_in_turn(self, bind: Bind, deadline: float) -> Result:
        lock, node, pod = bind.steps.lock, bind.node, bind.pod
        if lock is None:
            return await self._send(bind, deadline)
        lock_deadline = deadline - _KEPT_FOR_BINDING * self._engine.state.settings.bind_timeout
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout_at(lock_deadline):
                    await stack.enter_async_context(self._locks.turn(node))
                    await self._locks.acquire(lock, node, pod)
            except TimeoutError:
                return Outcome.LOCKED_OUT, f"the lock of node {node} did not come free in time"
            except (ApiError, GateClosedError) as error:
                return Outcome.FAILED, f"could not lock node {node}: {error}"
            result: Result = Outcome.FAILED, "the pod, its node or its cards have gone"
            if self._engine.may_send(pod.uid):
                result = await self._send(bind, deadline)
            if result[0] in (Outcome.FAILED, Outcome.GONE):
                await self._locks.release(lock, node, pod)
            return result

    async def _send(self, bind: Bind, deadline: float) -> Result:
        """The pod's version fences the Binding: of all that carry one version, one can land."""
        pod, clock = bind.pod, asyncio.get_running_loop().time
        in_doubt, problem = False, "no time was left for the Binding"
        for attempt in range(_ATTEMPTS):
            if (left := deadline - clock()) <= 0:
                break
            try:
                await self._post(bind, pod.version, min(left, _REQUEST_TIMEOUT * 2))
                return Outcome.BOUND, None
            except GateClosedError as error:
                problem = str(error)
                break
            except ApiError as error:
                problem = str(error)
                unanswered = not 0 < error.status < HTTPStatus.INTERNAL_SERVER_ERROR
                in_doubt |= unanswered
                if not unanswered and error.status not in (
                    HTTPStatus.CONFLICT,
                    HTTPStatus.NOT_FOUND,
                ):
                    break
            try:
                async with asyncio.timeout_at(deadline):
                    await asyncio.sleep(0.05 * attempt)
                    current = await self._read(pod.namespace, pod.name, pod.uid)
            except (ApiError, TimeoutError):
                break
            if current and current.node == bind.node:
                return Outcome.BOUND, None
            if current and current.node:
                return Outcome.FAILED, f"the pod is bound to {current.node}"
            if current is None or current.terminating:
                return Outcome.GONE, "the pod has been deleted"
            in_doubt &= current.version == pod.version
            pod = current
        return Outcome.UNKNOWN if in_doubt else Outcome.FAILED, problem

    async def _post(self, bind: Bind, version: str, timeout: float) -> None:
        pod = bind.pod
        metadata = {
            "name": pod.name,
            "uid": pod.uid,
            "resourceVersion": version,
            "annotations": bind.steps.annotations,
        }
        target = {"apiVersion": "v1", "kind": "Node", "name": bind.node}
        body = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        path = f"{paths.pod(pod.namespace, pod.name)}/binding"
        await self._api.request("POST", path, body=body, timeout=timeout)

    async def _label(self, bind: Bind) -> None:
        """A Binding carries no labels. Only HAMi's monitor reads these, so they can come late."""
        pod = bind.pod
        patch = {"metadata": {"uid": pod.uid, "labels": bind.steps.labels}}
        try:
            await self._api.request("PATCH", paths.pod(pod.namespace, pod.name), body=patch)
        except (ApiError, GateClosedError) as error:
            log.warning("pod not labelled", pod=pod.key, cause=str(error))

    async def _read(self, namespace: str, name: str, uid: str) -> Pod | None:
        document = await read_document(self._api, namespace, name, _REQUEST_TIMEOUT)
        return read_pod(document) if document and document.metadata.uid == uid else None
