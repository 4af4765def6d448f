"""activeQ, backoffQ and unschedulableQ. A pod is in exactly one of them, or in flight.

    activeQ --take--> in flight --park--> unschedulableQ --move request, flush--> activeQ
                          '--back_off--> backoffQ --flush--> activeQ

In flight means that the next step is kube-scheduler's: the pod is new, woken, or being bound.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum
from random import Random
from typing import Any

from extender.framework.meter import Meter
from extender.framework.plugin import QueueSortPlugin
from extender.model.pod import Pod
from extender.model.refusal import Change, Refusal
from extender.queue.heap import Heap
from extender.settings.schema import RequeueSettings

_UNDOES_ANY_REFUSAL = Change.NODE_ADDED | Change.POD_CHANGED | Change.CONFIG_RELOADED
_JITTER = 0.2


class Place(Enum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    IN_FLIGHT = "in_flight"


@dataclass(frozen=True, slots=True)
class Rejection:
    """The refusals that a pod is parked with, summed up."""

    plugins: frozenset[str]
    undone_by: Change

    @staticmethod
    def of(refusals: Iterable[Refusal], also: Change = Change.POD_CHANGED) -> "Rejection":
        plugins, undone_by = set(), also | _UNDOES_ANY_REFUSAL
        for refusal in refusals:
            plugins.add(refusal.plugin)
            undone_by |= refusal.undone_by
        return Rejection(frozenset(plugins), undone_by)


@dataclass(slots=True, eq=False)
class Entry:
    pod: Pod
    order: tuple[Any, ...]
    cycle: int  # the move requests that had been made when it took flight
    place: Place = Place.IN_FLIGHT
    futile_wake_ups: int = 0
    backoff_until: float = 0.0
    parked_at: float = 0.0
    shelf: tuple[Rejection, Hashable] | None = None


class Queues:
    def __init__(
        self,
        settings: RequeueSettings,
        sort: QueueSortPlugin,
        clock: Callable[[], float],
        random: Random,
        meter: Meter,
    ) -> None:
        self._settings, self._sort = settings, sort
        self._clock, self._random, self._meter = clock, random, meter
        self.entries: dict[str, Entry] = {}
        self.move_request_cycle = 0
        self.active: Heap[Entry] = Heap()
        self._backoff: Heap[Entry] = Heap()
        # Like pods share a shelf, so that an event costs one check for each kind of pod.
        self._unschedulable: dict[tuple[Rejection, Hashable], dict[str, Entry]] = {}

    def configure(self, settings: RequeueSettings, sort: QueueSortPlugin) -> None:
        self._settings, self._sort = settings, sort
        for entry in self.entries.values():
            self.put(entry.pod)

    def put(self, pod: Pod) -> Entry:
        """Add a pod, in flight, or refresh one where it is."""
        # Creation times are whole seconds. Shorter names first puts worker-2 before worker-10.
        order = (*self._sort_key(pod), pod.namespace, len(pod.name), pod.name)
        entry = self.entries.get(pod.uid)
        if entry is None:
            entry = self.entries[pod.uid] = Entry(pod, order, self.move_request_cycle)
        elif entry.place is Place.ACTIVE and order != entry.order:
            self.active.push(pod.uid, order, entry)
        entry.pod, entry.order = pod, order
        return entry

    def remove(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self._lift(entry)

    def take(self, entry: Entry) -> None:
        self._lift(entry)
        entry.cycle = self.move_request_cycle

    def park(self, entry: Entry, rejection: Rejection) -> None:
        """For a pod in flight. A move request since `take` may have come too late to be seen."""
        now = self._clock()
        self._lift(entry)
        if entry.cycle < self.move_request_cycle:
            entry.backoff_until = max(entry.backoff_until, now + self._settings.min_retry_delay)
            self.activate(entry, "ScheduleAttemptFailure")
            return
        entry.place, entry.parked_at = Place.UNSCHEDULABLE, now
        entry.shelf = rejection, entry.pod.shape
        self._unschedulable.setdefault(entry.shelf, {})[entry.pod.uid] = entry
        self._meter.count("queue_incoming_pods_total", "unschedulable", "ScheduleAttemptFailure")

    def back_off(self, entry: Entry) -> None:
        """A wake-up led nowhere."""
        entry.futile_wake_ups += 1
        entry.backoff_until = self._clock() + self.delay(entry.futile_wake_ups)
        self.activate(entry, "WakeUpFailure")

    def delay(self, failures: int) -> float:
        least, most = self._settings.min_retry_delay, self._settings.max_retry_delay
        delay = min(least * 2.0 ** min(failures - 1, 60), most)
        if self._settings.enable_jitter:
            return self._random.uniform(delay * (1 - _JITTER), min(delay * (1 + _JITTER), most))
        return delay

    def activate(self, entry: Entry, event: str) -> None:
        """To activeQ, or to backoffQ while its backoff lasts."""
        self._lift(entry)
        if entry.backoff_until > self._clock():
            entry.place = Place.BACKOFF
            self._backoff.push(entry.pod.uid, entry.backoff_until, entry)
        else:
            entry.place = Place.ACTIVE
            self.active.push(entry.pod.uid, entry.order, entry)
        self._meter.count("queue_incoming_pods_total", entry.place.value, event)

    def move_all_to_active_or_backoff_queue(
        self, change: Change, may_help: Callable[[Pod], bool] | None = None
    ) -> None:
        """`may_help` is asked about one pod of each shape."""
        self.move_request_cycle += 1
        for (rejection, _), shelf in list(self._unschedulable.items()):
            if not change & rejection.undone_by:
                continue
            if may_help is None or may_help(next(iter(shelf.values())).pod):
                event = event_name(change)
                for entry in list(shelf.values()):
                    self.activate(entry, event)

    def flush_backoff_q_completed(self) -> None:
        while (entry := self._backoff.peek()) and entry.backoff_until <= self._clock():
            self.activate(entry, "BackoffComplete")

    def flush_unschedulable_q_leftover(self) -> None:
        oldest = self._clock() - self._settings.leftover_age
        for entry in self.parked():
            if entry.parked_at <= oldest:
                self.activate(entry, "UnschedulableTimeout")

    def parked(self) -> list[Entry]:
        return [entry for shelf in self._unschedulable.values() for entry in shelf.values()]

    def lengths(self) -> dict[Place, int]:
        queued = {
            Place.ACTIVE: len(self.active),
            Place.BACKOFF: len(self._backoff),
            Place.UNSCHEDULABLE: sum(map(len, self._unschedulable.values())),
        }
        return {**queued, Place.IN_FLIGHT: len(self.entries) - sum(queued.values())}

    def parked_by_plugin(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for (rejection, _), shelf in self._unschedulable.items():
            counts.update(dict.fromkeys(rejection.plugins, len(shelf)))
        return counts

    def _lift(self, entry: Entry) -> None:
        uid = entry.pod.uid
        if entry.place is Place.ACTIVE:
            self.active.discard(uid)
        elif entry.place is Place.BACKOFF:
            self._backoff.discard(uid)
        elif entry.shelf:
            shelf = self._unschedulable[entry.shelf]
            del shelf[uid]
            if not shelf:
                del self._unschedulable[entry.shelf]
        entry.place, entry.shelf = Place.IN_FLIGHT, None

    def _sort_key(self, pod: Pod) -> tuple[float, ...]:
        """A pod that the plugin fails on goes last, since it must be in a queue all the same."""
        try:
            return tuple(map(float, self._sort.sort_key(pod)))
        except Exception:
            self._meter.count("plugin_errors_total", type(self._sort).__name__)
            return (math.inf,)


def event_name(change: Change) -> str:
    return (change.name or "").title().replace("_", "")
