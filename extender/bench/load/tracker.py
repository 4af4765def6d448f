"""When each pod was bound or refused, as the API server's watch shows it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from extender.sandbox import Sandbox
from extender.sandbox.mirror import Mirror
from extender.workloads.manifests import Manifest


class Tracker:
    """Pods go by name, so names must not be used again."""

    def __init__(self) -> None:
        self.bound: dict[str, float] = {}
        self.refused: set[str] = set()
        self.running: set[str] = set()
        self._changed = asyncio.Event()

    def decided(self, name: str) -> bool:
        return name in self.bound or name in self.refused

    async def until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Looks again at every event. False if the time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
        return condition()

    def see(self, pod: Manifest) -> None:
        name, status = pod["metadata"]["name"], pod["status"]
        if pod["spec"].get("nodeName"):
            self.bound.setdefault(name, time.monotonic())
        elif any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ())):
            self.refused.add(name)
        if status["phase"] == "Running":
            self.running.add(name)
        self._changed.set()
        self._changed = asyncio.Event()


@asynccontextmanager
async def tracking(box: Sandbox) -> AsyncIterator[Tracker]:
    tracker, mirror = Tracker(), Mirror(box.api, "pods")
    mirror.changed.append(tracker.see)
    task = asyncio.create_task(mirror.run(), name="track pods")
    try:
        await box.wait_until(lambda: mirror.lists, "the first list of pods")
        yield tracker
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
