"""Which cards of a node are best linked to one another.

Sets of cards are bit masks. Tables over all sets are made once for each distinct matrix.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extender.framework.arrays import Ints
from extender.model.node import Links

MAX_LINKED_CARDS = 16
_UNBOUNDED = np.iinfo(np.int16).max


def best_linked(
    links: Links, eligible: Sequence[int], count: int, costs: Sequence[float], idle: Sequence[int]
) -> list[int]:
    """The best weakest link; then the least cost; then the best sets left among the idle cards."""
    sets = _best_sets(links, _mask(eligible), count)
    members = sets[:, None] >> np.arange(len(links)) & 1
    total = np.round(members @ np.array(costs[: len(links)], np.float64), 6)
    sets = sets[total == total.min()]
    chosen = int(sets[_promise(links)[_mask(idle) & ~sets].argmax()])
    return [card for card in eligible if chosen >> card & 1]


def weakest_link(links: Links, eligible: Sequence[int], count: int) -> int:
    """The weakest link of the best `count` (two or more) among the eligible cards."""
    return int(_weakest(links)[_best_sets(links, _mask(eligible), count)[0]])


def _mask(cards: Sequence[int]) -> int:
    return sum(1 << card for card in cards)


@lru_cache(maxsize=512)
def _best_sets(links: Links, eligible: int, count: int) -> Ints:
    sets = _sets_of_size(len(links), count)
    sets = sets[sets & ~eligible == 0]
    weakest = _weakest(links)[sets]
    best: Ints = sets[weakest == weakest.max()]
    return best


@lru_cache(maxsize=256)
def _sets_of_size(cards: int, size: int) -> Ints:
    return np.flatnonzero(np.bitwise_count(np.arange(1 << cards)) == size)


@lru_cache(maxsize=128)
def _weakest(links: Links) -> NDArray[np.int16]:
    """The weakest link within every set, built up one card at a time."""
    weakest = np.array([_UNBOUNDED], np.int16)
    for card, scores in enumerate(links):
        to_card = np.array([_UNBOUNDED], np.int16)
        for score in scores[:card]:
            to_card = np.concatenate([to_card, np.minimum(to_card, min(score, _UNBOUNDED))])
        weakest = np.concatenate([weakest, np.minimum(weakest, to_card)])
    return weakest


@lru_cache(maxsize=128)
def _promise(links: Links) -> NDArray[np.int32]:
    """What every set offers later pods: its best links for 2, 4 and 8 cards, and its good pairs."""
    cards = len(links)
    promise = np.zeros(1 << cards, np.int32)
    for size in (2, 4, 8):
        sets = _sets_of_size(cards, size)
        best = np.zeros(1 << cards, np.int32)
        best[sets] = _weakest(links)[sets]
        total = best.copy()
        for card in range(cards):
            halves = best.reshape(-1, 2, 1 << card)
            np.maximum(halves[:, 1], halves[:, 0], out=halves[:, 1])
            if size == 2:
                sums = total.reshape(-1, 2, 1 << card)
                sums[:, 1] += sums[:, 0]
        promise += best * cards**2 + (total if size == 2 else 0)
    return promise
