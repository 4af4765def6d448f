"""Nodes and pods as the API server takes them."""

import json
from collections.abc import Mapping
from typing import Any

Manifest = dict[str, Any]

_SLOTS_PER_CARD = 10


def node(
    name: str,
    *,
    gpus: int = 0,
    hami: bool = False,
    gpu_memory: int = 16384,
    model: str = "Tesla-T4",
    slots: int = _SLOTS_PER_CARD,
    cpu: str = "64",
    memory: str = "256Gi",
    pods: int = 110,
    resources: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: list[Manifest] | None = None,
) -> Manifest:
    """A ready node, whose GPUs are published by HAMi's device plugin or else by NVIDIA's."""
    allocatable = {"cpu": cpu, "memory": memory, "pods": str(pods), **(resources or {})}
    all_labels = {"kubernetes.io/hostname": name}
    all_annotations = {}
    if gpus and hami:
        allocatable["nvidia.com/gpu"] = str(gpus * slots)
        card = {"count": slots, "devmem": gpu_memory, "devcore": 100, "type": model}
        all_annotations["hami.io/node-nvidia-register"] = json.dumps(
            [
                {"id": card_uuid(name, i), "index": i, **card, "mode": "hami-core", "health": True}
                for i in range(gpus)
            ]
        )
    elif gpus:
        allocatable["nvidia.com/gpu"] = str(gpus)
        all_labels["nvidia.com/gpu.product"] = model
        all_labels["nvidia.com/gpu.count"] = str(gpus)
        all_labels["nvidia.com/gpu.memory"] = str(gpu_memory)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**all_labels, **(labels or {})},
            "annotations": {**all_annotations, **(annotations or {})},
        },
        "spec": {"taints": taints} if taints else {},
        "status": {
            "capacity": dict(allocatable),
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def card_uuid(node_name: str, index: int) -> str:
    return f"GPU-{node_name}-{index}"


def container(
    name: str = "main",
    *,
    gpus: int = 0,
    gpu_memory: int | str | None = None,
    gpu_percent: int | None = None,
    gpu_cores: int | None = None,
    cpu: str | None = None,
    memory: str | None = None,
    resources: Mapping[str, str] | None = None,
    image: str = "registry.k8s.io/pause:3.10",
    sidecar: bool = False,
) -> Manifest:
    """A container. `gpu_memory` is MiB on each card."""
    extended = {
        "nvidia.com/gpu": gpus or None,
        "nvidia.com/gpumem": gpu_memory,
        "nvidia.com/gpumem-percentage": gpu_percent,
        "nvidia.com/gpucores": gpu_cores,
        **(resources or {}),
    }
    limits = {key: str(value) for key, value in extended.items() if value is not None}
    native = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value}
    return {
        "name": name,
        "image": image,
        "resources": {"requests": {**native, **limits}, "limits": limits},
        **({"restartPolicy": "Always"} if sidecar else {}),
    }


def pod(
    name: str,
    *,
    namespace: str = "default",
    scheduler: str = "kubestow",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    spec: Mapping[str, Any] | None = None,
    **main_container: Any,
) -> Manifest:
    """A pod with one `container(**main_container)`. `spec` adds or replaces fields."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": scheduler,
            "containers": [container(**main_container)],
            **(spec or {}),
        },
    }
