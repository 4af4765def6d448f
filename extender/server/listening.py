"""Addresses, and serving an application on one."""

import ipaddress
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

# Above Go's 90 s, so that kube-scheduler never sends a request on a connection that we are closing.
_KEEP_ALIVE = 120.0
# The members of a gang all call bind at once.
_BACKLOG = 4096


class ListenError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Address:
    host: str  # empty for every interface
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16):
            raise ListenError(f"{text!r} is not an address; write HOST:PORT, as in 127.0.0.1:8888")
        return Address(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=_KEEP_ALIVE, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            host = address.host or None
            await web.TCPSite(runner, host, address.port, ssl_context=tls, backlog=_BACKLOG).start()
        except OSError as error:
            raise ListenError(f"cannot listen on {address}: {error.strerror}") from None
        yield runner
    finally:
        await runner.cleanup()


def close_connections(runner: web.AppRunner) -> None:
    """A Service does not move the connections that it has made, so their clients must redial."""
    for connection in runner.server.connections if runner.server else ():
        connection.force_close()
