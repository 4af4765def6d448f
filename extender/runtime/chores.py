"""Short tasks. Each has a name, and the failure of one is logged and ends no other."""

import asyncio
from collections.abc import Coroutine

import structlog

log = structlog.get_logger()


class Chores:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, name: str, chore: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(chore, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    async def finish(self, timeout: float) -> None:
        """Wait for them, and cancel those that outlast the timeout."""
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=timeout)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", task=task.get_name(), exc_info=error)
