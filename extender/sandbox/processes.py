"""Named child processes on loopback ports, which never outlive their parent.

Nothing here belongs to an event loop, so a control plane can serve one loop after another.
"""

import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from extender.sandbox.errors import StartupError, WaitTimeoutError, import_extra
from extender.sandbox.waiting import wait_until

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so no outgoing connection takes a port while its owner restarts.
_PORTS = range(20000, 32000)
_PR_SET_PDEATHSIG = 1
_START_SECONDS = 120
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Ports:
    """Free TCP ports. Holding the UDP port of the same number keeps other sandboxes off each."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def take(self) -> int:
        for port in random.SystemRandom().sample(_PORTS, 200):
            marker = socket.socket(type=socket.SOCK_DGRAM)
            try:
                marker.bind((LOOPBACK, port))
                with socket.socket() as trial:
                    trial.bind((LOOPBACK, port))
            except OSError:
                marker.close()
                continue
            self._held.append(marker)
            return port
        raise StartupError(f"Found no free port from {_PORTS.start} to {_PORTS.stop}.")

    def release(self) -> None:
        while self._held:
            self._held.pop().close()


class Process:
    """A program that can be killed, paused and started again with the same `command`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        folder: Path,
        ready: Callable[[], Awaitable[bool]],
    ) -> None:
        self.name = name
        self.command = [str(part) for part in command]
        self.environment: dict[str, str] = {}
        self.log_path = folder / f"{name}.log"
        self.ready = ready
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def spawn(self) -> None:
        """Start without waiting. The child dies with the calling thread."""
        if self.running:
            raise StartupError(f"{self.name} is running already.")
        parent = os.getpid()
        try:
            with self.log_path.open("ab") as log:
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, **self.environment},
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                    preexec_fn=lambda: _die_with(parent),
                )
        except OSError as error:
            raise StartupError(f"Could not start {self.name}: {error}") from error

    async def wait_ready(self) -> None:
        async def ready_or_dead() -> bool:
            return not self.running or await self.ready()

        try:
            await wait_until(ready_or_dead, timeout=_START_SECONDS)
        except WaitTimeoutError:
            raise self._failure(f"was not ready after {_START_SECONDS}s") from None
        if not self.running:
            raise self._failure(f"exited with status {self._started().returncode}")

    async def start(self) -> None:
        self.spawn()
        await self.wait_ready()

    async def restart(self) -> None:
        self.kill()
        await self.start()

    def kill(self) -> None:
        """kill -9. Safe to repeat."""
        if self._child:
            self._child.kill()
            self._child.wait()

    async def terminate(self, timeout: float = 60) -> int:
        """Send SIGTERM, and return the exit status."""
        self._started().terminate()
        await wait_until(lambda: not self.running, f"{self.name} to exit", timeout=timeout)
        return self._started().returncode

    def pause(self) -> None:
        self._started().send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._started().send_signal(signal.SIGCONT)

    def logs(self, tail: int | None = None) -> str:
        text = self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
        return "\n".join(text.splitlines()[-tail:]) if tail else text

    def cpu_seconds(self) -> float:
        times = import_extra("psutil").Process(self.pid).cpu_times()
        return float(times.user + times.system)

    def memory_bytes(self) -> int:
        return int(import_extra("psutil").Process(self.pid).memory_info().rss)

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise StartupError(f"{self.name} was never started.")
        return self._child

    def _failure(self, what: str) -> StartupError:
        return StartupError(f"{self.name} {what}. Its log ends:\n{self.logs(tail=20)}")


def _die_with(parent: int) -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:  # it died before the request above
        os._exit(1)
