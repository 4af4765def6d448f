"""A lane is one scheduler, with its own copy of the nodes and of the jobs."""

import copy
from dataclasses import dataclass, field, replace

from extender.workloads.generator import generate
from extender.workloads.gpus import gpu_capacity
from extender.workloads.manifests import Manifest
from extender.workloads.transforms import whole_gpus, with_nvidia_plugin
from extender.workloads.workload import Job

LANE_LABEL = "demo.kubestow.io/lane"


@dataclass
class Lane:
    name: str  # of its scheduler, and the prefix of its nodes and pods
    nodes: list[Manifest]
    jobs: list[Job]
    placed: list[Job] = field(default_factory=list)
    refused: list[Job] = field(default_factory=list)


@dataclass(frozen=True)
class Lanes:
    stock: Lane
    packing: Lane
    kubestow: Lane
    sharing: Lane

    @property
    def all(self) -> tuple[Lane, ...]:
        return self.stock, self.packing, self.kubestow, self.sharing


def make_lanes(nodes: int, seed: int) -> Lanes:
    """Jobs arrive until, rounded up to whole cards, they have asked for every GPU."""
    workload = generate(nodes, seed=seed)
    left, whole = gpu_capacity(workload.nodes), []
    for job in whole_gpus(workload.jobs):
        if job.gpu_milli > left:
            continue
        whole.append(job)
        if not (left := left - job.gpu_milli):
            break
    names, counted = {job.name for job in whole}, with_nvidia_plugin(workload.nodes)
    return Lanes(
        _lane("stock", counted, whole),
        _lane("packing", counted, whole),
        _lane("kubestow", counted, whole),
        _lane("sharing", workload.nodes, [job for job in workload.jobs if job.name in names]),
    )


def _lane(name: str, nodes: list[Manifest], jobs: list[Job]) -> Lane:
    return Lane(name, [_node(name, node) for node in nodes], [_job(name, job) for job in jobs])


def _node(lane: str, node: Manifest) -> Manifest:
    node = copy.deepcopy(node)
    meta = node["metadata"]
    meta["name"] = f"{lane}-{meta['name']}"
    meta["labels"] |= {LANE_LABEL: lane, "kubernetes.io/hostname": meta["name"]}
    return node


def _job(lane: str, job: Job) -> Job:
    pod = copy.deepcopy(job.pods[0])
    pod["metadata"]["name"] = f"{lane}-{job.name}"
    pod["spec"] |= {"schedulerName": lane, "nodeSelector": {LANE_LABEL: lane}}
    return replace(job, pods=(pod,))
