"""What a pod asks for, counted as kube-scheduler counts it."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from extender.model import wire
from extender.model.quantity import QuantityError, parse_milli, to_units

GPU = "nvidia.com/gpu"
GPU_MEMORY = "nvidia.com/gpumem"
GPU_PERCENT = "nvidia.com/gpumem-percentage"
GPU_CORES = "nvidia.com/gpucores"
# These describe a share of a card. No node publishes them.
CARD_RESOURCES = (GPU_MEMORY, GPU_PERCENT, GPU_CORES, "nvidia.com/priority")

# Amounts are capped, so that no sum of them can overflow the ledger's 64-bit arrays.
MAX_AMOUNT = 2**50
MAX_CARD_MEMORY = 10_000_000
_MAX_GPU_CONTAINERS = 16


class GpuAsk(Struct, frozen=True, gc=False):
    """One container's request: `count` distinct cards, and the same share of each."""

    count: int
    memory: int = 0  # MiB; 0 when `percent` gives the size
    percent: int = 100
    cores: int = 100  # percent
    position: int = 0  # among the init containers and then the others
    transient: bool = False  # an init container that ends before the next one starts

    @property
    def whole(self) -> bool:
        return self.percent == 100 and self.cores == 100

    def memory_on(self, card_memory: int) -> int:
        return self.memory or card_memory * self.percent // 100


class CardFilter(Struct, frozen=True, gc=False):
    """The cards that a pod accepts. An empty field is no constraint."""

    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    not_uuids: tuple[str, ...] = ()

    def allows_model(self, model: str) -> bool:
        name = model.upper()
        wanted = not self.models or any(part in name for part in self.models)
        return wanted and not any(part in name for part in self.not_models)

    def allows_uuid(self, uuid: str) -> bool:
        return (not self.uuids or uuid in self.uuids) and uuid not in self.not_uuids


class Demand(Struct, frozen=True, gc=False, cache_hash=True):
    """Equal for pods that need the same room, so it serves as a cache key."""

    resources: tuple[tuple[str, int], ...]  # cpu in millicores; the pod's own slot included
    asks: tuple[GpuAsk, ...] = ()
    containers: int = 1
    card_filter: CardFilter | None = None
    problem: str | None = None  # why no node could ever serve it

    def amount(self, resource: str) -> int:
        for name, amount in self.resources:
            if name == resource:
                return amount
        return 0

    @property
    def uses_gpus(self) -> bool:
        return bool(self.asks) or any(name.startswith("nvidia.com/") for name, _ in self.resources)


def read_demand(pod: wire.Pod) -> Demand:
    spec = pod.spec
    containers = [
        (container, container.restart_policy != "Always")
        for container in spec.init_containers or ()
    ] + [(container, False) for container in spec.containers]
    try:
        resized = _resized(pod) if spec.node_name else {}
        requests = [
            (resized[each.name] if each.name in resized else _requests(each.resources), transient)
            for each, transient in containers
        ]
        totals = _pod_totals(spec, requests)
    except QuantityError as error:
        return Demand((("pods", 1),), problem=f"a resource request is unreadable: {error}")
    asks, problem = _read_asks(requests)
    resources = tuple(
        (name, min(to_units(name, milli), 2 * MAX_AMOUNT))
        for name, milli in sorted(totals.items())
        if milli and name not in CARD_RESOURCES
    )
    card_filter = _read_card_filter(pod.metadata.annotations or {}) if asks else None
    return _shared(Demand(resources, asks, len(containers), card_filter, problem))


@lru_cache(maxsize=8192)
def _shared(demand: Demand) -> Demand:
    return demand


def _milli(quantities: wire.Quantities | None) -> dict[str, int]:
    return {name: parse_milli(value) for name, value in quantities.items()} if quantities else {}


def _requests(resources: wire.Resources | None) -> dict[str, int]:
    # The API server copies limits to missing requests; a manifest on disk has not had that done.
    return _milli({**(resources.limits or {}), **(resources.requests or {})}) if resources else {}


def _add(total: dict[str, int], more: Mapping[str, int]) -> dict[str, int]:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(peak: dict[str, int], other: Mapping[str, int]) -> dict[str, int]:
    for name, amount in other.items():
        peak[name] = max(peak.get(name, 0), amount)
    return peak


def _resized(pod: wire.Pod) -> dict[str, dict[str, int]]:
    """What each running container holds while it is being resized."""
    status = pod.status
    statuses = {
        each.name: each
        for each in (*(status.container_statuses or ()), *(status.init_container_statuses or ()))
    }
    infeasible = status.resize == "Infeasible" or any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions or ()
    )
    sidecars = [each for each in pod.spec.init_containers or () if each.restart_policy == "Always"]
    held = {}
    for container in (*sidecars, *pod.spec.containers):
        actual = statuses.get(container.name)
        if actual is None or actual.resources is None:
            continue
        wanted = _requests(container.resources)
        if infeasible:
            wanted.pop("cpu", None)
            wanted.pop("memory", None)
        _raise_to(wanted, _milli(actual.resources.requests))
        held[container.name] = _raise_to(wanted, _milli(actual.allocated_resources))
    return held


def _pod_totals(spec: wire.PodSpec, requests: list[tuple[dict[str, int], bool]]) -> dict[str, int]:
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for amounts, transient in requests:
        if transient:
            _raise_to(peak, _add(dict(running), amounts))
        else:
            _add(running, amounts)
    totals = _raise_to(running, peak)
    if spec.resources:
        pod_level = _milli(spec.resources.limits) | totals | _milli(spec.resources.requests)
        for name, amount in pod_level.items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                totals[name] = amount
    return _add(totals, _milli(spec.overhead)) | {"pods": 1000}


def _read_asks(
    requests: list[tuple[dict[str, int], bool]],
) -> tuple[tuple[GpuAsk, ...], str | None]:
    """An impossible ask is still read as best it can be: a bound pod holds its share anyway."""
    asks = []
    problem = None
    for position, (amounts, transient) in enumerate(requests):
        count, memory, percent, cores = (
            to_units(name, amounts.get(name, 0))
            for name in (GPU, GPU_MEMORY, GPU_PERCENT, GPU_CORES)
        )
        if not (count or memory or percent or cores):
            continue
        if not count:
            problem = f"a container asks for a share of a card but not for {GPU}; add {GPU}: 1"
        elif memory > MAX_CARD_MEMORY:
            problem = f"{GPU_MEMORY} counts MiB and takes no unit; write 16384 for 16Gi"
        elif percent > 100:
            problem = f"{GPU_PERCENT} must be from 1 to 100"
        percent = 0 if memory else min(percent, 100) or 100
        if percent == 100 and GPU_CORES not in amounts:
            cores = 100
        count, memory = min(count, MAX_AMOUNT) or 1, min(memory, MAX_CARD_MEMORY)
        asks.append(GpuAsk(count, memory, percent, min(cores, 100), position, transient))
    if len(asks) > _MAX_GPU_CONTAINERS:
        problem = f"more than {_MAX_GPU_CONTAINERS} containers ask for GPUs"
    return tuple(asks), problem


def _read_card_filter(annotations: Mapping[str, str]) -> CardFilter | None:
    def listed(key: str) -> tuple[str, ...]:
        parts = annotations.get(f"nvidia.com/{key}", "").split(",")
        return tuple(sorted({part.strip() for part in parts} - {""}))

    card_filter = CardFilter(
        tuple(part.upper() for part in listed("use-gputype")),
        tuple(part.upper() for part in listed("nouse-gputype")),
        listed("use-gpuuuid"),
        listed("nouse-gpuuuid"),
    )
    return None if card_filter == CardFilter() else card_filter
