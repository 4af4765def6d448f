"""The soak's workload: jobs that come, run for a moment and go, on a cluster that is too small."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random
from typing import Any

from extender.sandbox import pod_status
from extender.sandbox.api import UNREACHABLE, Api, map_bounded
from extender.sandbox.errors import ApiError
from extender.sandbox.mirror import Mirror
from extender.workloads.manifests import Manifest, container, node, pod

_CARDS_PER_NODE = 8
# With this many pods about for each node, some always wait.
_PODS_PER_NODE = 12
_LONGEST_RUN = 1.0
_GANG_SHARE = 0.05
_REJECTED = ("OutOf", "UnexpectedAdmissionError")
_INIT = container("init", gpus=1, gpu_memory=12000)
_SIDECAR = container("sidecar", gpus=1, gpu_memory=2000, sidecar=True)
_SHAPES: tuple[tuple[int, dict[str, Any]], ...] = (
    (30, {"gpus": 1}),
    (8, {"gpus": 2}),
    (2, {"gpus": 4}),
    (15, {"gpus": 1, "gpu_memory": 4000}),
    (10, {"gpus": 1, "gpu_memory": 9000, "gpu_cores": 40}),
    (8, {"gpus": 1, "gpu_percent": 50, "gpu_cores": 50}),
    (3, {"gpus": 2, "gpu_memory": 6000}),
    (4, {"gpus": 1, "gpu_memory": 3000, "spec": {"initContainers": [_SIDECAR, _INIT]}}),
    (20, {"cpu": "2"}),
)


@dataclass(eq=False)
class _Job:
    pods: list[Manifest]
    runs_for: float
    ending: str
    started: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    broken: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def names(self) -> list[str]:
        return [each["metadata"]["name"] for each in self.pods]


class Jobs:
    """A job ends only once all its pods have run, so one that is stuck stays for the audit."""

    def __init__(self, api: Api, tasks: asyncio.TaskGroup, random: Random, nodes: int) -> None:
        self.nodes = {f"node-{i}": i % 2 == 0 for i in range(nodes)}  # True where HAMi runs
        self.submitted = self.gangs = self.started = 0
        self.rejected: dict[str, str] = {}
        self.live: dict[str, _Job] = {}  # by pod name
        self.may_end = asyncio.Event()
        self._api, self._tasks, self._random = api, tasks, random
        self._serial = count(nodes)
        self._room = asyncio.Semaphore(nodes * _PODS_PER_NODE)
        self.mirror = Mirror(api, "pods")
        self.mirror.changed.append(self._seen)
        self.may_end.set()

    async def add_nodes(self) -> None:
        await map_bounded(self._add_node, list(self.nodes))

    async def replace_node(self, name: str) -> None:
        """Its jobs go with it, as the pod garbage collector and their controllers see to."""
        await _insist(partial(self._api.delete, "nodes", name))
        fresh = f"node-{next(self._serial)}"
        self.nodes[fresh] = self.nodes.pop(name)
        for job in self.live.values():
            if name in job.nodes:
                self._break(job)
        await self._add_node(fresh)

    async def submit(self, total: int) -> None:
        """Create jobs, as earlier ones make way, until there have been `total` pods."""
        while self.submitted < total:
            job = self._draw(total - self.submitted)
            for name in job.names:
                await self._room.acquire()
                self.live[name] = job
            self.submitted += len(job.pods)
            self._tasks.create_task(self._live(job))

    def _draw(self, at_most: int) -> _Job:
        random, name = self._random, f"job-{self.submitted}"
        (shape,) = random.choices([s for _, s in _SHAPES], [weight for weight, _ in _SHAPES])
        size = min(random.randint(2, 4), at_most) if random.random() < _GANG_SHARE else 1
        if size > 1:
            self.gangs += 1
            labels = {"scheduling.x-k8s.io/pod-group": name}
            shape = {
                **shape,
                "labels": labels,
                "annotations": {"kubestow.io/group-size": str(size)},
            }
        (ending,) = random.choices(("killed", "deleted", "succeeded"), (8, 1, 1))
        pods = [pod(f"{name}-{i}", **shape) for i in range(size)]
        return _Job(pods, random.uniform(0, _LONGEST_RUN), ending)

    async def _live(self, job: _Job) -> None:
        for manifest in job.pods:
            await _insist(partial(self._api.create, manifest))
        await job.over.wait()
        if not job.broken:
            await asyncio.sleep(job.runs_for)
            await self.may_end.wait()
        for name, manifest in zip(job.names, job.pods, strict=True):
            if job.ending == "succeeded" and not job.broken:
                status = pod_status.ended(pod_status.images(manifest), failed=False)
                await _insist(partial(self._api.patch_status, "pods", name, status))
            force = job.broken or job.ending != "deleted"
            await _insist(partial(self._api.delete, "pods", name, force=force))
        for name in job.names:
            del self.live[name]
            self._room.release()

    def _seen(self, manifest: Manifest) -> None:
        name, status = manifest["metadata"]["name"], manifest["status"]
        if not (home := manifest["spec"].get("nodeName")):
            return
        if (job := self.live.get(name)) is None:
            if home not in self.nodes:  # Its node went while it was stopping.
                self._tasks.create_task(
                    _insist(partial(self._api.delete, "pods", name, force=True))
                )
            return
        job.nodes.add(home)
        if home not in self.nodes:
            self._break(job)
        elif status.get("reason", "").startswith(_REJECTED):
            self.rejected[name] = f"{status['reason']} on {home}: {status.get('message')}"
            self._break(job)
        elif status["phase"] == "Running" and name not in job.started:
            job.started.add(name)
            self.started += 1
            if len(job.started) == len(job.pods):
                job.over.set()

    @staticmethod
    def _break(job: _Job) -> None:
        job.broken = True
        job.over.set()

    async def _add_node(self, name: str) -> None:
        manifest = node(name, gpus=_CARDS_PER_NODE, hami=self.nodes[name])
        await _insist(partial(self._api.create, manifest))


async def _insist(request: Callable[[], Awaitable[object]]) -> None:
    """Outlasts an outage. A 409 means that an attempt whose answer was lost has landed."""
    while True:
        try:
            await request()
            return
        except ApiError as error:
            if error.status == 409:
                return
            if error.status in (400, 422):
                raise
        except UNREACHABLE:
            pass
        await asyncio.sleep(0.5)
