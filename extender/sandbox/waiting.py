"""Waiting for conditions rather than for seconds."""

import asyncio
import inspect
import reprlib
import time
from collections.abc import Callable
from typing import Any

from extender.sandbox.errors import WaitTimeoutError


async def wait_until(
    condition: Callable[[], Any],
    what: str = "",
    *,
    timeout: float = 60,
    describe: Callable[[], Any] | None = None,
) -> Any:
    """Poll a plain or async `condition`, and return its first true value.

    A failed `assert` in it means "not yet". The last one is quoted on a timeout, as is whatever
    `describe` then returns.
    """
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if value := await _call(condition):
                return value
            last = f"last value: {reprlib.repr(value)}"
        except AssertionError as error:
            last = f"last failure: {error}"
        if time.monotonic() >= deadline:
            detail = await _call(describe) if describe else last
            subject = what or source_of(condition)
            raise WaitTimeoutError(f"Waited {timeout:g}s in vain for {subject}\n{detail}")
        # A costly condition is asked less often, so that it does not slow what it waits for.
        await asyncio.sleep(min(max(0.05, 3 * (time.monotonic() - began)), 2))


async def _call(function: Callable[[], Any]) -> Any:
    value = function()
    return await value if inspect.isawaitable(value) else value


def source_of(function: Callable[[], Any]) -> str:
    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return repr(function)
