"""The cheapest pods whose leaving makes room for a pod on one node.

Searches are generators. Each `yield` is a point at which the caller may let verbs run.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from extender.framework.fit import Fit
from extender.framework.room import Allocation, Room
from extender.model.pod import Pod

T = TypeVar("T")
Search = Generator[None, None, T]

# The highest rank among the victims, their number, and the sum of their ranks.
Cost = tuple[float, int, int]

# The search is exact until it has tried this many sets. Then the best set so far stands.
_MAX_TRIES = 4000


def finish(search: Search[T]) -> T:
    while True:
        try:
            next(search)
        except StopIteration as end:
            result: T = end.value
            return result


@dataclass(frozen=True, slots=True, eq=False)
class Unit:
    """Pods that go together or not at all: one pod, or a whole gang."""

    members: tuple[Allocation, ...]
    ranks: tuple[int, ...]
    budgets: Counter[str]  # the disruptions that it takes from each budget


def cost_of(units: Sequence[Unit]) -> Cost:
    ranks = [rank for unit in units for rank in unit.ranks]
    return max(ranks, default=-float("inf")), len(ranks), sum(ranks)


def cheapest_victims(
    fit: Fit, pod: Pod, room: Room, units: Sequence[Unit], budgets: Counter[str]
) -> Search[list[Unit] | None]:
    """The lowest ranks first, and then the fewest pods, within what `budgets` still allow."""
    if fit.allocate(pod, room):
        return []
    units = [unit for unit in units if unit.budgets <= budgets]
    for ceiling in sorted({max(unit.ranks) for unit in units}):
        search = _NodeSearch(fit, pod, room, [u for u in units if max(u.ranks) <= ceiling], budgets)
        if (best := (yield from search.run())) is not None:
            return best
    return None


class _NodeSearch:
    def __init__(
        self, fit: Fit, pod: Pod, room: Room, units: list[Unit], budgets: Counter[str]
    ) -> None:
        self._fit, self._pod, self._budgets = fit, pod, budgets
        self._here = {u: [m for m in u.members if m.node == room.node.name] for u in units}
        # The ones most worth sparing come first: costly, and small.
        self._units = sorted(units, key=lambda u: (-len(u.ranks), -sum(u.ranks), self._size(u)))
        self._room = room.without(member for unit in units for member in self._here[unit])
        self._best: list[Unit] | None = None
        self._tries = 0

    def run(self) -> Search[list[Unit] | None]:
        yield
        if not self._fit.allocate(self._pod, self._room):
            return None
        # Aiming at each card in turn finds a good set quickly, which then prunes the search.
        for card in self._room.inventory.cards:
            yield from self._spare_greedily(card.uuid)
        yield from self._branch(0, [], Counter())
        return self._best

    def _spare_greedily(self, card: str) -> Search[None]:
        def on_card(unit: Unit) -> bool:
            return any(share.uuid == card for each in self._here[unit] for share in each.cards)

        everyone_gone, self._room = self._room, self._room.copy()
        victims = []
        for unit in sorted(self._units, key=lambda unit: (on_card(unit), not unit.budgets)):
            yield
            if not self._spare(unit):
                victims.append(unit)
        self._room = everyone_gone
        if sum((unit.budgets for unit in victims), Counter[str]()) <= self._budgets:
            self._offer(victims)

    def _branch(self, depth: int, victims: list[Unit], spent: Counter[str]) -> Search[None]:
        """The room lacks the victims and all the undecided, and the pod fits in it."""
        self._tries += 1
        if self._tries > _MAX_TRIES:
            return
        if depth == len(self._units):
            self._offer(victims)
            return
        yield
        unit = self._units[depth]
        if self._spare(unit):
            yield from self._branch(depth + 1, victims, spent)
            self._evict(unit)
        more, spent = [*victims, unit], spent + unit.budgets if unit.budgets else spent
        if spent <= self._budgets and self._may_beat_best(more):
            yield from self._branch(depth + 1, more, spent)

    def _may_beat_best(self, victims: list[Unit]) -> bool:
        return self._best is None or cost_of(victims)[1:] < cost_of(self._best)[1:]

    def _offer(self, victims: list[Unit]) -> None:
        if self._may_beat_best(victims):
            self._best = victims

    def _spare(self, unit: Unit) -> bool:
        """Put the unit back, if the pod still fits then."""
        for member in self._here[unit]:
            self._room.add(member)
        if self._fit.allocate(self._pod, self._room):
            return True
        self._evict(unit)
        return False

    def _evict(self, unit: Unit) -> None:
        for member in self._here[unit]:
            self._room.remove(member)

    def _size(self, unit: Unit) -> tuple[int, int]:
        here = self._here[unit]
        memory = sum(share.memory for each in here for share in each.cards)
        return memory, sum(each.pod.demand.amount("cpu") for each in here)
