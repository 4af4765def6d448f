"""Puts a gang's members, and what kube-scheduler has offered each, to the planner."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from extender.engine.state import State
from extender.engine.waiter import Waiter
from extender.framework.arrays import Mask
from extender.framework.room import Allocation
from extender.model.pod import Pod
from extender.planning.gang import Kind, kind_of, plan_gang


def plan_members(
    state: State, members: Sequence[Waiter], to_come: int = 0
) -> list[Allocation] | None:
    """None of the members may hold a claim. Room for those to come is checked, not returned."""
    cluster = state.ledger.cluster()
    first = members[0].pod
    masks = [state.may_be_offered(waiter, cluster) for waiter in members]
    pods = [waiter.pod for waiter in members]
    pods += [replace(first, uid=f"{first.uid}/{i}") for i in range(to_come)]
    masks += masks[:1] * to_come
    views = [cluster]
    if yielding := state.yielding(min(pod.priority for pod in pods)):
        views.append(cluster.changed(remove=yielding))
    for nodes in views:
        for kinds in _groupings(pods, masks):
            if plan := plan_gang(state.placer, kinds, nodes):
                wanted = {waiter.pod.uid for waiter in members}
                return [each for each in plan if each.pod.uid in wanted]
    return None


def _groupings(pods: Sequence[Pod], masks: Sequence[Mask | None]) -> Iterator[list[Kind]]:
    """First like members share the nodes that all were offered; then each keeps its own."""
    alike: dict[Hashable, dict[bytes, tuple[list[Pod], Mask | None]]] = {}
    for pod, mask in zip(pods, masks, strict=True):
        offered = b"" if mask is None else mask.tobytes()
        alike.setdefault(kind_of(pod), {}).setdefault(offered, ([], mask))[0].append(pod)
    shared = []
    for offers in alike.values():
        known = [mask for _, mask in offers.values() if mask is not None]
        together = [pod for some, _ in offers.values() for pod in some]
        shared.append(Kind(together, np.logical_and.reduce(known) if known else None))
    yield shared
    apart = [Kind(*each) for offers in alike.values() for each in offers.values()]
    if len(apart) > len(shared):
        yield sorted(apart, key=lambda k: np.inf if k.allowed is None else int(k.allowed.sum()))
