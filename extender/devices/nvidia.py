"""NVIDIA's device plugin: whole GPUs, MIG devices and time slices, all by count.

Kubelet picks the devices, so the counts in the ledger's resources are all there is to keep.
"""

from collections.abc import Iterator

import numpy as np

from extender.devices import refusals
from extender.devices.hami.annotations import blanked
from extender.framework.adapter import BindSteps, CardCosts, DeviceAdapter
from extender.framework.arrays import Ints, Mask
from extender.framework.room import Allocation, Room
from extender.framework.view import View
from extender.model.demand import GPU, Demand
from extender.model.node import Assignment, Inventory, Node
from extender.model.pod import Pod
from extender.model.refusal import Refusal


class NvidiaAdapter(DeviceAdapter):
    def inventory(self, node: Node) -> Inventory:
        model = node.labels.get("nvidia.com/gpu.product", "")
        return Inventory(model=model, counted=node.allocatable.get(GPU, 0))

    def recorded(self, pod: Pod) -> Assignment:
        return ()

    def refusals(self, demand: Demand, nodes: View) -> Iterator[tuple[Refusal, Mask]]:
        everywhere = np.ones(len(nodes), np.bool_)
        if demand.asks:
            yield refusals.NO_GPUS, nodes.counted_gpus == 0
        if not all(ask.whole for ask in demand.asks):
            yield refusals.CANNOT_SHARE, everywhere
        elif wanted := demand.card_filter:
            allowed = nodes.models_allowed(wanted)[nodes.model]
            yield refusals.WRONG_MODEL, everywhere if wanted.uuids else ~allowed

    def assign(
        self, demand: Demand, room: Room, costs: CardCosts | None = None
    ) -> Assignment | None:
        if demand.asks and not (room.inventory.counted and all(ask.whole for ask in demand.asks)):
            return None
        wanted = demand.card_filter
        if wanted and (wanted.uuids or not wanted.allows_model(room.inventory.model)):
            return None
        return ()

    def copies(self, demand: Demand, nodes: View) -> Ints:
        return nodes.counted_free // max(demand.amount(GPU), 1)

    def bind_steps(self, allocation: Allocation, now: float) -> BindSteps:
        return BindSteps(annotations=blanked(allocation.pod))
