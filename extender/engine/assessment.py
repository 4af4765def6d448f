"""Where one pod has room, given whose claims it may take. This changes nothing."""

from dataclasses import dataclass

import numpy as np

from extender.engine.state import State
from extender.framework.arrays import Mask
from extender.framework.plugin import Decision
from extender.framework.verdict import Verdict
from extender.framework.view import View
from extender.model.pod import Pod


@dataclass(frozen=True, slots=True)
class Assessment:
    decision: Decision
    nodes: View  # without the claims that the pod may take
    verdict: Verdict
    fitting: View


def assess(
    state: State, pod: Pod, nodes: View, *, planning: bool = False, allowed: Mask | None = None
) -> Assessment:
    """Lower priorities' claims are taken only when there is no other room."""
    waiting = len(state.waiting_in.get(pod.group.key, ())) if pod.group else 1
    decision = state.placer.begin(pod, waiting=max(waiting, 1))
    if own := state.ledger.claims.get(pod.uid):
        nodes = nodes.changed(remove=[own.allocation])

    def judge(view: View) -> Assessment:
        verdict = state.placer.filter(decision, view, planning=planning)
        passed = verdict.passed if allowed is None else verdict.passed & allowed
        fitting = view if np.count_nonzero(passed) == len(view) else view.take(passed)
        return Assessment(decision, view, verdict, fitting)

    first = judge(nodes)
    if len(first.fitting):
        return first
    yielding = [each for each in state.yielding(pod.priority) if each.pod.uid != pod.uid]
    return judge(nodes.changed(remove=yielding)) if yielding else first
