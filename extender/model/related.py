"""The other API objects that bear on a pod: budgets, volumes and PodGroups."""

import msgspec
from msgspec import Struct, field

from extender.model import wire
from extender.model.group import pod_group_key
from extender.model.selectors import NodeTerms, Selector, read_selector, read_terms


class Budget(Struct, frozen=True):
    uid: str
    key: str
    selector: Selector | None  # None selects no pod
    allowed: int


class VolumeClaim(Struct, frozen=True):
    uid: str
    key: str
    volume: str


class Volume(Struct, frozen=True):
    uid: str
    key: str
    affinity: NodeTerms | None


class PodGroup(Struct, frozen=True):
    uid: str
    key: str
    size: int


Related = Budget | VolumeClaim | Volume | PodGroup


class _VolumeAffinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _Spec(wire.Wire):
    selector: wire.LabelSelector | None = None
    volume_name: str = ""
    node_affinity: _VolumeAffinity | None = None
    min_member: int = 1


class _Status(wire.Wire):
    disruptions_allowed: int = 0
    observed_generation: int = 0


class _Object(wire.Wire):
    metadata: wire.Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def parse_budget(document: bytes | msgspec.Raw) -> Budget:
    budget = _decode(document)
    metadata, selector = budget.metadata, budget.spec.selector
    # The API server allows no eviction under a budget whose status is out of date.
    current = budget.status.observed_generation >= metadata.generation
    return Budget(
        metadata.uid,
        f"{metadata.namespace}/{metadata.name}",
        None if selector is None else read_selector(selector),
        budget.status.disruptions_allowed if current else 0,
    )


def parse_volume_claim(document: bytes | msgspec.Raw) -> VolumeClaim:
    claim = _decode(document)
    metadata = claim.metadata
    return VolumeClaim(
        metadata.uid, f"{metadata.namespace}/{metadata.name}", claim.spec.volume_name
    )


def parse_volume(document: bytes | msgspec.Raw) -> Volume:
    volume = _decode(document)
    required = (volume.spec.node_affinity or _VolumeAffinity()).required
    return Volume(
        volume.metadata.uid, volume.metadata.name, read_terms(required) if required else None
    )


def parse_pod_group(document: bytes | msgspec.Raw) -> PodGroup:
    group = _decode(document)
    metadata = group.metadata
    return PodGroup(
        metadata.uid, pod_group_key(metadata.namespace, metadata.name), group.spec.min_member
    )
