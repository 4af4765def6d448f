"""Rough GPU totals of manifests, to measure load by. The ledger does the exact accounting."""

import json
from collections import Counter
from collections.abc import Iterable

from extender.model.quantity import parse_milli
from extender.workloads.manifests import Manifest

GPU = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
REGISTER = "hami.io/node-nvidia-register"
CARD_MEMORY = 16000  # MiB, so that a thousandth of a card is a whole number.


def cards(node: Manifest) -> list[tuple[str, int]]:
    """The model and memory of each card. A garbled register has none, as in the ledger."""
    register = (node["metadata"].get("annotations") or {}).get(REGISTER, "").strip()
    try:
        if register.startswith("["):
            return [(card.get("type", ""), int(card["devmem"])) for card in json.loads(register)]
        if register:
            rows = [card.split(",") for card in register.split(":") if card]
            return [(row[4], int(row[2])) for row in rows]
        labels = node["metadata"].get("labels") or {}
        count = int(node.get("status", {}).get("allocatable", {}).get(GPU, 0))
        memory = int(labels.get("nvidia.com/gpu.memory", CARD_MEMORY))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
    return [(labels.get("nvidia.com/gpu.product", ""), memory)] * count


def gpu_capacity(nodes: Iterable[Manifest]) -> int:
    """In thousandths of a card."""
    return 1000 * sum(len(cards(node)) for node in nodes)


def usual_card_memory(nodes: Iterable[Manifest]) -> int:
    sizes = Counter(memory for node in nodes for _, memory in cards(node) if memory > 0)
    return sizes.most_common(1)[0][0] if sizes else CARD_MEMORY


def gpu_demand(pod: Manifest, card_memory: int = CARD_MEMORY) -> int:
    """Thousandths of a card. A share counts by its larger side, on cards of `card_memory` MiB."""
    total = 0.0
    for container in pod["spec"]["containers"]:
        resources = container.get("resources") or {}
        asked = (resources.get("requests") or {}) | (resources.get("limits") or {})
        count, memory, percent, cores = (
            parse_milli(asked.get(name, 0)) / 1000 for name in (GPU, MEMORY, PERCENT, CORES)
        )
        share = max(memory / card_memory or percent / 100 or 1, cores / 100)
        total += (count or bool(memory or percent or cores)) * min(share, 1)
    return round(1000 * total)
