"""Selectors, node affinity, taints and volumes: what we must check ourselves to plan ahead."""

import numpy as np

from extender.framework.arrays import Mask
from extender.framework.catalog import Catalog
from extender.framework.row_cache import RowCache
from extender.framework.verdict import Verdict
from extender.framework.view import View
from extender.model.constraints import Constraints
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.refusal import Change, Refusal
from extender.model.selectors import NodeTerms, selects, terms_match, tolerates

UNSELECTED = Refusal("NodeAffinity", "node does not match the selector or affinity", Change.NODES)
TAINTED = Refusal("TaintToleration", "node is cordoned or has an untolerated taint", Change.NODES)
FAR_FROM_VOLUME = Refusal(
    "VolumeAffinity", "node cannot reach the pod's volume", Change.NODES | Change.VOLUME_CHANGED
)
_REFUSALS = (UNSELECTED, TAINTED, FAR_FROM_VOLUME)


class Matcher:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._codes = RowCache(np.int64, keys=256, static=True)
        self._discouraged = RowCache(np.bool_, keys=64, static=True)

    def verdict(self, pod: Pod, nodes: View) -> Verdict:
        constraints, volumes = pod.constraints, self._catalog.volume_affinity(pod)
        codes = self._codes.get(
            (constraints, volumes),
            nodes,
            lambda changed: [_mismatch(constraints, volumes, node) for node in changed],
        )
        return Verdict(codes, list(_REFUSALS))

    def matches(self, pod: Pod, node: Node) -> bool:
        return not _mismatch(pod.constraints, self._catalog.volume_affinity(pod), node)

    def unchecked(self, pod: Pod) -> str | None:
        """A constraint of the pod's that only kube-scheduler can check."""
        if pod.volume_claims and None in self._catalog.volumes_of(pod):
            return "an unbound volume claim"
        return pod.constraints.unchecked

    def discouraged(self, pod: Pod, nodes: View) -> Mask:
        """The nodes with a `PreferNoSchedule` taint that the pod does not tolerate."""
        tolerations = pod.constraints.tolerations

        def is_discouraged(node: Node) -> bool:
            return bool(node.taints) and any(
                taint.effect == "PreferNoSchedule" and not tolerates(tolerations, taint)
                for taint in node.taints
            )

        return self._discouraged.get(
            tolerations, nodes, lambda changed: [is_discouraged(node) for node in changed]
        )


def _mismatch(constraints: Constraints, volumes: tuple[NodeTerms, ...], node: Node) -> int:
    """0, or a place in `_REFUSALS`."""
    selector, affinity = constraints.node_selector, constraints.node_affinity
    if selector and not selects(selector, node.labels):
        return 1
    if affinity is not None and not terms_match(affinity, node.name, node.labels):
        return 1
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(constraints.tolerations, taint):
            return 2
    for terms in volumes:
        if not terms_match(terms, node.name, node.labels):
            return 3
    return 0
