"""What a card's free share is worth, given the sizes that pods ask for.

The fewest cards that hold a mix of sizes is a linear program with a column for each way to fill
a card. Its duals price the sizes, and a free share is worth the dearest sizes that fit in it.
"""

from collections.abc import Mapping

import highspy
import numpy as np

from extender.framework import Floats, Ints

CARD = 1000
MAX_SIZES = 48
_SMALLEST = 10
_MAX_ROUNDS = 60
_TOLERANCE = 1e-6


def share_worth(demand: Mapping[int, float]) -> Floats:
    """The worth of each free share from 0 to 1000, for weights by size. An idle card's is 1000."""
    if not demand:
        return np.arange(CARD + 1, dtype=np.float64)
    sizes, weights = _condense(demand)
    program = highspy.Highs()  # type: ignore[no-untyped-call]
    program.setOptionValue("output_flag", False)
    for weight in weights / weights.sum():
        program.addRow(weight, highspy.kHighsInf, 0, np.empty(0, np.int32), np.empty(0))
    patterns = list(np.diag(CARD // sizes))
    for _ in range(_MAX_ROUNDS):
        prices = _solve(program, patterns)
        worth = _knapsack(sizes, prices)
        if not (patterns := _better_patterns(sizes, prices, worth)):
            break
    # Scaling also makes the prices of an unfinished search feasible.
    scaled: Floats = CARD * (worth / worth[CARD])
    return scaled


def _condense(demand: Mapping[int, float]) -> tuple[Ints, Floats]:
    """At most `MAX_SIZES` sizes, ascending. The others count as the next larger one."""
    sizes = np.clip(list(demand), _SMALLEST, CARD)
    weights = np.array(list(demand.values()))
    kept = np.unique(sizes)
    if len(kept) > MAX_SIZES:
        commonest = sizes[np.argsort(-weights)[: MAX_SIZES // 2]]
        evenly = np.quantile(kept, np.linspace(0, 1, MAX_SIZES // 2), method="higher")
        kept = np.union1d(commonest, evenly)
    return kept, np.bincount(kept.searchsorted(sizes), weights).astype(np.float64)


def _solve(program: highspy.Highs, new_patterns: list[Ints]) -> Floats:
    for pattern in new_patterns:
        rows = pattern.nonzero()[0].astype(np.int32)
        program.addCol(1, 0, highspy.kHighsInf, len(rows), rows, pattern[rows].astype(np.float64))
    program.run()
    if (status := program.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(f"the packing program ended as {status.name}")
    prices: Floats = np.maximum(program.getSolution().row_dual, 0)
    return prices


def _knapsack(sizes: Ints, prices: Floats) -> Floats:
    worth = np.zeros(CARD + 1)
    for size, price in zip(sizes.tolist(), prices.tolist(), strict=True):
        # Bundles of 1, 2, 4... copies make up any number of them.
        while size <= CARD and price > 0:
            np.maximum(worth[size:], worth[:-size] + price, out=worth[size:])
            size, price = 2 * size, 2 * price
    return worth


def _better_patterns(sizes: Ints, prices: Floats, worth: Floats) -> list[Ints]:
    """For each size, the dearest card that holds it, if that comes to more than a card."""
    rest = np.arange(CARD + 1)[:, None] - sizes
    best_next = np.where(rest >= 0, worth[np.maximum(rest, 0)] + prices, -1).argmax(axis=1)
    patterns = []
    for first in (worth[CARD - sizes] + prices > 1 + _TOLERANCE).nonzero()[0]:
        chosen, free = [first], CARD - sizes[first]
        while free >= sizes[0]:
            chosen.append(best_next[free])
            free -= sizes[chosen[-1]]
        patterns.append(np.bincount(chosen, minlength=len(sizes)))
    return patterns
