"""A fake API server on loopback, with the faults that a real one will not produce on request.

async with FakeApi() as fake, connect(fake.kubeconfig(tmp_path)) as api:
    fake.add(manifests.node("a", gpus=8))
    fake.fail(500, method="POST", path="/binding")
"""

import asyncio
import bisect
import contextlib
import json
import re
from dataclasses import dataclass, field

from aiohttp import web

from tests.service.fake_store import RefusedError, Store, matches, merged

_ROUTE = re.compile(
    r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<sub>[^/]+))?"
)
_PATCH_TYPES = ("application/merge-patch+json", "application/strategic-merge-patch+json")
_SUCCESS = {"kind": "Status", "status": "Success", "code": 201}


async def eventually(condition, timeout=15.0):
    """Wait until `condition()` is true, and return its value."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return value


@dataclass
class Request:
    """A line of the log. A watch has the method WATCH. `status` is None until it is answered."""

    method: str
    path: str
    params: dict
    headers: dict
    body: object
    status: int | None = None

    def matches(self, method, path):
        return method in (None, self.method) and path in self.path


@dataclass
class Fault:
    method: str | None
    path: str
    times: float
    status: int | None = None
    message: str = ""
    retry_after: int | None = None
    lose_reply: bool = False
    hold: str | None = None
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self):
        """Let held requests go on, and match no more."""
        self.times = 0
        self.released.set()


@dataclass(eq=False)
class _Watch:
    resource: str
    request: web.Request
    injected: list = field(default_factory=list)
    ending: bool = False


class FakeApi(Store):
    """Faults match by method and by a part of the path, `times` times (math.inf for ever)."""

    def __init__(self):
        super().__init__()
        self.log = []
        self.token = None  # When set, any other bearer token gets a 401.
        self.page_size = None  # When set, pages are no longer than this.
        self._faults = []
        self._watches = set()
        self._paused = set()
        self._oldest = 0
        self._continuations = {}

    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self.end_watches()
        await self._runner.cleanup()

    def kubeconfig(self, folder, *, user=None, namespace=None):
        context = {"cluster": "fake", "user": "fake"}
        config = {
            "current-context": "fake",
            "clusters": [{"name": "fake", "cluster": {"server": self.url}}],
            "users": [{"name": "fake", "user": user or {"token": self.token or "fake"}}],
            "contexts": [{"name": "fake", "context": merged(context, {"namespace": namespace})}],
        }
        path = folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def requests(self, method=None, path=""):
        return [request for request in self.log if request.matches(method, path)]

    def watching(self, resource=None):
        """How many watches are open."""
        return len(self._watches_of(resource))

    def fail(self, status, *, method=None, path="", times=1, message="", retry_after=None):
        """Refuse without applying. A 429 comes as plain text, as from the fairness filter."""
        return self._arm(Fault(method, path, times, status, message, retry_after))

    def lose_reply(self, *, method=None, path="", times=1):
        """Apply the request, then drop the connection."""
        return self._arm(Fault(method, path, times, lose_reply=True))

    def hold(self, *, method=None, path="", times=1, applied=False):
        """Stall until `.release()`, before applying or after. Await `.arrived.wait()`."""
        return self._arm(Fault(method, path, times, hold="after" if applied else "before"))

    def pause_watches(self, resource=None):
        """Watches stay open but send nothing, not even their end, until resumed."""
        self._paused.add(resource)

    def resume_watches(self):
        self._paused.clear()
        self._notify()

    def cut_watches(self, resource=None):
        for watch in self._watches_of(resource):
            self._watches.remove(watch)
            watch.request.transport.abort()
        self._notify()

    def end_watches(self, resource=None):
        for watch in self._watches_of(resource):
            watch.ending = True
        self._notify()

    def send_to_watches(self, data, resource=None):
        """Put raw bytes into the open streams."""
        for watch in self._watches_of(resource):
            watch.injected.append(data)
        self._notify()

    def bookmark(self):
        self.send_to_watches(None)

    def expire_history(self):
        """Continue tokens, and watches that start or lag behind this moment, get a 410."""
        self._oldest = self.version
        self._continuations.clear()
        self._notify()

    def _arm(self, fault):
        self._faults.append(fault)
        return fault

    def _watches_of(self, resource):
        return [w for w in self._watches if resource in (None, w.resource) and w.request.transport]

    def _take_fault(self, entry):
        for fault in self._faults:
            if fault.times > 0 and entry.matches(fault.method, fault.path):
                fault.times -= 1
                return fault
        return Fault(None, "", 0)

    async def _handle(self, request):
        method = "WATCH" if request.query.get("watch") in ("true", "1") else request.method
        body = json.loads(await request.read() or "null")
        entry = Request(method, request.path, dict(request.query), dict(request.headers), body)
        self.log.append(entry)
        fault = self._take_fault(entry)
        fault.arrived.set()
        if fault.hold == "before":
            await fault.released.wait()
        try:
            if fault.status:
                raise RefusedError(fault.status, fault.message or "injected fault")
            response = await self._answer(request, entry)
        except RefusedError as error:
            response = web.json_response(error.status(), status=error.code)
        if fault.status == 429:
            response = web.Response(status=429, text="Too many requests, please try again later.\n")
        if fault.retry_after is not None:
            response.headers["Retry-After"] = str(fault.retry_after)
        entry.status = response.status
        if fault.hold == "after":
            await fault.released.wait()
        if fault.lose_reply and request.transport:
            request.transport.abort()
        return response

    async def _answer(self, request, entry):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            raise RefusedError(401, "Unauthorized")
        route = _ROUTE.fullmatch(entry.path)
        if not route or route["resource"] not in self.resources:
            raise RefusedError(404, "the server could not find the requested resource")
        if entry.method == "PATCH" and request.content_type not in _PATCH_TYPES:
            raise RefusedError(415, f"unsupported patch type {request.content_type}")

        def selected(obj):
            selectors = (entry.params.get(key, "") for key in ("labelSelector", "fieldSelector"))
            in_scope = obj and route["namespace"] in (None, obj["metadata"].get("namespace"))
            return bool(in_scope) and matches(obj, *selectors)

        if entry.method == "WATCH":
            entry.status = 200
            return await self._watch(request, route["resource"], selected)
        if entry.method == "GET" and not route["name"]:
            return web.json_response(self._page(route["resource"], entry.params, selected))
        result = self._apply(entry.method, entry.body or {}, **route.groupdict())
        return web.json_response(result or _SUCCESS, status=201 if entry.method == "POST" else 200)

    def _apply(self, method, body, *, resource, namespace, name, sub):
        match method, sub:
            case "GET", None | "status":
                return self._existing(resource, name, namespace)
            case "POST", None:
                return self.add(merged(body, {"metadata": {"namespace": namespace}}), resource)
            case "POST", "binding":
                return self._bind(name, namespace, body)
            case "POST", "eviction":
                return self._evict(name, namespace, body)
            case "PUT" | "PATCH", None | "status":
                patch = method == "PATCH"
                return self._write(resource, name, namespace, body, patch=patch, subresource=sub)
            case "DELETE", None:
                return self._delete(resource, name, namespace, body)
        raise RefusedError(405, "the server does not allow this method on the resource")

    def _page(self, resource, params, selected):
        if "continue" not in params:
            version, items = self.version, list(filter(selected, self._stored(resource)))
        elif params["continue"] in self._continuations:
            version, items = self._continuations[params["continue"]]
        else:
            raise RefusedError(410, "The provided continue parameter is too old")
        size = self.page_size or int(params.get("limit", 0)) or len(items)
        meta = {"resourceVersion": str(version)}
        if items[size:]:
            meta["continue"] = f"{resource}-{len(self.log)}-{len(self._continuations)}"
            self._continuations[meta["continue"]] = (version, items[size:])
        # The items of a real list of built-in objects do not say their kind.
        bare = [merged(item, {"kind": None, "apiVersion": None}) for item in items[:size]]
        return {"kind": "List", "metadata": meta, "items": bare}

    async def _watch(self, request, resource, selected):
        response = web.StreamResponse()
        await response.prepare(request)
        watch = _Watch(resource, request)
        self._watches.add(watch)
        timeout = float(request.query.get("timeoutSeconds", 1800))
        timer = asyncio.get_running_loop().call_later(timeout, self._time_out, watch)
        with contextlib.suppress(ConnectionError):
            await self._stream(watch, response, selected)
        timer.cancel()
        self._watches.discard(watch)
        return response

    def _time_out(self, watch):
        watch.ending = True
        self._notify()

    async def _stream(self, watch, response, selected):
        sent = int(watch.request.query.get("resourceVersion", self.version))
        while watch in self._watches:
            changed = self._changed
            if not self._paused & {None, watch.resource}:
                if sent < self._oldest:
                    gone = RefusedError(410, "too old resource version")
                    await response.write(_line("ERROR", gone.status()))
                    return
                start = bisect.bisect_right(self.history, sent, key=lambda change: change.version)
                news = [c for c in self.history[start:] if c.resource == watch.resource]
                sent, ending = self.version, watch.ending
                bookmark = _line("BOOKMARK", {"metadata": {"resourceVersion": str(sent)}})
                data = [_event(change, selected) for change in news]
                data += [raw or bookmark for raw in watch.injected]
                watch.injected.clear()
                await response.write(b"".join(data))
                if ending:
                    return
            await changed.wait()


def _event(change, selected):
    if selected(change.after):
        return _line("MODIFIED" if selected(change.before) else "ADDED", change.after)
    if selected(change.before):
        stamp = {"metadata": {"resourceVersion": str(change.version)}}
        return _line("DELETED", merged(change.before, stamp))
    return b""


def _line(kind, obj):
    return json.dumps({"type": kind, "object": obj}).encode() + b"\n"
