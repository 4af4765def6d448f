"""Each target takes any text. Whatever it raises is a finding."""

import json
import re
from fractions import Fraction

from extender.devices import adapters
from extender.devices.hami import annotations, register
from extender.framework.fit import Fit
from extender.framework.ledger import Ledger
from extender.model.node import node_from_manifest
from extender.model.pod import pod_from_manifest
from extender.model.quantity import QuantityError, parse_milli
from extender.settings.duration import format_duration, parse_duration
from extender.workloads.manifests import node, pod

ASKING = pod_from_manifest(pod("asking", gpus=2, gpu_memory=10))


def quantity(text):
    try:
        milli = parse_milli(text)
    except QuantityError:
        return
    assert milli >= 0
    if re.fullmatch(r"[0-9.]+", text):
        assert 0 <= milli - 1000 * Fraction(text) < 1
    asking = pod_from_manifest(pod("p", gpus=1, gpu_memory=text, cpu=text, memory=text))
    place(asking, node("n", gpus=1, hami=True, cpu=text))


def duration(text):
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        assert str(error).startswith("expected a duration")
        return
    assert abs(parse_duration(format_duration(seconds)) - seconds) < 0.001


def node_register(text):
    place(ASKING, node("n", gpus=8, annotations={register.REGISTER: text}))


def node_scores(text):
    place(ASKING, node("n", gpus=3, hami=True, annotations={register.SCORES: text}))


def device_list(text):
    tenant = pod("t", gpus=2, spec={"nodeName": "n"}, annotations={annotations.ALLOCATED: text})
    place(ASKING, node("n", gpus=3, hami=True), pod_from_manifest(tenant))


def place(asking, manifest, *tenants):
    """What was parsed must also be safe to count, to filter on and to write back."""
    ledger = Ledger(adapters())
    ledger.put_node(node_from_manifest(manifest))
    for tenant in tenants:
        ledger.put_pod(tenant)
    fit = Fit(ledger)
    allocation = fit.allocate(asking, ledger.room("n"))
    assert fit.verdict(asking.demand, ledger.cluster()).passed[0] == (allocation is not None)
    if allocation and allocation.assignment:
        written = annotations.encode(asking.demand, allocation.assignment)
        assert annotations.decode(asking.demand, written) == allocation.assignment


# Each target, and well-formed texts for the fuzzer to start from.
TARGETS = {
    "quantity": (quantity, ["3k", "1.5Gi", "100m", "1e3", ".5", "9999999999E"]),
    "duration": (duration, ["500ms", "1m30s", "1.5h", "8000h999999s"]),
    "register": (
        node_register,
        [
            "A,10,8000,100,T4,0,true:B,10,8000,100,T4,1,true:C,1,80,100,T4,1,false:",
            "A,10,8000,100,T4,0,true,1,hami-core:B,10,8000,100,T4,0,true,0,mig:",
            node("n", gpus=3, hami=True)["metadata"]["annotations"][register.REGISTER],
        ],
    ),
    "scores": (node_scores, [json.dumps([{"uuid": "GPU-n-0", "score": {"GPU-n-1": 1820}}])]),
    "devices": (device_list, [",,0,0:;GPU-n-0,NVIDIA,3000,30:GPU-n-1,NVIDIA,3000,30:;"]),
}
