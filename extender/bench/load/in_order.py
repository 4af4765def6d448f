"""Offers pods to a real kube-scheduler in their order, and deletes those that it refuses."""

from collections import deque
from collections.abc import AsyncIterator, Iterable

from extender.bench.load.findings import BenchError
from extender.bench.load.tracker import Tracker
from extender.sandbox.api import Api
from extender.workloads.workload import Job

_PATIENCE = 120


async def offer(
    api: Api, tracker: Tracker, jobs: Iterable[Job], ahead: int
) -> AsyncIterator[tuple[Job, bool]]:
    """Each job of one pod, and whether it was placed. At most `ahead` are undecided at a time.

    Pods are created one after another, since kube-scheduler takes them as it first sees them.
    """
    undecided: deque[Job] = deque()
    for job in jobs:
        await api.create(job.pods[0])
        undecided.append(job)
        while undecided and (len(undecided) >= ahead or tracker.decided(_name(undecided[0]))):
            yield await _outcome(api, tracker, undecided.popleft())
    while undecided:
        yield await _outcome(api, tracker, undecided.popleft())


async def _outcome(api: Api, tracker: Tracker, job: Job) -> tuple[Job, bool]:
    name = _name(job)
    if not await tracker.until(lambda: tracker.decided(name), _PATIENCE):
        raise BenchError(f"pod {name} was neither bound nor refused within {_PATIENCE} s")
    placed = name in tracker.bound
    if not placed:
        await api.delete("pods", name, force=True)
    return job, placed


def _name(job: Job) -> str:
    return str(job.pods[0]["metadata"]["name"])
