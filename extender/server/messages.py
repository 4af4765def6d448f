"""The extender protocol's messages. Envelope keys are PascalCase."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct, field

from extender.model import wire

_NAME = r"\A[A-Za-z0-9][-A-Za-z0-9._:]{0,252}\Z"
Name = Annotated[str, Meta(pattern=_NAME)]
_is_name = re.compile(_NAME).match


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Named(Struct):
    name: str


class _Node(Struct):
    metadata: _Named


_decode_node = msgspec.json.Decoder(_Node).decode


class _PodArgs(Struct, rename="pascal"):
    pod: wire.Pod

    def __post_init__(self) -> None:
        for key in ("name", "namespace"):  # They become parts of paths on the API server.
            if not _is_name(getattr(self.pod.metadata, key)):
                raise ValueError(f"Expected the name of an object - at `$.Pod.metadata.{key}`")


class ExtenderArgs(_PodArgs):
    nodes: _NodeList | None = None
    node_names: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nodes is None and self.node_names is None:
            raise ValueError("one of `NodeNames` and `Nodes` is needed")

    def whole_nodes(self) -> dict[str, Raw] | None:
        """By name, and untouched, so that they can be sent back with nothing lost."""
        if self.nodes is None or self.node_names is not None:
            return None
        nodes = {}
        for i, item in enumerate(self.nodes.items or ()):
            try:
                nodes[_decode_node(item).metadata.name] = item
            except msgspec.ValidationError as error:
                raise msgspec.ValidationError(f"{error} in `$.Nodes.items[{i}]`") from None
        return nodes


class FilterResult(Struct, rename="pascal"):
    nodes: dict[str, list[Raw]] | None = None
    node_names: Sequence[str] | None = None
    failed_nodes: Mapping[str, str] = {}
    failed_and_unresolvable_nodes: Mapping[str, str] = {}
    error: str = ""


class HostPriority(Struct, rename="pascal"):
    host: str
    score: int


class BindingArgs(Struct, rename="pascal"):
    pod_name: Name
    pod_namespace: Name
    pod_uid: Name = field(name="PodUID")
    node: Name


class _Identity(Struct):
    uid: str


class _WholeVictim(Struct):
    metadata: _Identity


class _Victims(Struct, rename="pascal"):
    pods: list[_WholeVictim] | None = None
    violations: int = field(name="NumPDBViolations", default=0)


class MetaPod(Struct):
    uid: str = field(name="UID")


class MetaVictims(Struct, rename="pascal"):
    pods: list[MetaPod] | None = None
    violations: int = field(name="NumPDBViolations", default=0)


class PreemptionArgs(_PodArgs):
    node_name_to_victims: dict[str, _Victims | None] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims | None] | None = None

    def candidates(self) -> dict[str, MetaVictims]:
        found = {
            node: victims or MetaVictims()
            for node, victims in (self.node_name_to_meta_victims or {}).items()
        }
        for node, whole in (self.node_name_to_victims or {}).items():
            whole = whole or _Victims()
            pods = [MetaPod(pod.metadata.uid) for pod in whole.pods or ()]
            found[node] = MetaVictims(pods, whole.violations)
        return found
