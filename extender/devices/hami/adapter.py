from collections.abc import Iterator

import numpy as np

from extender.devices import refusals
from extender.devices.hami import annotations
from extender.devices.hami.arrangement import arrange
from extender.devices.hami.register import read_inventory
from extender.framework.adapter import BindSteps, CardCosts, DeviceAdapter
from extender.framework.arrays import Ints, Mask
from extender.framework.room import Allocation, Room
from extender.framework.view import View
from extender.model.demand import Demand, GpuAsk
from extender.model.node import Assignment, Inventory, Node
from extender.model.pod import Pod
from extender.model.refusal import Refusal


class HamiAdapter(DeviceAdapter):
    def inventory(self, node: Node) -> Inventory | None:
        return read_inventory(node)

    def recorded(self, pod: Pod) -> Assignment | None:
        if not pod.demand.asks:
            return ()
        return annotations.decode(pod.demand, pod.annotations.get(annotations.ALLOCATED, ""))

    def refusals(self, demand: Demand, nodes: View) -> Iterator[tuple[Refusal, Mask]]:
        if not demand.asks:
            return
        needed = max(ask.count for ask in demand.asks)
        refused = nodes.card_usable.sum(axis=1) < needed
        yield from _left_out(nodes, refused)
        yield refusals.TOO_FEW_CARDS, refused
        allowed = nodes.cards_allowed(demand.card_filter)
        if demand.card_filter:
            yield refusals.WRONG_MODEL, allowed.sum(axis=1) < needed
        for ask in demand.asks:
            cards = allowed & nodes.cards_with_memory(ask)
            yield refusals.NO_MEMORY, cards.sum(axis=1) < ask.count
            cards &= nodes.cards_with_cores(ask)
            yield refusals.NO_CORES, cards.sum(axis=1) < ask.count
            short = (cards & (nodes.free_slots > 0)).sum(axis=1) < ask.count
            yield refusals.NO_SLOTS, short
            refused = refused | short
        if len(demand.asks) > 1:
            yield refusals.NO_ARRANGEMENT, _unarrangeable(demand, nodes, allowed, ~refused)

    def assign(
        self, demand: Demand, room: Room, costs: CardCosts | None = None
    ) -> Assignment | None:
        return arrange(demand, room, costs) if demand.asks else ()

    def copies(self, demand: Demand, nodes: View) -> Ints:
        copies: Ints = np.minimum.reduce([_copies(demand, ask, nodes) for ask in demand.asks])
        return copies

    def bind_steps(self, allocation: Allocation, now: float) -> BindSteps:
        if not allocation.assignment:
            return BindSteps(annotations=annotations.blanked(allocation.pod))
        return annotations.bind_steps(allocation, now)


def _left_out(nodes: View, short_of_cards: Mask) -> Iterator[tuple[Refusal, Mask]]:
    masks: dict[str, Mask] = {}
    for i in (short_of_cards & (nodes.left_out != 0)).nonzero()[0].tolist():
        reason = nodes.room(i).inventory.left_out or ""
        masks.setdefault(reason, np.zeros(len(nodes), np.bool_))[i] = True
    for reason, mask in masks.items():
        yield refusals.left_out(reason), mask


def _unarrangeable(demand: Demand, nodes: View, allowed: Mask, candidates: Mask) -> Mask:
    """Searching is slow, so nodes whose cards are in the same state share one search."""
    cards = (nodes.card_memory, nodes.card_cores, nodes.card_slots, allowed)
    states = np.hstack([*cards, nodes.free_memory, nodes.free_cores, nodes.free_slots])
    answers: dict[object, bool] = {}
    refused = np.zeros(len(nodes), np.bool_)
    for i in candidates.nonzero()[0].tolist():
        room = nodes.room(i)
        state = (states[i].tobytes(), id(room.inventory.links))
        if state not in answers:
            answers[state] = arrange(demand, room, None) is None
        refused[i] = answers[state]
    return refused


def _copies(demand: Demand, ask: GpuAsk, nodes: View) -> Ints:
    shares = np.minimum(nodes.free_slots, nodes.free_memory // np.maximum(nodes.ask_memory(ask), 1))
    if ask.cores:
        shares = np.minimum(shares, nodes.free_cores // ask.cores)
    shares = shares * nodes.cards_fitting(ask, demand.card_filter)
    # A pod takes distinct cards, so a card gives at most one share to each pod.
    copies: Ints = shares.sum(axis=1) // ask.count
    while ask.count > 1:
        fewer = np.minimum(shares, copies[:, None]).sum(axis=1) // ask.count
        if np.array_equal(fewer, copies):
            break
        copies = fewer
    return copies
