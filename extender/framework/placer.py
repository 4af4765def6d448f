"""One decision: filter, score, choose the node, choose its cards. It changes nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from extender.framework.arrays import Floats, Mask
from extender.framework.fit import Fit
from extender.framework.ledger import Ledger
from extender.framework.matcher import Matcher
from extender.framework.meter import Meter
from extender.framework.plugin import Decision
from extender.framework.profile import Profile, Profiles
from extender.framework.room import Allocation
from extender.framework.verdict import Verdict
from extender.framework.view import View
from extender.model.demand import GpuAsk
from extender.model.pod import PREFERRED_TOPOLOGY, PROFILE, REQUIRED_TOPOLOGY, Pod
from extender.model.refusal import Change, Refusal

_PLUGIN_TIME = "plugin_execution_duration_seconds"
_SHOWN_OF_USER_TEXT = 80


class PluginError(Exception):
    """A plugin raised, or answered in the wrong shape. It fails this one decision."""

    def __init__(self, plugin: str, point: str) -> None:
        super().__init__(f"plugin {plugin} failed in {point}")
        self.plugin = plugin


@dataclass(frozen=True, slots=True)
class Choice:
    allocation: Allocation
    scores: Mapping[str, float]  # each plugin's weighted score for the chosen node


class Placer:
    def __init__(
        self,
        ledger: Ledger,
        profiles: Profiles,
        clock: Callable[[], float],
        meter: Meter,
        ignored_resources: Collection[str] = (),
    ) -> None:
        self.ledger = ledger
        self.profiles = profiles
        self.fit = Fit(ledger, ignored_resources)
        self.matcher = Matcher(ledger.catalog)
        self._clock = clock
        self._meter = meter

    def problem(self, pod: Pod) -> Refusal | None:
        """What is wrong with the pod itself, whatever the node."""
        if problem := pod.demand.problem or (pod.group and pod.group.problem):
            return Refusal("Request", problem, Change.POD_CHANGED)
        if self.profiles.for_pod(pod) is None:
            name = pod.annotations[PROFILE][:_SHOWN_OF_USER_TEXT]
            known = ", ".join(sorted(self.profiles.by_name))
            text = f"{PROFILE} names {name!r}, but the profiles are {known}"
            return Refusal("Request", text, Change.POD_CHANGED)
        levels = self.ledger.topology.levels
        for key, level in (
            (REQUIRED_TOPOLOGY, pod.required_topology),
            (PREFERRED_TOPOLOGY, pod.preferred_topology),
        ):
            if level is not None and level not in levels:
                named = level[:_SHOWN_OF_USER_TEXT]
                text = f"{key} names {named!r}, but the topology levels are {', '.join(levels)}"
                return Refusal("Topology", text, Change.NODES)
        return None

    def begin(self, pod: Pod, *, waiting: int = 1) -> Decision:
        """For a pod without a `problem`."""
        return Decision(pod, self.ledger, self.fit, self._clock(), waiting=waiting)

    def filter(self, decision: Decision, nodes: View, *, planning: bool = False) -> Verdict:
        """Nodes that kube-scheduler offers have passed its checks. A plan must make them itself."""
        verdict = self.fit.verdict(decision.pod.demand, nodes)
        if planning:
            mismatches = self.matcher.verdict(decision.pod, nodes)
            room_codes = verdict.codes
            verdict.codes = np.where(room_codes, room_codes + len(mismatches.refusals), 0)
            verdict.codes = np.where(mismatches.codes, mismatches.codes, verdict.codes)
            verdict.refusals = mismatches.refusals + verdict.refusals
        self._run_filters(decision, nodes, verdict)
        return verdict

    def glance(self, decision: Decision, nodes: View) -> Verdict:
        """As `filter`, but quicker, since it does not tell one lack of room from another."""
        verdict = self.fit.glance(decision.pod.demand, nodes)
        self._run_filters(decision, nodes, verdict)
        return verdict

    def eligible(self, decision: Decision, nodes: View) -> Mask:
        """The nodes that would do if they had room."""
        verdict = self.matcher.verdict(decision.pod, nodes)
        self._run_filters(decision, nodes, verdict)
        eligible: Mask = verdict.passed & (nodes.outside == 0)
        return eligible

    def scores(self, decision: Decision, nodes: View) -> dict[str, Floats]:
        """Each plugin's weighted scores, for nodes that all fit."""
        scores = {}
        for name, plugin, weight in self._profile(decision).scorers:
            with self._running(name, "score"):
                if (values := plugin.score(decision, nodes)) is None:
                    continue
                scores[name] = weighted = weight * np.asarray(values, np.float64)
                if weighted.shape != nodes.rows.shape or not np.isfinite(weighted.sum()):
                    raise ValueError("expected one finite score for each node")
        return scores

    def choose(self, decision: Decision, nodes: View, avoid: Mask | None = None) -> Choice:
        """The best of nodes that all fit. Ties go to the node that the ledger has had longest."""
        if len(nodes) > 1:
            shunned = self.matcher.discouraged(decision.pod, nodes)
            if avoid is not None:
                shunned = shunned | avoid
            if 0 < np.count_nonzero(shunned) < len(nodes):
                nodes = nodes.take(~shunned)
        scores = self.scores(decision, nodes)
        total = sum(scores.values(), np.zeros(len(nodes)))
        ties = (total == total.max()).nonzero()[0]
        best = int(ties[nodes.rows[ties].argmin()])
        allocation = self.allocate(decision, nodes.take([best]))
        assert allocation is not None, "the filter passed a node where the pod does not fit"
        return Choice(allocation, {name: float(values[best]) for name, values in scores.items()})

    def allocate(self, decision: Decision, node: View) -> Allocation | None:
        """The pod's place on the view's one node, on the cards that its profile likes best."""

        def costs(ask: GpuAsk) -> Sequence[float] | None:
            for name, plugin, _ in self._profile(decision).scorers:
                with self._running(name, "card_costs"):
                    if (values := plugin.card_costs(decision, node, ask)) is not None:
                        return [float(values[i]) for i in range(len(node.room(0).memory))]
            return None

        return self.fit.allocate(decision.pod, node.room(0), costs)

    def _run_filters(self, decision: Decision, nodes: View, verdict: Verdict) -> None:
        for name, plugin in self._profile(decision).filters:
            with self._running(name, "filter"):
                for refusal, refused in plugin.filter(decision, nodes):
                    mask = np.broadcast_to(np.asarray(refused, np.bool_), len(nodes))
                    verdict.refuse(refusal, mask)

    def _profile(self, decision: Decision) -> Profile:
        return self.profiles.for_pod(decision.pod) or self.profiles.by_name["default"]

    @contextmanager
    def _running(self, plugin: str, point: str) -> Iterator[None]:
        started = self._clock()
        try:
            yield
        except Exception as error:
            self._meter.count("plugin_errors_total", plugin)
            raise PluginError(plugin, point) from error
        self._meter.observe(_PLUGIN_TIME, self._clock() - started, plugin, point)
