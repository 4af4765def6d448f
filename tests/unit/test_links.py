from itertools import combinations
from random import Random

import pytest

from extender.framework.links import best_linked, weakest_link


def matrix(cards, score):
    pairs = {pair: score(*pair) for pair in combinations(range(cards), 2)}
    return tuple(
        tuple(pairs.get((min(a, b), max(a, b)), 0) for b in range(cards)) for a in range(cards)
    )


def weakest(links, chosen):
    return min((links[a][b] for a, b in combinations(chosen, 2)), default=0)


@pytest.mark.parametrize("cards", [2, 3, 5, 8, 16])
def test_the_choice_has_the_best_weakest_link_and_then_the_least_cost(cards):
    random = Random(cards)
    links = matrix(cards, lambda a, b: random.choice([0, 10, 20, 50, 220, 1820]))
    for size in range(2, cards + 1):
        eligible = random.sample(range(cards), size)
        costs = [random.randint(0, 3) for _ in range(cards)]

        def rank(chosen, costs=costs):
            return weakest(links, chosen), -sum(costs[card] for card in chosen)

        for count in {1, 2, min(4, size), random.randint(1, size), size}:
            best = max(map(rank, combinations(eligible, count)))
            chosen = best_linked(links, eligible, count, costs, idle=eligible)
            assert len(set(chosen) & set(eligible)) == len(chosen) == count
            assert rank(chosen) == best
            assert count == 1 or weakest_link(links, eligible, count) == best[0]


def test_a_single_card_comes_from_a_pair_that_is_broken_already():
    links = matrix(6, lambda a, b: 1200 if a // 2 == b // 2 else 20)
    idle = [0, 1, 3, 4, 5]
    assert best_linked(links, idle, 1, [0] * 6, idle) == [3]


def test_a_pair_leaves_a_whole_island_of_four():
    links = matrix(8, lambda a, b: 600 if a // 4 == b // 4 else 10)
    idle = [0, 1, 2, 3, 6, 7]
    assert best_linked(links, idle, 2, [0] * 8, idle) == [6, 7]


def test_scores_beyond_any_real_link_do_not_overflow():
    links = matrix(4, lambda a, b: 2**62 if (a, b) == (1, 3) else 20)
    assert best_linked(links, range(4), 2, [0] * 4, range(4)) == [1, 3]
