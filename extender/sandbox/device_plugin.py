"""The rules by which HAMi's device plugin serves a pod, or fails it.

It is stricter than the real plugin, which would serve some of these pods the wrong cards.
"""

import datetime

from extender.sandbox import hami
from extender.sandbox.demand import annotations, containers
from extender.workloads.manifests import Manifest


def holds_lock(pod: Manifest, node: Manifest) -> bool:
    owner = annotations(node).get(hami.LOCK, "").split(",")[1:]
    return owner == [pod["metadata"]["namespace"], pod["metadata"]["name"]]


def objection(pod: Manifest, node: Manifest) -> str | None:
    """Why Allocate fails for this pod, if it does."""
    try:
        _check_lock(pod, node)
        _check_binding(pod, node)
        _check_grants(pod, hami.cards(node) or {})
    except ValueError as error:
        return str(error)
    return None


def _check_lock(pod: Manifest, node: Manifest) -> None:
    lock = annotations(node).get(hami.LOCK)
    if lock is None:
        raise ValueError("the node is not locked")
    if not holds_lock(pod, node):
        raise ValueError(f"the node lock {lock!r} does not name this pod")
    try:
        zone = datetime.datetime.fromisoformat(lock.split(",")[0]).tzinfo
    except ValueError:
        zone = None
    if zone is None:
        raise ValueError(f"the node lock {lock!r} does not start with an RFC 3339 time")


def _check_binding(pod: Manifest, node: Manifest) -> None:
    notes = annotations(pod)
    for key in (hami.NODE, hami.PHASE, hami.BIND_TIME, hami.TO_ALLOCATE, hami.ALLOCATED):
        if key not in notes:
            raise ValueError(f"{key} is missing")
    expected = {
        hami.NODE: node["metadata"]["name"],
        hami.PHASE: "allocating",
        hami.TO_ALLOCATE: notes[hami.ALLOCATED],
    }
    for key, value in expected.items():
        if notes[key] != value:
            raise ValueError(f"{key} is {notes[key]!r}, not {value!r}")
    if not notes[hami.BIND_TIME].isdecimal():
        raise ValueError(f"{hami.BIND_TIME} is not in Unix seconds")


def _check_grants(pod: Manifest, cards: dict[str, hami.Card]) -> None:
    slots = hami.parse_grants(annotations(pod)[hami.TO_ALLOCATE])
    members = containers(pod)
    if len(slots) != len(members):
        raise ValueError(f"{len(slots)} device slots for {len(members)} containers")
    for container, grants in zip(members, slots, strict=True):
        name, ask = container["name"], hami.Ask.of(container)
        if not ask.cards == len(grants) == len({grant.uuid for grant in grants}):
            raise ValueError(f"container {name} needs {ask.cards} distinct cards")
        for grant in grants:
            if grant.uuid not in cards:
                raise ValueError(f"card {grant.uuid} is not on this node")
            if grant.memory < ask.memory_on(cards[grant.uuid]) or grant.cores < min(ask.cores, 100):
                raise ValueError(f"container {name} gets less of {grant.uuid} than it asks for")
