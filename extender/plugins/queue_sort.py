"""The orders in which waiting pods get freed room."""

from pydantic import Field

from extender.framework import PluginArgs, Pod, QueueSortPlugin


class PrioritySort(QueueSortPlugin):
    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        return -pod.priority, pod.created


class AgeingSort(QueueSortPlugin):
    """A pod gains priority as it waits. All gain alike, so the order needs no clock."""

    class Args(PluginArgs):
        priority_per_minute: float = Field(1.0, gt=0, le=1e9)

    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        return (pod.created / 60 * self.args.priority_per_minute - pod.priority,)
