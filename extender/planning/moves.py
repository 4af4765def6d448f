"""Defragmentation: a clearance whose every victim has somewhere else to go."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from extender.framework.placer import Placer
from extender.framework.room import Allocation
from extender.framework.view import View
from extender.model.pod import Pod
from extender.planning.clearance import Clearance, find_clearance
from extender.planning.gang import largest_first
from extender.planning.rules import Rules
from extender.planning.victims import Search

_MAX_ATTEMPTS = 8


@dataclass(frozen=True, slots=True)
class Moves:
    clearance: Clearance
    destinations: dict[str, str]  # by the victim's UID


def find_moves(
    placer: Placer, pods: Sequence[Pod], rules: Rules, max_moves: int
) -> Search[Moves | None]:
    has_a_place: dict[Hashable, bool] = {}
    stranded: set[str] = set()

    def may_move(pod: Pod) -> bool:
        if pod.uid in stranded or not rules.may_evict(pod):
            return False
        if pod.shape not in has_a_place:
            has_a_place[pod.shape] = bool(len(_places(placer, pod, placer.ledger.cluster())))
        return has_a_place[pod.shape]

    for _ in range(_MAX_ATTEMPTS):
        found = yield from find_clearance(placer, pods, replace(rules, may_evict=may_move))
        if found is None or not 0 < len(found.victims) <= max_moves:
            return None
        rehoused: list[Allocation] = []
        for victim in sorted(found.victims, key=lambda each: largest_first(each.pod)):
            yield
            # A replacement may be made before its predecessor has left, so nobody's room is reused.
            cluster = placer.ledger.cluster().changed(add=[*found.placements, *rehoused])
            places = _places(placer, victim.pod, cluster)
            if not len(places):
                stranded.add(victim.pod.uid)
                break
            rehoused.append(placer.choose(placer.begin(victim.pod), places).allocation)
        else:
            return Moves(found, {each.pod.uid: each.node for each in rehoused})
    return None


def _places(placer: Placer, pod: Pod, nodes: View) -> View:
    if placer.problem(pod) or placer.matcher.unchecked(pod):
        return nodes.take([])
    return nodes.take(placer.filter(placer.begin(pod), nodes, planning=True).passed)
