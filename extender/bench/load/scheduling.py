"""The load tests that have aims: pods a second, and time to bind among parked pods."""

from dataclasses import replace

from extender.bench.load import loadtest
from extender.bench.load.findings import Aim, BenchError, Cell, Findings, Say
from extender.bench.load.shapes import WORKLOADS, Shape
from extender.bench.load.stage import KUBESTOW, NULL, STOCK

_TIMEOUT = 300


async def throughput(say: Say, *, kubernetes: str, nodes: int, pods: int, rounds: int) -> Findings:
    whole = await _measure(say, Shape(nodes, 0, pods), kubernetes, rounds)
    shares = await _measure(say, Shape(nodes, 0, pods, "shares"), kubernetes, rounds)
    aims = [
        Aim(
            "Whole GPUs, over the null extender",
            _ratio(whole, "pods_per_s", NULL),
            "at least",
            0.85,
        ),
        Aim("Whole GPUs, over stock", _ratio(whole, "pods_per_s", STOCK), "at least", 1),
        Aim("Shares, over the null extender", _ratio(shares, "pods_per_s", NULL), "at least", 0.5),
    ]
    rows: list[dict[str, Cell]] = [
        {"pods": kind, **{key: cell for key, cell in row.items() if not key.startswith("bind")}}
        for kind, findings in (("whole", whole), ("shares", shares))
        for row in findings.rows
    ]
    notes = list(dict.fromkeys([*whole.notes, *shares.notes, "Stock scores all nodes."]))
    return Findings(whole.title, rows, aims, notes)


async def parked(
    say: Say, *, kubernetes: str, nodes: int, waiting: int, pods: int, rounds: int
) -> Findings:
    shape = replace(WORKLOADS["parked"], nodes=nodes, pods=pods, parked=waiting)
    findings = await _measure(say, shape, kubernetes, rounds)
    ratio = _ratio(findings, "bind_p50_ms", NULL)
    return replace(
        findings, aims=[Aim("Time to bind, over the null extender's", ratio, "at most", 1.5)]
    )


async def _measure(say: Say, shape: Shape, kubernetes: str, rounds: int) -> Findings:
    findings = await loadtest.measure(
        say, shape, kubernetes=kubernetes, timeout=_TIMEOUT, rounds=rounds
    )
    if findings.failures:
        raise BenchError("\n".join(findings.failures[:20]))
    return findings


def _ratio(findings: Findings, key: str, baseline: str) -> float:
    figures = {row["name"]: row[key] for row in findings.rows}
    ours, theirs = figures[KUBESTOW], figures[baseline]
    if not (ours and theirs):
        raise BenchError(f"the {baseline} baseline bound too few pods to compare with")
    return float(ours) / float(theirs)
