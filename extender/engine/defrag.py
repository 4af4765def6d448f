"""Finds the waiting pod or gang that a few moves would unblock."""

import math
from collections.abc import Hashable
from dataclasses import replace

from extender.engine.gangs import Gangs
from extender.engine.plans import Plans
from extender.engine.preemption import needing_room, turned_down_nodes
from extender.engine.state import State
from extender.framework.view import lasting
from extender.model.plan import Plan
from extender.model.pod import Pod
from extender.planning.gang import kind_of
from extender.planning.moves import find_moves
from extender.planning.rules import for_moves
from extender.planning.victims import Search

_MAX_KINDS_TRIED = 32
_SEARCH = "defrag"


class Defrag:
    def __init__(self, state: State, gangs: Gangs, plans: Plans) -> None:
        self._state, self._gangs, self._plans = state, gangs, plans
        self._last = -math.inf

    def search(self) -> Search[Plan | None]:
        """A plan for the first pod in the queue's order that moves can help. It claims nothing."""
        state = self._state
        tried: set[Hashable] = set()
        for waiter in sorted(state.waiters.values(), key=lambda each: each.entry.order):
            yield
            kind = waiter.pod.gang or kind_of(waiter.pod)
            if kind in tried or waiter.moved:
                continue
            if len(tried) >= _MAX_KINDS_TRIED:
                break
            waiters = needing_room(state, self._gangs, waiter)
            pods = [each.pod for each in waiters]
            if not any(pod.demand.uses_gpus for pod in pods):
                continue
            tried.add(kind)
            if any(map(state.placer.matcher.unchecked, pods)) or not self._enough_is_free(pods):
                continue
            rules = self._plans.narrowed(for_moves(state.settings, state.clock()))
            rules = replace(rules, avoid=turned_down_nodes(state, waiters))
            moves = yield from find_moves(
                state.placer, pods, rules, state.settings.defrag.max_moves
            )
            if moves:
                return self._plans.draft("Defragmentation", moves.clearance, moves.destinations)
        return None

    def tick(self) -> None:
        state, settings = self._state, self._state.settings.defrag
        if not settings.enabled or state.clock() < self._last + settings.interval:
            return
        if state.waiters and not self._plans.runs and _SEARCH not in state.searches:
            self._last = state.clock()
            state.searches.push(_SEARCH, (math.inf,), (_SEARCH, self._run()))

    def _enough_is_free(self, pods: list[Pod]) -> bool:
        """Moves gather free GPUs; they make none."""
        whole = sum(ask.count for pod in pods for ask in lasting(pod.demand.asks) if ask.whole)
        return bool(self._state.ledger.cluster().gpu_free.sum() >= 1000 * whole)

    def _run(self) -> Search[None]:
        if plan := (yield from self.search()):
            self._plans.propose(plan)
