"""Each check of the audit can fail, and passes just short of failing."""

import pytest

from extender.sandbox import hami
from extender.sandbox.audit import audit
from extender.sandbox.books import Books
from extender.sandbox.demand import demand, thousandths
from extender.workloads.manifests import container, node, pod

SHARED = node("a", gpus=1, hami=True, slots=3)


def share(memory, cores=0):
    return f"GPU-a-0,NVIDIA,{memory},{cores}:;"


def bound(name, devices=None, phase="Running", spec=None, annotations=None, **options):
    notes = {hami.ALLOCATED: devices} if devices else annotations
    made = pod(name, annotations=notes, spec={"nodeName": "a", **(spec or {})}, **options)
    return {**made, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3k", 3_000_000),
        ("1500m", 1500),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("1E3", 1_000_000),
        ("1E", 10**21),
        (".5", 500),
        ("1n", 1),
    ],
)
def test_quantities(text, value):
    assert thousandths(text) == value


@pytest.mark.parametrize("text", ["", "1K", "1MB", "1 Gi"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        thousandths(text)


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"initContainers": [container(cpu="5")]}, 5),
        ({"initContainers": [container(cpu="1", sidecar=True), container(cpu="5")]}, 6),
        ({"initContainers": [container(cpu="5"), container(cpu="1", sidecar=True)]}, 5),
        ({"initContainers": [container(cpu="1", sidecar=True)]}, 3),
        ({"resources": {"requests": {"cpu": "7"}}, "overhead": {"cpu": "1"}}, 8),
    ],
)
def test_requests_are_counted_as_kubernetes_counts_them(spec, cpu):
    assert demand(pod("p", cpu="2", spec=spec))["cpu"] == cpu * 1000


@pytest.mark.parametrize(
    ("full", "extra", "finding"),
    [
        ([share(8192), share(8192)], share(1), "16385 memory of 16384"),
        ([share(1, 60), share(1, 40)], share(1, 1), "101 cores of 100"),
        ([share(1)] * 3, share(1), "4 slots of 3"),
    ],
)
def test_overbooked_cards(full, extra, finding):
    pods = [bound(f"p{i}", devices) for i, devices in enumerate(full)]
    assert audit([SHARED], [*pods, bound("done", extra, "Succeeded")]).problems == []
    [found] = audit([SHARED], [*pods, bound("extra", extra)]).overbooked
    assert finding in found
    assert "default/extra" in found


@pytest.mark.parametrize(("sidecar", "findings"), [(False, 0), (True, 1)])
def test_an_init_container_gives_its_share_back_and_a_sidecar_does_not(sidecar, findings):
    spec = {"initContainers": [container("init", sidecar=sidecar)]}
    both = bound("p", share(12000) + share(8000), spec=spec)
    assert len(audit([SHARED], [both]).overbooked) == findings


@pytest.mark.parametrize("tail", ["", ",0,hami-core"])
def test_older_registers(tail):
    older = node("a", annotations={hami.REGISTER: f"GPU-a-0,10,1000,100,Tesla T4,0,true{tail}:"})
    assert not audit([older], [bound("p", share(1000))]).overbooked
    assert audit([older], [bound("p", share(1001))]).overbooked


def test_overbooked_node():
    pods = [bound("p", gpus=2), bound("q", gpus=1)]
    assert audit([node("a", gpus=3)], pods).overbooked == []
    assert audit([node("a", gpus=2)], pods).overbooked == ["node a: 3 nvidia.com/gpu of 2"]


def test_a_pod_that_kubelet_rejected():
    failed = {**bound("p"), "status": {"phase": "Failed", "reason": "OutOfcpu", "message": "no"}}
    assert audit([SHARED], [failed]).problems == ["pod default/p: OutOfcpu: no"]


@pytest.mark.parametrize(
    ("options", "fits"),
    [
        ({"gpu_memory": 6384}, True),
        ({"gpu_memory": 6385}, False),
        ({"gpu_percent": 38}, True),
        ({"gpu_percent": 39}, False),
        ({}, False),
        ({"gpu_memory": 1, "gpu_cores": 50}, True),
        ({"gpu_memory": 1, "gpu_cores": 51}, False),
        ({"gpu_memory": 1, "gpus": 2}, False),
        ({"gpu_memory": 1, "cpu": "65"}, False),
        ({"gpu_memory": 1, "spec": {"nodeSelector": {"kubernetes.io/hostname": "a"}}}, True),
        ({"gpu_memory": 1, "spec": {"nodeSelector": {"kubernetes.io/hostname": "b"}}}, False),
        ({"gpu_memory": 1, "annotations": {"nvidia.com/use-gputype": "t4"}}, True),
        ({"gpu_memory": 1, "annotations": {"nvidia.com/use-gputype": "A100"}}, False),
        ({"gpu_memory": 1, "labels": {"scheduling.x-k8s.io/pod-group": "g"}}, False),
    ],
)
def test_pending_pods_that_fit(options, fits):
    pods = [bound("tenant", share(10000, 50), gpus=1), pod("p", **{"gpus": 1, **options})]
    expected = ["pod default/p is pending but fits a"] if fits else []
    assert audit([SHARED], pods).pending_that_fit == expected


def test_taints_and_whole_gpus():
    tainted = [node("a", gpus=1, taints=[{"key": "gpu", "effect": "NoSchedule"}])]
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    assert audit(tainted, [pod("p", gpus=1, spec=tolerant)]).pending_that_fit
    assert not audit(tainted, [pod("p", gpus=1)]).pending_that_fit
    assert not audit(tainted, [pod("p", gpus=1, gpu_memory=1, spec=tolerant)]).pending_that_fit


@pytest.mark.parametrize(
    ("placed", "findings"), [(0, []), (1, ["gang default/g has 1 of 2 members bound"]), (2, [])]
)
def test_gangs(placed, findings):
    gang = {
        "labels": {"scheduling.x-k8s.io/pod-group": "g"},
        "annotations": {"kubestow.io/group-size": "2"},
    }
    members = [(bound if i < placed else pod)(f"p{i}", **gang) for i in range(2)]
    assert audit([SHARED], members).problems == findings


def test_history_keeps_an_overbooking_that_has_passed():
    books = Books()
    books.node_changed(SHARED)
    books.pod_changed(bound("first", share(10000)))
    books.pod_changed(bound("first", share(10000), "Succeeded"))
    books.pod_changed(bound("second", share(10000)))
    assert books.violations == []
    books.pod_changed(bound("third", share(10000)))
    books.pod_gone("default/second", "second")
    [found] = books.violations
    assert "20000 memory of 16384" in found
