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
    runs = {"whole": whole, "shares": shares}
    return _together("pods", runs, aims, omit="bind", note="Stock scores all nodes.")


async def parked(
    say: Say, *, kubernetes: str, nodes: int, waiting: int, pods: int, rounds: int
) -> Findings:
    shape = replace(WORKLOADS["parked"], nodes=nodes, pods=pods, parked=waiting)
    runs = {
        profile: await _measure(say, replace(shape, profile=profile), kubernetes, rounds)
        for profile in ("default", "low-latency")
    }
    aims = [
        Aim(f"Time to bind over null, {name}", _ratio(each, "bind_p50_ms", NULL), "at most", 1.5)
        for name, each in runs.items()
    ]
    why = (
        "The null extender spreads pods, as low-latency does. Each node that the default profile "
        "fills changes kube-scheduler's message, which it then writes to every parked pod."
    )
    return _together("profile", runs, aims, omit="pods_per_s", note=why)


def _together(
    column: str, runs: dict[str, Findings], aims: list[Aim], *, omit: str, note: str
) -> Findings:
    rows: list[dict[str, Cell]] = [
        {column: name, **{key: cell for key, cell in row.items() if not key.startswith(omit)}}
        for name, findings in runs.items()
        for row in findings.rows
    ]
    notes = dict.fromkeys(each for findings in runs.values() for each in findings.notes)
    return Findings(next(iter(runs.values())).title, rows, aims, [*notes, note])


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
