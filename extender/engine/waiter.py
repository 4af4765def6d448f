"""What the engine knows of a pending pod."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from extender.framework.arrays import Mask
from extender.framework.view import View
from extender.model.pod import Pod
from extender.queue.queues import Entry


@dataclass(frozen=True, slots=True)
class Offer:
    """The nodes that passed kube-scheduler's own filters, as one bit for each row."""

    bits: bytes
    cycle: int
    time: float

    def has(self, row: int) -> bool:
        return row >> 3 < len(self.bits) and bool(self.bits[row >> 3] & 0x80 >> (row & 7))

    def covers(self, nodes: View) -> Mask:
        rows = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=nodes.table.capacity)
        return rows.take(nodes.rows).astype(np.bool_)


@dataclass(slots=True, eq=False)
class Waiter:
    entry: Entry
    since: float
    watched: bool = False  # the watch has shown it, and so will show its end
    # kube-scheduler will try it unprompted, because it is new or its last try ended in an error.
    expected: bool = True
    offer: Offer | None = None
    last_refusal: tuple[int, Hashable, Hashable] | None = None  # cycle, nodes offered, answer
    refused_by_us: bool = False
    inherited: bool = False  # an earlier leader may have refused it
    wake_due: bool = False
    woken: bool = False
    no_shows: int = 0
    scores: Mapping[str, float] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)  # the reasons of its Events so far
    evicts_again_at: float = 0.0  # until then, pods have been evicted for this need
    preemption_obstacle: str | None = None
    nomination: str = ""  # the last nomination for which room was held
    starved: bool = False
    moved: bool = False  # it replaces a pod that we moved

    @property
    def pod(self) -> Pod:
        return self.entry.pod

    def lose_claim(self) -> None:
        """Through no fault of its own, so it starts afresh."""
        self.wake_due = self.woken = False
        self.evicts_again_at = 0.0
