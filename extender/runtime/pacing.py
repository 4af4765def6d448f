"""A limit on the rate of writes."""

import asyncio
import time


class Pace:
    """Lets a second's worth through at once, and then holds to the rate."""

    def __init__(self) -> None:
        self._free_at = 0.0

    async def wait(self, per_second: float) -> None:
        now = time.monotonic()
        self._free_at = max(self._free_at, now - 1) + 1 / per_second
        if self._free_at > now:
            await asyncio.sleep(self._free_at - now)
