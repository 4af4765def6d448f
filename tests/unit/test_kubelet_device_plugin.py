"""The stand-in for HAMi's device plugin refuses each breach of its contract."""

import pytest

from extender.sandbox import hami
from extender.sandbox.device_plugin import objection
from extender.workloads.manifests import container, node, pod

LOCK = "2026-01-01T00:00:00Z,default,p"
FIRST, SECOND = "GPU-a-0,NVIDIA,100,10:", "GPU-a-1,NVIDIA,100,10:"


def judge(devices=f";{FIRST}{SECOND};", lock=LOCK, changes=None):
    notes = {hami.NODE: "a", hami.PHASE: "allocating", hami.BIND_TIME: "1767225600"}
    notes |= {hami.TO_ALLOCATE: devices, hami.ALLOCATED: devices, **(changes or {})}
    asking = pod(
        "p",
        gpus=2,
        gpu_memory=100,
        gpu_cores=10,
        annotations={key: value for key, value in notes.items() if value},
        spec={"initContainers": [container("init")]},
    )
    return objection(asking, node("a", gpus=2, hami=True, annotations=lock and {hami.LOCK: lock}))


def test_a_correct_bind_is_served():
    assert judge() is None


@pytest.mark.parametrize(
    ("breach", "cause"),
    [
        ({"lock": None}, "not locked"),
        ({"lock": "2026-01-01T00:00:00Z,default,other"}, "does not name this pod"),
        ({"lock": "2026-01-01 00:00:00,default,p"}, "RFC 3339"),
        ({"changes": {hami.NODE: "b"}}, "vgpu-node is 'b'"),
        ({"changes": {hami.PHASE: "success"}}, "bind-phase is 'success'"),
        ({"changes": {hami.BIND_TIME: None}}, "bind-time is missing"),
        ({"changes": {hami.ALLOCATED: ";;"}}, "to-allocate is"),
        ({"devices": f"{FIRST}{SECOND};"}, "1 device slots for 2 containers"),
        ({"devices": f"{FIRST}{SECOND};;"}, "container init needs 0"),
        ({"devices": f";{FIRST};"}, "needs 2 distinct cards"),
        ({"devices": f";{FIRST}{FIRST};"}, "needs 2 distinct cards"),
        ({"devices": f";{FIRST}GPU-b-0,NVIDIA,100,10:;"}, "not on this node"),
        ({"devices": f";{FIRST}GPU-a-1,NVIDIA,99,10:;"}, "gets less"),
        ({"devices": f";{FIRST}GPU-a-1,NVIDIA,100,9:;"}, "gets less"),
        ({"devices": f";{FIRST}GPU-a-1,Tesla-T4,100,10:;"}, "is not UUID,NVIDIA"),
    ],
)
def test_a_breach_is_named(breach, cause):
    assert cause in judge(**breach)
