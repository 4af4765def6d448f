"""Finds room for all the members of a gang, or for none."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from extender.framework.arrays import Ints, Mask
from extender.framework.domains import default_level, spread
from extender.framework.placer import Placer
from extender.framework.room import Allocation, Room
from extender.framework.view import View
from extender.model.pod import PROFILE, Pod

# Members that differ in size can fail in a domain whose totals would do. This bounds the tries.
_MAX_DOMAINS_TRIED = 32
_MAX_ORDERS_TRIED = 4


@dataclass(frozen=True, slots=True)
class Kind:
    """Members that are alike, and the nodes of the view that they may use."""

    pods: Sequence[Pod]
    allowed: Mask | None = None


def kind_of(pod: Pod) -> Hashable:
    return pod.shape, pod.annotations.get(PROFILE), pod.required_topology


def largest_first(pod: Pod) -> tuple[int, ...]:
    asks = pod.demand.asks
    whole, memory = sum(a.count * a.percent for a in asks), sum(a.count * a.memory for a in asks)
    return -whole, -memory, -pod.demand.amount("cpu"), -pod.demand.amount("memory")


def widest_required(placer: Placer, pods: Sequence[Pod]) -> str | None:
    levels = {pod.required_topology for pod in pods if pod.required_topology}
    return min(levels, key=placer.ledger.topology.levels.index, default=None)


def plan_gang(placer: Placer, kinds: Sequence[Kind], nodes: View) -> list[Allocation] | None:
    kinds = sorted(kinds, key=lambda kind: largest_first(kind.pods[0]))
    usable = []
    for kind in kinds:
        passed = placer.filter(placer.begin(kind.pods[0]), nodes, planning=True).passed
        usable.append(passed if kind.allowed is None else passed & kind.allowed)
    # As for one pod, a node that asks to be avoided is used only when it has to be.
    liked = [
        mask & ~placer.matcher.discouraged(kind.pods[0], nodes)
        for kind, mask in zip(kinds, usable, strict=True)
    ]
    if plan := _Planner(placer, kinds, nodes, liked).plan():
        return plan
    same = all(map(np.array_equal, liked, usable))
    return None if same else _Planner(placer, kinds, nodes, usable).plan()


class _Planner:
    def __init__(
        self, placer: Placer, kinds: Sequence[Kind], nodes: View, usable: Sequence[Mask]
    ) -> None:
        self._placer, self._kinds, self._nodes, self._usable = placer, kinds, nodes, usable
        self._topology = placer.ledger.topology
        pods = [kind.pods[0] for kind in kinds]
        self._required = widest_required(placer, pods)
        preferred = next((pod.preferred_topology for pod in pods if pod.preferred_topology), None)
        self._level = preferred or default_level(self._topology)
        self._running = list(placer.ledger.peers.of(pods[0].gang or "").values())

    def plan(self) -> list[Allocation] | None:
        capacities = [
            self._capacity(kind.pods[0], self._nodes, self._running) * usable
            for kind, usable in zip(self._kinds, self._usable, strict=True)
        ]
        if any(c.sum() < len(k.pods) for c, k in zip(capacities, self._kinds, strict=True)):
            return None
        for scope in self._scopes(capacities):
            if plan := self._fill(scope):
                return plan
        return None

    def _scopes(self, capacities: Sequence[Ints]) -> Iterator[Mask]:
        """Where to try the gang, best first."""
        levels = self._topology.levels
        widest = levels.index(self._required) if self._required else 0
        if len(self._kinds) > 1 and not self._running:
            # Placed kind by kind, the first would fill the tightest domain and strand the others.
            for level in reversed(levels[widest : levels.index(self._level) + 1]):
                if level != self._required:
                    yield from self._domains_holding(level, capacities)
        if self._required:
            yield from self._domains_holding(self._required, capacities)
        else:
            yield np.ones(len(self._nodes), np.bool_)

    def _domains_holding(self, level: str, capacities: Sequence[Ints]) -> Iterator[Mask]:
        domains = self._topology.domains(level, self._nodes)
        labelled = self._topology.labelled(level, self._nodes)
        totals = [np.bincount(domains, capacity * labelled) for capacity in capacities]
        enough = np.logical_and.reduce(
            [total >= len(kind.pods) for total, kind in zip(totals, self._kinds, strict=True)]
        ).nonzero()[0]
        tightest_first = enough[np.argsort(totals[0][enough], kind="stable")].tolist()
        half = _MAX_DOMAINS_TRIED // 2
        for domain in dict.fromkeys(tightest_first[:half] + tightest_first[-half:]):
            yield domains == domain

    def _fill(self, scope: Mask) -> list[Allocation] | None:
        """The largest kind goes first. One that is left without room goes first in the next try."""
        order = list(range(len(self._kinds)))
        for _ in range(min(len(order), _MAX_ORDERS_TRIED)):
            planned: list[Allocation] = []
            rooms: dict[int, Room] = {}
            for i in order:
                nodes = self._nodes.take(scope & self._usable[i]).with_rooms(rooms.values())
                # Of nodes that take as many members, the one with less to spare comes first.
                nodes = nodes.take(np.argsort(nodes.gpu_free, kind="stable"))
                if not self._place(self._kinds[i], nodes, rooms, planned):
                    break
            else:
                return planned
            order.insert(0, order.pop(order.index(i)))
        return None

    def _place(
        self, kind: Kind, nodes: View, rooms: dict[int, Room], planned: list[Allocation]
    ) -> bool:
        left = list(reversed(kind.pods))
        capacity = self._capacity(left[0], nodes, self._running + planned)
        while left:
            anchors = self._placer.ledger.view({each.node for each in self._running + planned})
            quotas = spread(self._topology, self._level, nodes, capacity, len(left), anchors)
            if quotas is None:
                return False
            for position, quota in quotas.items():
                room = nodes.room(position).copy()
                rooms[room.row] = room
                capacity[position] = 0
                for _ in range(quota):
                    if (allocation := self._placer.fit.allocate(left[-1], room)) is None:
                        break
                    room.add(allocation)
                    planned.append(allocation)
                    left.pop()
        return True

    def _capacity(self, pod: Pod, nodes: View, members: Sequence[Allocation]) -> Ints:
        copies = self._placer.fit.copies(pod.demand, nodes)
        if not pod.constraints.exclusive:
            return copies
        rivals = {each.node for each in members if each.pod.constraints.exclusive}
        taken = np.isin(nodes.rows, self._placer.ledger.view(rivals).rows)
        return np.where(taken, 0, np.minimum(copies, 1))
