"""A proxy on loopback that makes the sandbox's API server misbehave on request.

A request is named by its verb and resource, as in RBAC: "watch pods", "patch nodes",
"create pods/binding", "create pods/eviction". Faults choose requests by a glob over that name.
"""

import asyncio
import contextlib
import json
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import aiohttp
from aiohttp import web

from extender.sandbox.api import UNREACHABLE
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.credentials import write_kubeconfig
from extender.sandbox.processes import LOOPBACK
from extender.sandbox.waiting import wait_until

_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?"
    r"/(?P<resource>[^/]+)(?P<name>/[^/]+)?(?P<subresource>/[^/]+)?"
)
_VERBS = {"POST": "create", "PUT": "update"}
_GONE = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}
_EXPIRED = json.dumps({"type": "ERROR", "object": {**_GONE, "message": "too old resource version"}})


@dataclass
class Fault:
    """Applies to the next `times` requests that `match`, or until it is released."""

    match: str
    times: int
    status: int | None = None
    retry_after: int = 1
    hold: bool = False
    lose_reply: bool = False
    hits: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)

    async def reached(self, hits: int = 1) -> None:
        await wait_until(lambda: self.hits >= hits, f"{hits} requests like {self.match!r}")

    def release(self) -> None:
        """Let held requests go on, and touch no more."""
        self.released.set()


@dataclass(eq=False)
class _Watch:
    resource: str
    relay: asyncio.Task[None]
    expired: bool = False


class FaultProxy:
    """Plain HTTP in. Every request goes on with `token`."""

    def __init__(self, plane: ControlPlane, kubeconfig: Path, token: str) -> None:
        self.kubeconfig = kubeconfig
        self.url = ""
        self.counts: Counter[str] = Counter()
        self.watch_delay = 0.0
        self._plane = plane
        self._token = token
        self._faults: list[Fault] = []
        self._watches: set[_Watch] = set()
        self._stalled = ""
        self._flowing = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._upstream = aiohttp.ClientSession(
            self._plane.url,
            headers={"Authorization": f"Bearer {self._token}", "Accept-Encoding": "identity"},
            connector=aiohttp.TCPConnector(ssl=self._plane.tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        server = web.Server(self._handle, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0).start()
        self.url = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}"
        write_kubeconfig(self.kubeconfig, self.url, "added-by-the-proxy")
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cut_watches()
        await self._runner.cleanup()
        await self._upstream.close()

    def fail(self, status: int, match: str = "*", *, times: int = 1, retry_after: int = 1) -> Fault:
        """Answer in plain text, without forwarding. A 429 carries Retry-After."""
        return self._add(Fault(match, times, status=status, retry_after=retry_after))

    def lose_reply(self, match: str = "create pods/binding", *, times: int = 1) -> Fault:
        """Forward the request, then drop the connection."""
        return self._add(Fault(match, times, lose_reply=True))

    def hold(self, match: str = "create pods/binding", *, times: int = 1) -> Fault:
        """Forward the request once released, even if its sender has died by then."""
        return self._add(Fault(match, times, hold=True))

    def stall_watches(self, resource: str = "*") -> None:
        """Keep events back, on open watches and on new ones."""
        self._stalled = resource
        self._flowing.clear()

    def release_watches(self) -> None:
        self._stalled = ""
        self._flowing.set()

    def cut_watches(self, resource: str = "*", *, expired: bool = False) -> int:
        """Drop open watches with what they keep back, and return how many there were.

        With `expired` each ends in a 410 event, in JSON, which calls for a new list.
        """
        chosen = [watch for watch in self._watches if fnmatchcase(watch.resource, resource)]
        for watch in chosen:
            watch.expired = expired
            watch.relay.cancel()
        return len(chosen)

    def _add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def _fault_for(self, name: str) -> Fault | None:
        self._faults = [f for f in self._faults if f.hits < f.times and not f.released.is_set()]
        return next((fault for fault in self._faults if fnmatchcase(name, fault.match)), None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        name = _name(request)
        self.counts[name] += 1
        try:
            body = await request.content.read()
            fault = self._fault_for(name)
            if fault:
                fault.hits += 1
                if fault.status:
                    return _refusal(fault.status, fault.retry_after)
                if fault.hold:
                    await fault.released.wait()
            return await self._forward(request, name, body, bool(fault and fault.lose_reply))
        except UNREACHABLE:
            return _hang_up(request)

    async def _forward(
        self, request: web.BaseRequest, name: str, body: bytes, lose_reply: bool
    ) -> web.StreamResponse:
        wanted = ("Accept", "Content-Type", "User-Agent")
        headers = {key: request.headers[key] for key in wanted if key in request.headers}
        async with self._upstream.request(
            request.method, request.rel_url, data=body or None, headers=headers
        ) as reply:
            if lose_reply:
                return _hang_up(request)
            kept = ("Content-Type", "Retry-After")
            headers = {key: reply.headers[key] for key in kept if key in reply.headers}
            if name.startswith("watch ") and reply.ok:
                return await self._stream(request, name.split()[1], reply)
            return web.Response(status=reply.status, body=await reply.read(), headers=headers)

    async def _stream(
        self, request: web.BaseRequest, resource: str, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": reply.headers["Content-Type"]})
        await response.prepare(request)
        watch = _Watch(resource, asyncio.create_task(self._relay(resource, reply, response)))
        self._watches.add(watch)
        try:
            await asyncio.wait([watch.relay])
        finally:
            self._watches.discard(watch)
            watch.relay.cancel()
        if watch.expired:
            await response.write(f"{_EXPIRED}\n".encode())
        elif watch.relay.cancelled() or watch.relay.exception():
            _hang_up(request)
        return response

    async def _relay(
        self, resource: str, reply: aiohttp.ClientResponse, response: web.StreamResponse
    ) -> None:
        # Reading goes on meanwhile, or the API server would drop a stalled watch as too slow.
        backlog: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        reader = asyncio.create_task(self._read(reply, backlog))
        try:
            while True:
                due, events = await backlog.get()
                await asyncio.sleep(due - time.monotonic())
                while fnmatchcase(resource, self._stalled):
                    await self._flowing.wait()
                if not events:
                    return
                await response.write(events)
        finally:
            reader.cancel()

    async def _read(
        self, reply: aiohttp.ClientResponse, backlog: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        rest = b""
        with contextlib.suppress(*UNREACHABLE):
            async for chunk in reply.content.iter_any():
                rest += chunk
                # Whole events only, so that a 410 never lands in the middle of one.
                end = rest.rfind(b"\n") + 1 if reply.content_type == "application/json" else None
                if events := rest[:end]:
                    backlog.put_nowait((time.monotonic() + self.watch_delay, events))
                    rest = rest[len(events) :]
        backlog.put_nowait((0, b""))


def _name(request: web.BaseRequest) -> str:
    verb = _VERBS.get(request.method, request.method.lower())
    if not (path := _PATH.fullmatch(request.path)):
        return f"{verb} {request.path}"
    if verb == "get" and request.query.get("watch", "").lower() in ("true", "1"):
        verb = "watch"
    elif verb == "get" and not path["name"]:
        verb = "list"
    return f"{verb} {path['resource']}{path['subresource'] or ''}"


def _refusal(status: int, retry_after: int) -> web.Response:
    headers = {"Retry-After": str(retry_after)} if status == 429 else {}
    return web.Response(status=status, text="Refused by the fault proxy.\n", headers=headers)


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)  # never sent
