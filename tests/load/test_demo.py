"""The demo compares like with like, and reports what the API server shows."""

import re
import subprocess
import sys

import pytest

from extender.bench.demo.lanes import make_lanes
from extender.workloads.gpus import gpu_capacity
from tests.cluster.conftest import binaries, kubernetes  # noqa: F401


def requests(lane):
    return [job.pods[0]["spec"]["containers"][0]["resources"] for job in lane.jobs]


def test_the_main_comparison_gives_all_the_same_whole_gpu_pods_and_nodes():
    lanes = make_lanes(24, seed=42)

    for lane in (lanes.packing, lanes.kubestow):
        assert requests(lane) == requests(lanes.stock)
        assert [n["status"] for n in lane.nodes] == [n["status"] for n in lanes.stock.nodes]
    assert "gpumem" not in str(requests(lanes.stock))
    assert sum(job.gpu_milli for job in lanes.stock.jobs) == gpu_capacity(lanes.stock.nodes)
    assert [job.name for job in lanes.sharing.jobs] == [job.name for job in lanes.stock.jobs]
    assert "gpumem" in str(requests(lanes.sharing))


@pytest.mark.usefixtures("binaries")
def test_every_pod_is_accounted_for_in_every_lane():
    command = [sys.executable, "-m", "extender", "demo", "--nodes=4"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)

    def figures(label):
        [line] = [line for line in done.stdout.splitlines() if line.startswith(label)]
        return [int(number) for number in re.findall(r"(\d+)(?: of \d+)?", line)]

    assert done.returncode == 0, done.stderr
    pods = len(make_lanes(4, seed=42).stock.jobs)
    placed, refused = figures("Pods placed"), figures("Pods refused")
    assert [a + b for a, b in zip(placed, refused, strict=True)] == 4 * [pods]
    assert min(placed) > pods / 2
    assert done.stdout.count("·") - 1 == 4 * 22 - sum(figures("GPUs in use"))
    assert "no card overbooked" in " ".join(done.stdout.split())
