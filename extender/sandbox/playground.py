"""The small cluster that `kubestow sandbox` offers, and a first pod for it."""

import itertools
from pathlib import Path
from typing import Any

import yaml

from extender.sandbox.box import Sandbox
from extender.workloads import manifests
from extender.workloads.manifests import Manifest

_KINDS: dict[str, dict[str, Any]] = {
    "shared-t4": {"gpus": 2, "hami": True},
    "whole-a100": {"gpus": 8, "gpu_memory": 81920, "model": "NVIDIA-A100-SXM4-80GB"},
    "shared-a10": {"gpus": 4, "hami": True, "gpu_memory": 24576, "model": "NVIDIA-A10"},
}
FIRST_POD = "first"


def mixed_nodes(count: int) -> list[Manifest]:
    """Nodes of three kinds, dealt in turn to two racks of one zone."""
    return [
        manifests.node(
            f"{kind}-{index}",
            labels={
                "topology.kubernetes.io/zone": "zone-a",
                "example.com/rack": f"rack-{index % 2 + 1}",
            },
            **_KINDS[kind],
        )
        for index, kind in zip(range(count), itertools.cycle(_KINDS))
    ]


def write_first_pod(box: Sandbox, scheduler: str) -> Path:
    path = box.plane.folder / "first-pod.yaml"
    pod = manifests.pod(FIRST_POD, scheduler=scheduler, gpus=1, gpu_memory=4096)
    path.write_text(yaml.safe_dump(pod))
    return path
