"""The network as a tree of node labels."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from extender.framework.arrays import Ints, Mask
from extender.framework.row_cache import RowCache
from extender.framework.view import View
from extender.model.constraints import HOSTNAME
from extender.model.node import Node

_TIER = re.compile(r"fabric\.topograph\.run/tier-(\d{1,2})")
# Widest first. Topograph's numbered tiers go between the two lists.
_FABRIC = (
    "topology.kubernetes.io/zone",
    *(f"cloud.google.com/gce-topology-{name}" for name in ("block", "subblock", "host")),
    *(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    *(f"network.topology.nvidia.com/{name}" for name in ("core", "spine", "leaf")),
)
_NVLINK = (
    "topology.k8s.aws/ultraserver-id",
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/domain",
    "accelerator.topograph.run/sub-domain",
    "nvidia.com/gpu.clique",
)
_KNOWN = frozenset(_FABRIC + _NVLINK)


class Topology:
    """A domain is a whole path of label values, since rack names repeat."""

    def __init__(self) -> None:
        self._configured: tuple[str, ...] = ()
        self._seen: Counter[str] = Counter()
        self._ids: dict[tuple[str | None, ...], int] = {}
        self._domains = RowCache(np.int64, keys=32, static=True)
        self.levels: tuple[str, ...] = (HOSTNAME,)

    def configure(self, levels: Sequence[str]) -> None:
        self._configured = tuple(level for level in levels if level != HOSTNAME)
        self._choose_levels()

    def learn(self, node: Node) -> None:
        self._seen.update(_detectable(node))
        self._choose_levels()

    def forget(self, node: Node) -> None:
        self._seen -= Counter(_detectable(node))
        self._choose_levels()

    def domains(self, level: str, nodes: View) -> Ints:
        """A small number for each node's domain. Siblings without the label share one."""
        return nodes.rows if level == HOSTNAME else self._coded(level, nodes) >> 1

    def labelled(self, level: str, nodes: View) -> Mask:
        if level == HOSTNAME:
            return np.ones(len(nodes), np.bool_)
        return (self._coded(level, nodes) & 1).astype(np.bool_)

    def _coded(self, level: str, nodes: View) -> Ints:
        keys = self.levels[: self.levels.index(level) + 1]

        def code(node: Node) -> int:
            path = tuple(map(node.labels.get, keys))
            return self._ids.setdefault(path, len(self._ids)) << 1 | (path[-1] is not None)

        return self._domains.get(keys, nodes, lambda changed: [code(node) for node in changed])

    def _choose_levels(self) -> None:
        tiers = [(int(match[1]), key) for key in self._seen if (match := _TIER.fullmatch(key))]
        known = (*_FABRIC, *(key for _, key in sorted(tiers, reverse=True)), *_NVLINK)
        detected = tuple(key for key in known if key in self._seen)
        self.levels = (*(self._configured or detected), HOSTNAME)


def _detectable(node: Node) -> list[str]:
    return [key for key in node.labels if key in _KNOWN or _TIER.fullmatch(key)]
