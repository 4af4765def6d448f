"""The extender's memory through a list, a relist and churn, and what a relist costs the verbs."""

import asyncio
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import aiohttp

from extender.bench.load import synthetic
from extender.bench.load.findings import Aim, BenchError, Cell, Findings, Say
from extender.bench.load.rig import STAND_IN_NOTE, Offers, Program, Rig, time_filters
from extender.sandbox import wait_until
from extender.sandbox.api import UNREACHABLE
from extender.sandbox.processes import Process
from extender.sandbox.schedulers import Extender

_STEPS = 10
# Bounded caches fill during the first steps.
_WARM_STEPS = 2
_ORDINARY_CALLS = 300
_PAUSE = 0.003


async def measure(say: Say, *, nodes: int, pods: int, churn: int) -> Findings:
    with Rig() as rig:
        say(f"Listing {nodes:,} nodes and {pods:,} pods")
        api, began = await rig.stand_in(nodes, pods), time.monotonic()
        extender = await rig.kubestow(api)
        listing, listed = time.monotonic() - began, _megabytes(extender)
        say("Listing them again, while filter is called")
        ordinary, waits, relisting = await _relist(api, extender, nodes)
        relisted = _megabytes(extender)
        sizes = await _churn(say, api, extender, pods, churn)
        peak = max(_peak_megabytes(extender), listed, relisted, *sizes)
    warm = sizes[_WARM_STEPS - 1]
    figures = {
        "after the first list, MB": listed,
        "after the relist, MB": relisted,
        f"after {churn // _STEPS * _WARM_STEPS:,} pods of churn, MB": warm,
        f"after {churn // _STEPS * _STEPS:,} pods of churn, MB": sizes[-1],
        "start and first list, s": listing,
        "relist, s": relisting,
        "an ordinary filter, ms": 1000 * ordinary,
        f"the longest of {len(waits):,} during the relist, ms": 1000 * max(waits),
    }
    rows: list[dict[str, Cell]] = [{"what": key, "figure": each} for key, each in figures.items()]
    aims = [
        Aim("Peak resident memory, MB", peak, "at most", 500),
        Aim("Growth over the last 80% of the churn", sizes[-1] / warm, "at most", 1.05),
        Aim("Longest wait in a relist, in decisions", max(waits) / ordinary, "at most", 20),
    ]
    how = (
        "A tenth of the pods have changed in the relist. Churn comes through the watch alone: "
        "each new pod is seen pending and then bound, and an old one is deleted."
    )
    title = f"Memory with {nodes:,} nodes and {pods:,} pods"
    return Findings(title, rows, aims, [STAND_IN_NOTE, how])


async def _relist(api: Program, extender: Extender, nodes: int) -> tuple[float, list[float], float]:
    """An ordinary filter's time, each filter's time during a relist, and the relist's own."""
    timings = time_filters(extender.url, _paced(Offers(nodes)))
    ordinary = median(islice(timings, _ORDINARY_CALLS))
    began = time.monotonic()
    relist = asyncio.create_task(_tell(api, "/relist"))

    def until_relisted() -> list[float]:
        seconds = [next(timings)]
        while not relist.done():
            seconds.append(next(timings))
        return seconds

    try:
        waits = await asyncio.to_thread(until_relisted)
        await relist
    finally:
        relist.cancel()
    if (await extender.metrics()).value("kubestow_relists_total", resource="pods") < 1:
        raise BenchError("the extender did not list the pods again")
    return ordinary, waits, time.monotonic() - began


def _paced(offers: Offers) -> Iterator[bytes]:
    for pod in synthetic.arrivals():
        time.sleep(_PAUSE)
        yield offers.of(pod)


async def _churn(say: Say, api: Program, extender: Extender, pods: int, churn: int) -> list[float]:
    sizes: list[float] = []

    async def caught_up() -> bool:
        return (await extender.metrics()).value("kubestow_bound_pods") > pods + len(sizes)

    for step in range(_STEPS):
        say(f"Churn: {step * churn // _STEPS:,} of {churn:,} pods")
        await _tell(api, f"/churn?pods={churn // _STEPS}")
        await wait_until(caught_up, "the extender to catch up with its watch")
        sizes.append(_megabytes(extender))
    return sizes


async def _tell(api: Program, path: str) -> None:
    try:
        async with aiohttp.request("POST", api.url + path, raise_for_status=True):
            pass
    except UNREACHABLE as error:
        raise BenchError(f"the stand-in API server failed at {path}: {error!r}") from error


def _megabytes(process: Process) -> float:
    return process.memory_bytes() / 1e6


def _peak_megabytes(process: Process) -> float:
    """Linux keeps the true peak. Elsewhere the samples must do."""
    status = Path(f"/proc/{process.pid}/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else 0
