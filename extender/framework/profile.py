"""Named sets of plugins, and which set serves a pod."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from extender.framework.plugin import FilterPlugin, Plugin, QueueSortPlugin, ScorePlugin
from extender.model.pod import PROFILE, Pod


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    filters: tuple[tuple[str, FilterPlugin], ...] = ()
    scorers: tuple[tuple[str, ScorePlugin, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Profiles:
    by_name: Mapping[str, Profile]
    queue_sort: QueueSortPlugin
    by_scheduler: Mapping[str, Profile] = field(default_factory=dict)
    # Every instance once, by its name and its arguments.
    plugins: Mapping[tuple[str, str], Plugin] = field(default_factory=dict)

    def for_pod(self, pod: Pod) -> Profile | None:
        """None when the pod names a profile that does not exist."""
        if name := pod.annotations.get(PROFILE):
            return self.by_name.get(name)
        return self.by_scheduler.get(pod.scheduler_name) or self.by_name["default"]
