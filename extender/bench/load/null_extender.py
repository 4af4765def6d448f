"""The least that an extender can cost, as a program: `python -m ... ADDRESS KUBECONFIG`.

It has kubestow's HTTP stack, JSON library and API client. It parses the request, returns one of
the offered nodes, and posts the Binding. It has no watch and no ledger. For a share it picks no
card, takes no node lock and writes no annotation, so a real device plugin would fail the pod.
"""

import asyncio
import itertools
import sys
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from extender.bench.load.synthetic import NEVER_FITS
from extender.clients.api import Api, ApiError, connect
from extender.devices.refusals import NO_MEMORY
from extender.model import wire
from extender.runtime import paths
from extender.server.listening import Address, listening
from extender.server.messages import BindingArgs, FilterResult
from extender.server.verbs import MAX_BODY


class _FilterArgs(msgspec.Struct, rename="pascal"):
    pod: wire.Pod
    node_names: list[str]


_decode_filter = msgspec.json.Decoder(_FilterArgs).decode
_decode_bind = msgspec.json.Decoder(BindingArgs).decode
_encode = msgspec.json.Encoder().encode


class _Verbs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = itertools.count()
        self._refusals: dict[int, bytes] = {}

    async def filter(self, request: web.Request) -> web.Response:
        args = _decode_filter(await request.read())
        names = args.node_names
        if NEVER_FITS in (args.pod.metadata.labels or {}):
            return _answer(self._refusal(names))
        return _answer(_encode(FilterResult(None, [names[next(self._turns) % len(names)]])))

    async def bind(self, request: web.Request) -> web.Response:
        args = _decode_bind(await request.read())
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": args.pod_name, "uid": args.pod_uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": args.node},
        }
        path = f"{paths.pod(args.pod_namespace, args.pod_name)}/binding"
        try:
            await self._api.request("POST", path, body=binding)
        except ApiError as error:
            return _answer(_encode({"Error": str(error)}))
        return _answer(b"{}")

    def _refusal(self, names: list[str]) -> bytes:
        """It names every node, as a real one must, but is encoded only once."""
        if len(names) not in self._refusals:
            reasons = dict.fromkeys(names, NO_MEMORY.text)
            self._refusals[len(names)] = _encode(FilterResult(None, [], {}, reasons))
        return self._refusals[len(names)]


def _answer(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")


async def _ready(request: web.Request) -> web.Response:
    return web.Response()


async def _serve(address: str, kubeconfig: str) -> None:
    async with connect(Path(kubeconfig)) as api:
        verbs, app = _Verbs(api), web.Application(client_max_size=MAX_BODY)
        app.router.add_post("/filter", verbs.filter)
        app.router.add_post("/bind", verbs.bind)
        app.router.add_get("/readyz", _ready)
        async with listening(app, Address.parse(address)):
            await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
