"""How full the openb cluster gets, by the protocol of Weng et al., USENIX ATC 2023."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from extender.bench.tables import Sheet, verdict
from extender.bench.traces import OPENB_NODES, Traces, Workers, openb_list
from extender.simulator.fill import fill
from extender.simulator.scenario import Scenario
from extender.workloads.transforms import whole_gpus, with_nvidia_plugin
from extender.workloads.workload import Workload

_FIRST_SEED = 42
# Our aims at 90% and at 100% arrived, and the paper's figure for FGD at 100%.
_LISTS = {
    "default": (89.8, 96.0, 95.23),
    "cpu250": (89.8, 94.5, 93.20),
    "gpushare100": (87.8, 88.0, 86.64),
    "gpuspec33": (86.5, 94.0, 87.84),
    "multigpu50": (89.6, 97.5, 97.09),
}
_PUBLISHED = {"fgd": 95.23, "best-fit": 92.86}
_TOLERANCE = 0.4
_AIM_SECONDS = 15
# The gains are many points, and seeds differ by tenths of one.
_SEEDS_FOR_GAINS = 2
_SEEDS_FOR_BASELINES = 4


class Setup(NamedTuple):
    pod_list: str = "default"
    policy: str = "default"
    sharing: bool = True
    load: float = 1.0


class Run(NamedTuple):
    allocation: dict[str, float]
    seconds: float


_TIMED = Setup(load=1.3)
_STEPS = {
    "kube-scheduler, whole GPUs": Setup(policy="least-allocated", sharing=False),
    "+ sharing": Setup(policy="least-allocated"),
    "+ placement by kubestow": Setup(),
}

Runs = Mapping[Setup, Sequence[Run]]


def measure(traces: Traces, workers: Workers, seeds: int) -> list[Sheet]:
    traces.require(OPENB_NODES, *map(openb_list, _LISTS))
    repeats = {_TIMED: 1, **dict.fromkeys(_STEPS.values(), min(seeds, _SEEDS_FOR_GAINS))}
    repeats |= {Setup(policy=policy): min(seeds, _SEEDS_FOR_BASELINES) for policy in _PUBLISHED}
    repeats |= {Setup(pod_list): seeds for pod_list in _LISTS}
    cases = [(setup, _FIRST_SEED + i) for setup, times in repeats.items() for i in range(times)]
    runs: dict[Setup, list[Run]] = {setup: [] for setup in repeats}
    outcomes = workers.map("filling", partial(_run, traces), cases)
    for (setup, _), run in zip(cases, outcomes, strict=True):
        runs[setup].append(run)
    return [_lists(runs, seeds), _baselines(runs), _gains(runs), _speed(runs)]


def _run(traces: Traces, case: tuple[Setup, int]) -> Run:
    setup, seed = case
    nodes, jobs = traces.openb_nodes(), traces.jobs(openb_list(setup.pod_list))
    if not setup.sharing:
        # A share takes a whole card, and counts only for what it asked.
        pairs = zip(jobs, whole_gpus(jobs), strict=True)
        nodes, jobs = with_nvidia_plugin(nodes), [replace(a, pods=b.pods) for a, b in pairs]
    started = time.perf_counter()
    result = fill(Scenario(Workload(nodes, jobs=jobs), setup.policy, seed), setup.load)
    return Run(result.allocation, time.perf_counter() - started)


def _mean(runs: Sequence[Run], arrived: str = "100") -> float:
    return fmean(run.allocation[arrived] for run in runs)


def _lists(runs: Runs, seeds: int) -> Sheet:
    sheet = Sheet(
        f"Percent of GPUs allocated: mean of seeds {_FIRST_SEED} to {_FIRST_SEED + seeds - 1}",
        ["Pod list", "At 90%", "Aim", "", "At 100%", "Aim", "", "FGD at 100%, published"],
    )
    for name, (*aims, record) in _LISTS.items():
        row = [name]
        for arrived, aim in zip(("90", "100"), aims, strict=True):
            mean = _mean(runs[Setup(name)], arrived)
            row += [f"{mean:.2f}", f"{aim:.1f}", verdict(mean >= aim)]
        sheet.rows.append([*row, f"{record:.2f}"])
    return sheet


def _baselines(runs: Runs) -> Sheet:
    sheet = Sheet(
        "Our baselines on the default list, at 100% arrived",
        ["Policy", "Ours", "Published", "Difference", "Aim", ""],
        note=f"Ours is the mean of up to {_SEEDS_FOR_BASELINES} seeds; the paper's is of 10.",
    )
    for policy, published in _PUBLISHED.items():
        ours = _mean(runs[Setup(policy=policy)])
        figures = f"{ours:.2f}", f"{published:.2f}", f"{ours - published:+.2f}"
        met = verdict(abs(ours - published) <= _TOLERANCE)
        sheet.rows.append([policy, *figures, f"within {_TOLERANCE}", met])
    return sheet


def _gains(runs: Runs) -> Sheet:
    sheet = Sheet(
        "Where the gain comes from, on the default list at 100% arrived",
        ["Step", "Allocated", "Gain"],
        note=f"Up to {_SEEDS_FOR_GAINS} seeds. A share on a whole GPU counts for what it asked.",
    )
    before = None
    for step, setup in _STEPS.items():
        mean = _mean(runs[setup][:_SEEDS_FOR_GAINS])
        sheet.rows.append([step, f"{mean:.2f}", "" if before is None else f"{mean - before:+.2f}"])
        before = mean
    return sheet


def _speed(runs: Runs) -> Sheet:
    seconds = runs[_TIMED][0].seconds
    row = ["default list to 130%", f"{seconds:.1f}", str(_AIM_SECONDS)]
    return Sheet(
        "Speed", ["One run", "Seconds", "Aim", ""], [[*row, verdict(seconds <= _AIM_SECONDS)]]
    )
