"""Selectors, node affinity and taints, with Kubernetes' meanings."""

import pytest

from extender.framework.catalog import Catalog
from extender.framework.matcher import Matcher
from extender.model.node import node_from_manifest
from extender.model.pod import pod_from_manifest
from extender.workloads.manifests import node, pod

LABELS = {"zone": "a", "cards": "8", "odd": "1_0", "empty": ""}


def matches(spec, **node_spec):
    manifest = {**node("n", labels=LABELS), "spec": node_spec}
    placed = pod_from_manifest(pod("p", spec=spec))
    return Matcher(Catalog()).matches(placed, node_from_manifest(manifest))


def term(*expressions, kind="matchExpressions"):
    split = (each.split() for each in expressions)
    return {kind: [{"key": key, "operator": op, "values": values} for key, op, *values in split]}


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [*terms]}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("expression", "expected"),
    {
        **dict.fromkeys(["zone In b a", "zone NotIn b", "absent NotIn a", "empty Exists"], True),
        **dict.fromkeys(["absent DoesNotExist", "cards Gt 7", "cards Lt 10"], True),
        **dict.fromkeys(["zone In b", "absent In a", "zone NotIn a", "absent Exists"], False),
        **dict.fromkeys(["empty DoesNotExist", "cards Gt 8", "cards Lt 8", "zone Gt 1"], False),
        **dict.fromkeys(["absent Lt 1", "odd Gt 5", "cards Gt 1 2", "zone Newer a"], False),
    }.items(),
)
def test_operators(expression, expected):
    assert matches(affinity(term(expression))) is expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"nodeSelector": {"zone": "a", "empty": ""}}, True),
        ({"nodeSelector": {"zone": "a", "absent": ""}}, False),
        (affinity(term("zone In b"), term("cards In 8")), True),
        (affinity(term("zone In b", "cards In 8")), False),
        (affinity({}), False),
        (affinity(), False),
        (affinity(term("metadata.name In n", kind="matchFields")), True),
        (affinity(term("zone In a") | term("metadata.name NotIn n", kind="matchFields")), False),
        ({"nodeSelector": {"zone": "b"}, **affinity(term("zone In a"))}, False),
        ({"affinity": {"nodeAffinity": {}}}, True),
    ],
)
def test_terms_are_alternatives_and_all_else_must_hold_together(spec, expected):
    assert matches(spec) is expected


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        ({"key": "k", "value": "5"}, True),
        ({"key": "k", "operator": "Equal", "value": "5", "effect": "NoSchedule"}, True),
        ({"key": "k", "operator": "Exists"}, True),
        ({"operator": "Exists"}, True),
        ({"key": "k", "operator": "Gt", "value": "4"}, True),
        ({"key": "k", "operator": "Gt", "value": "5"}, False),
        ({"key": "k"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations(toleration, expected):
    taint = {"key": "k", "value": "5", "effect": "NoSchedule"}
    assert matches({"tolerations": [toleration]}, taints=[taint]) is expected


def test_only_a_soft_taint_lets_an_intolerant_pod_in():
    assert matches({}, taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    assert not matches({}, taints=[{"key": "k", "effect": "NoExecute"}])


def test_a_cordon_is_a_taint():
    toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    assert not matches({}, unschedulable=True)
    assert matches({"tolerations": [toleration]}, unschedulable=True)
