"""Which replica decides.

The one that holds our Lease. Beside a second kube-scheduler, a replica wants it only while its own
scheduler leads. That scheduler's Lease alone would not do: a scheduler that stops gives it up at
once, while its extender may still be binding.
"""

import asyncio
import socket
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial

import structlog

from extender.clients.api import Api
from extender.runtime.gate import Gate, GateClosedError
from extender.runtime.leader_label import keep_label
from extender.runtime.lease import Lease
from extender.runtime.own_scheduler import OwnScheduler

_POLL = 0.1

Step = Callable[[], Coroutine[None, None, None]]

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Candidacy:
    lease: str
    lease_seconds: int
    pod_name: str | None = None
    scheduler_url: str | None = None


class Election:
    def __init__(
        self, api: Api, gate: Gate, candidacy: Candidacy, namespace: str, scheduler_lease: str
    ) -> None:
        self._api, self._gate, self._pod_name = api, gate, candidacy.pod_name
        # Under its pod's name, a restarted container need not wait out its own Lease.
        identity = candidacy.pod_name or f"{socket.gethostname()}_{uuid.uuid4()}"
        self.lease = Lease(api, namespace, candidacy.lease, identity, candidacy.lease_seconds)
        url = candidacy.scheduler_url
        self._scheduler = OwnScheduler(api, url, namespace, scheduler_lease) if url else None
        self._leaving = False

    @property
    def expects_to_lead(self) -> bool:
        """True when a verb has come to the right replica. A scheduler calls only if it leads."""
        return self._scheduler is not None or self.lease.holds(self.lease.term)

    def leave(self) -> None:
        """Begin no new term, and keep this one for the binds in flight, scheduler or none."""
        self._leaving = True

    async def run(self, take_over: Step, step_down: Step) -> None:
        """`step_down` must end the term's writes, or the next term's gate would let them pass."""
        lease = self.lease
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(lease.contend(self._wanted), name="Lease")
            if self._scheduler:
                tasks.create_task(self._scheduler.follow(lease.period), name="own scheduler")
            while True:
                if lease.holds(lease.term):
                    self._gate.is_open = partial(lease.holds, lease.term)
                    log.info("leading", lease=lease.name)
                    await self._serve_term(take_over)
                    log.warning("no longer leading", lease=lease.name)
                    await step_down()
                await asyncio.sleep(_POLL)

    def _wanted(self) -> bool:
        if self._leaving:
            return self._gate.is_open()
        return self._scheduler is None or self._scheduler.leads

    async def _serve_term(self, take_over: Step) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(take_over(), name="take over")
                if self._pod_name:
                    label = keep_label(self._api, self.lease, self._pod_name)
                    tasks.create_task(label, name="leader's label")
                while True:
                    self._gate.check()
                    await asyncio.sleep(_POLL)
        except* GateClosedError:
            pass
