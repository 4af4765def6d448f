"""The interfaces of plugins. A plugin may implement several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from extender.framework.arrays import Floats, Mask
from extender.framework.fit import Fit
from extender.framework.ledger import Ledger
from extender.framework.view import View
from extender.model.demand import GpuAsk
from extender.model.pod import Pod
from extender.model.refusal import Refusal


class PluginArgs(BaseModel):
    """A plugin's `args` in the configuration, with camelCase keys."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)


@dataclass(slots=True)
class Decision:
    """One pod's turn. Plugins share `state`, which lasts for this decision only."""

    pod: Pod
    ledger: Ledger
    fit: Fit
    now: float
    state: dict[str, Any] = field(default_factory=dict)
    # The members of the pod's group that still wait, itself included.
    waiting: int = 1


@dataclass(frozen=True, slots=True)
class Solve:
    """Work for a thread. `run` must touch nothing that the plugin goes on changing."""

    run: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class Poll:
    """Prometheus queries by name. The result maps each name to its `(labels, value)` samples."""

    url: str
    queries: Mapping[str, str]
    timeout: float


class Plugin:
    """Profiles that name a plugin with the same arguments share one instance of it."""

    Args: ClassVar[type[PluginArgs]] = PluginArgs

    def __init__(self, args: Any) -> None:
        self.args = args

    def observe(self, pod: Pod) -> None:
        """Called once for each pod, pending or bound, however often it is filtered."""

    def work(self, cluster: View, now: float) -> Solve | Poll | None:
        """Called on every tick, unless the last work is still under way. Keep it cheap."""
        return None

    def work_done(self, result: Any, now: float) -> bool:
        """Take the result. True raises a move request for `Change.PLUGIN_TRIGGER`."""
        return False

    def work_failed(self, error: Exception, now: float) -> bool:
        """The work raised, which has been logged and counted. Returns as `work_done` does."""
        return False

    def healthy(self, now: float) -> bool:
        """False while the plugin does without data that it wants. Shown as a metric."""
        return True


class FilterPlugin(Plugin, ABC):
    @abstractmethod
    def filter(self, decision: Decision, nodes: View) -> Iterable[tuple[Refusal, Mask]]:
        """Yield each refusal with a mask of the nodes that it rules out."""


class ScorePlugin(Plugin, ABC):
    @abstractmethod
    def score(self, decision: Decision, nodes: View) -> Floats | None:
        """A score for each node, all of which fit: 0 to 100, higher is better.

        None is no opinion. Scores are multiplied by the plugin's weight and added up.
        """

    def card_costs(self, decision: Decision, node: View, ask: GpuAsk) -> Sequence[float] | None:
        """For the one chosen node, a cost for each card. The first plugin with an opinion wins.

        Not asked for whole cards. Ties go to the lowest index; the default is the tightest card.
        """
        return None


class QueueSortPlugin(Plugin, ABC):
    @abstractmethod
    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        """Lower goes first. It must depend on the pod alone, so that a restart keeps the order."""
