"""Fencing off a deposed leader, whose Bindings carry the versions that the pods had before."""

import asyncio
from collections.abc import Callable, Iterator

import msgspec
import structlog

from extender.clients.api import Api, ApiError
from extender.clients.collection import pages
from extender.model.pod import Pod, parse_pod
from extender.runtime import paths
from extender.runtime.pods import void_bindings

_AT_ONCE = 32
_RETRY_AFTER = 1.0

log = structlog.get_logger()


async def fence(api: Api, is_ours: Callable[[Pod], bool]) -> None:
    """Return once every pending pod of ours has a new version, however long that takes."""
    pods = await _pending(api, is_ours)
    while failures := await _touch_all(api, pods):
        pods, cause = [pod for pod, _ in failures], str(failures[0][1])
        log.error("not deciding yet: pending pods not touched", pods=len(pods), cause=cause)
        await asyncio.sleep(_RETRY_AFTER)


async def _pending(api: Api, is_ours: Callable[[Pod], bool]) -> list[Pod]:
    """From a list, since the old leader may know of a pod that our watch has not shown yet."""
    while True:
        try:
            return [
                pod
                async for page in pages(api, paths.PODS, {"fieldSelector": "spec.nodeName="})
                for pod in map(parse_pod, page.items or ())
                if is_ours(pod) and not (pod.node or pod.gated or pod.terminating or pod.finished)
            ]
        except (ApiError, msgspec.DecodeError) as error:
            log.error("not deciding yet: pending pods not listed", cause=str(error))
            await asyncio.sleep(_RETRY_AFTER)


async def _touch_all(api: Api, pods: list[Pod]) -> list[tuple[Pod, ApiError]]:
    failures: list[tuple[Pod, ApiError]] = []

    async def work(queue: Iterator[Pod]) -> None:
        for pod in queue:
            try:
                await void_bindings(api, pod)
            except ApiError as error:
                failures.append((pod, error))

    queue = iter(pods)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(work(queue))
    return failures
