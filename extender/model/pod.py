"""A pod, reduced to what placing it or counting it needs."""

import sys
from collections.abc import Hashable, Mapping
from functools import lru_cache

import msgspec
from msgspec import Struct

from extender.model import wire
from extender.model.constraints import Constraints, read_constraints
from extender.model.demand import Demand, read_demand
from extender.model.group import Group, pinned_by_kueue, read_group

PROFILE = "kubestow.io/profile"
REQUIRED_TOPOLOGY = "kubestow.io/required-topology"
PREFERRED_TOPOLOGY = "kubestow.io/preferred-topology"
MOVABLE = "kubestow.io/movable"
MOVED_AT = "kubestow.io/moved-at"
# We change this annotation to make kube-scheduler try a pod again, and to fence off old Bindings.
WAKE = "kubestow.io/wake"
DO_NOT_DISRUPT = {
    "kubestow.io/do-not-disrupt": "true",
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}

_NEVER_KEPT = (WAKE, "kubectl.kubernetes.io/last-applied-configuration")
_KEPT_WHEN_BOUND = (
    "kubestow.io/",
    "hami.io/vgpu-devices-allocated",
    "kueue.x-k8s.io/",
    *DO_NOT_DISRUPT,
)


class Controller(Struct, frozen=True, gc=False):
    kind: str
    name: str
    uid: str


def siblings_key(namespace: str, controller_uid: str) -> str:
    """A tenant can write any UID, so it must not reach another namespace or a group's key."""
    return f"owner:{namespace}:{controller_uid}"


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: str
    created: float
    priority: int
    scheduler_name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # of a bound pod, only those that the ledger needs
    demand: Demand
    constraints: Constraints
    group: Group | None = None
    controller: Controller | None = None
    images: tuple[str, ...] = ()
    volume_claims: tuple[str, ...] = ()
    required_topology: str | None = None
    preferred_topology: str | None = None
    may_preempt: bool = True
    gated: bool = False
    node: str = ""
    nominated_node: str = ""
    phase: str = "Pending"
    ready: bool = False
    leaves_by: float | None = None  # when a deleted pod's grace period ends
    turned_down: bool = False  # kube-scheduler has tried it and found no node

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def siblings(self) -> str | None:
        """A key for the pods of its controller."""
        return siblings_key(self.namespace, self.controller.uid) if self.controller else None

    @property
    def peer_keys(self) -> list[str]:
        return [key for key in (self.group and self.group.key, self.siblings) if key]

    @property
    def terminating(self) -> bool:
        return self.leaves_by is not None

    @property
    def shape(self) -> Hashable:
        """Equal for pods that have room on the same nodes."""
        volumes = (self.namespace, self.volume_claims) if self.volume_claims else None
        return self.demand, self.constraints, self.priority, volumes

    @property
    def gang(self) -> str | None:
        return self.group.key if self.group and self.group.gang else None

    def signature(self) -> Hashable:
        """Equal for pods that any filter must treat alike."""
        return (
            self.namespace,
            self.scheduler_name,
            self.priority,
            self.demand,
            self.constraints,
            self.volume_claims,
            self.images,
            self.controller,
            tuple(self.labels.items()),
            tuple(self.annotations.items()),
        )


_decode = msgspec.json.Decoder(wire.Pod).decode


def parse_pod(document: bytes | msgspec.Raw) -> Pod:
    return read_pod(_decode(document))


def pod_from_manifest(manifest: Mapping[str, object]) -> Pod:
    return read_pod(msgspec.convert(manifest, wire.Pod))


def read_pod(pod: wire.Pod) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduled, ready = conditions.get("PodScheduled"), conditions.get("Ready")
    annotations = {
        sys.intern(key): value
        for key, value in (metadata.annotations or {}).items()
        if key not in _NEVER_KEPT and (not spec.node_name or key.startswith(_KEPT_WHEN_BOUND))
    }
    ours_to_plan = not pinned_by_kueue(pod)
    topology = annotations if ours_to_plan else {}
    return Pod(
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        namespace=sys.intern(metadata.namespace),
        name=metadata.name,
        version=metadata.resource_version,
        created=metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0,
        priority=spec.priority or 0,
        scheduler_name=sys.intern(spec.scheduler_name),
        labels=_shared_labels(tuple((metadata.labels or {}).items())),
        annotations=annotations,
        demand=read_demand(pod),
        constraints=read_constraints(pod),
        group=read_group(metadata) if ours_to_plan else None,
        controller=_controller(metadata),
        images=tuple(sys.intern(container.image) for container in spec.containers),
        volume_claims=_volume_claims(pod),
        required_topology=topology.get(REQUIRED_TOPOLOGY) or None,
        preferred_topology=topology.get(PREFERRED_TOPOLOGY) or None,
        may_preempt=spec.preemption_policy != "Never",
        gated=bool(spec.scheduling_gates),
        node=sys.intern(spec.node_name),
        nominated_node=status.nominated_node_name,
        phase=sys.intern(status.phase),
        ready=ready is not None and ready.status == "True",
        leaves_by=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else None,
        turned_down=scheduled is not None and scheduled.reason == "Unschedulable",
    )


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}


_shared_controller = lru_cache(maxsize=4096)(Controller)


def _controller(metadata: wire.Metadata) -> Controller | None:
    for owner in metadata.owner_references or ():
        if owner.controller:
            return _shared_controller(owner.kind, owner.name, owner.uid)
    return None


def _volume_claims(pod: wire.Pod) -> tuple[str, ...]:
    names = []
    for volume in pod.spec.volumes or ():
        if volume.persistent_volume_claim:
            names.append(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            names.append(f"{pod.metadata.name}-{volume.name}")
    return tuple(names)
