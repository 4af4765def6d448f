"""The cluster at a glance, gathered in slices. The ledger may change between any two."""

import heapq
from itertools import islice

from extender.engine import wording
from extender.engine.gang_diagnosis import gang_state
from extender.engine.gangs import Gangs
from extender.engine.reports import (
    CardUse,
    GangState,
    ModelUse,
    NodeDetail,
    NodeUse,
    Overview,
    Tenant,
    WaitingPod,
)
from extender.engine.state import State
from extender.engine.waiter import Waiter
from extender.engine.waste import measure_waste
from extender.framework.room import Allocation, Room
from extender.model.demand import GPU
from extender.planning.victims import Search

_MOST_LISTED = 100
_WAITERS_AT_ONCE = 500
# Time slices can make a node count thousands of GPUs.
_MOST_CARDS = 64


def overview(state: State, gangs: Gangs, namespace: str) -> Search[Overview]:
    """A `namespace` narrows the lists of waiting pods and of gangs."""
    levels = state.ledger.topology.levels[:-1]
    nodes = []
    for name in sorted(state.ledger.table.row_of):
        yield
        if (room := state.ledger.room(name)) and state.ledger.in_pool(room.node):
            nodes.append(_node_use(state, room, levels))
    waiting = yield from _first_waiting(state, namespace)
    waiting_gangs = yield from _gangs(state, gangs, namespace)
    queues = {place.value: length for place, length in state.queues.lengths().items()}
    yield
    level = levels[-1] if levels else None
    return Overview(state.deciding, level, _model_use(state), queues, waiting, waiting_gangs, nodes)


def _model_use(state: State) -> list[ModelUse]:
    waste = measure_waste(state)
    return [
        ModelUse(
            model,
            each.capacity,
            each.allocated,
            each.free,
            each.stranded,
            waste.largest_pod[model],
        )
        for model, each in sorted(waste.by_model.items())
    ]


def node_detail(state: State, room: Room) -> NodeDetail:
    name = room.node.name
    cards = [
        CardUse(card.uuid, card.model, card.usable, card.memory, max(memory, 0), max(cores, 0))
        for card, memory, cores in zip(room.inventory.cards, room.memory, room.cores, strict=True)
    ]
    pods = [_tenant(each, None) for each in state.ledger.bound_on(name).values()]
    pods += [_tenant(c.allocation, c.purpose.value) for c in state.ledger.claims_on(name).values()]
    free = [wording.free_gpus(room), *(wording.free_resource(room, r) for r in ("cpu", "memory"))]
    return NodeDetail(name, "; ".join(free), cards, sorted(pods, key=lambda each: each.pod))


def _tenant(allocation: Allocation, claim: str | None) -> Tenant:
    pod = allocation.pod
    return Tenant(pod.key, wording.asks(pod.demand), [c.uuid for c in allocation.cards], claim)


def _node_use(state: State, room: Room, levels: tuple[str, ...]) -> NodeUse:
    node, inventory = room.node, room.inventory
    tainted = any(taint.effect != "PreferNoSchedule" for taint in node.taints)
    cpu, memory = (
        _percent_taken(room.free.get(name, 0), node.allocatable.get(name, 0))
        for name in ("cpu", "memory")
    )
    return NodeUse(
        node.name,
        " / ".join(filter(None, map(node.labels.get, levels))),
        inventory.cards[0].model if inventory.cards else inventory.model,
        _cards_taken(room),
        cpu,
        memory,
        len(state.ledger.bound_on(node.name)),
        inventory.left_out or ("tainted or cordoned" if tainted else None),
    )


def _cards_taken(room: Room) -> list[int | None]:
    inventory = room.inventory
    if counted := inventory.counted:
        taken, shown = counted - room.free.get(GPU, 0), min(counted, _MOST_CARDS)
        return [100 if i * counted < taken * shown else 0 for i in range(shown)]
    return [
        max(
            _percent_taken(memory, card.memory),
            _percent_taken(cores, card.cores),
            100 * (slots < 1),
        )
        if card.usable
        else None
        for card, memory, cores, slots in zip(
            inventory.cards, room.memory, room.cores, room.slots, strict=True
        )
    ]


def _percent_taken(free: int, total: int) -> int:
    """Rounded up, so that only what is untouched shows as 0."""
    return 100 - 100 * max(free, 0) // total if total else 0


def _first_waiting(state: State, namespace: str) -> Search[list[WaitingPod]]:
    waiters = list(state.waiters.values())
    first: list[Waiter] = []
    for start in range(0, len(waiters), _WAITERS_AT_ONCE):
        yield
        some = waiters[start : start + _WAITERS_AT_ONCE]
        some = first + [waiter for waiter in some if namespace in ("", waiter.pod.namespace)]
        first = heapq.nsmallest(_MOST_LISTED, some, key=lambda waiter: waiter.entry.order)
    return [
        WaitingPod(
            waiter.pod.key,
            wording.asks(waiter.pod.demand),
            waiter.pod.priority,
            waiter.entry.place.value,
            round(state.clock() - waiter.since),
            sorted(waiter.entry.shelf[0].plugins) if waiter.entry.shelf else [],
        )
        for waiter in first
    ]


def _gangs(state: State, gangs: Gangs, namespace: str) -> Search[list[GangState]]:
    found: list[GangState] = []
    for key in list(state.waiting_in):
        yield
        for waiter in islice(state.waiting_in.get(key, {}).values(), 1):
            wanted = waiter.pod.gang == key and namespace in ("", waiter.pod.namespace)
            if wanted and len(found) < _MOST_LISTED:
                found.append(gang_state(state, gangs, waiter.pod))
    return found
