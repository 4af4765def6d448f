"""Starts the schedulers, offers every lane its pods, and shows them landing."""

import asyncio
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from extender.bench.demo.lanes import LANE_LABEL, Lane, Lanes, make_lanes
from extender.bench.demo.picture import picture, verdict
from extender.bench.load.findings import BenchError
from extender.bench.load.in_order import offer
from extender.bench.load.tracker import Tracker, tracking
from extender.sandbox import Sandbox, stock_config
from extender.sandbox.api import map_bounded
from extender.workloads.gpus import GPU
from extender.workloads.manifests import Manifest

_SECONDS_A_POD = 0.2  # slow enough to follow


async def run_demo(
    console: Console, *, nodes: int, seed: int, kubernetes: str, binaries: Path | None
) -> None:
    lanes = make_lanes(nodes, seed)
    console.print(
        Text(
            f"{len(lanes.stock.jobs)} generated pods (seed {seed}) arrive one by one at four "
            f"copies of a cluster of {nodes} nodes. A pod that is refused is deleted. etcd, "
            "kube-apiserver and kube-scheduler are real; the nodes are API objects, and no "
            "container runs.\n"
        )
    )
    console.print(Text("Starting the control plane...", "dim"))
    async with (
        Sandbox(kubernetes, binaries=binaries, controllers=False) as box,
        tracking(box) as tracker,
    ):
        console.print(Text("Starting kubestow and the schedulers...\n", "dim"))
        await _start(box, lanes)
        with Live(picture(lanes, box.history), console=console, auto_refresh=False) as live:

            async def play(lane: Lane) -> None:
                async for job, placed in offer(box.api, tracker, lane.jobs, ahead=1):
                    (lane.placed if placed else lane.refused).append(job)
                    live.update(picture(lanes, box.history), refresh=console.is_terminal)
                    await _next_beat(console)

            await map_bounded(play, lanes.all)
            await _audit(box, tracker)
            live.update(picture(lanes, box.history), refresh=True)
        console.print(Text(f"\n{verdict(lanes, box.history)}"))
    console.print(
        Text(
            "An audit of the API objects found no card overbooked. One small run proves little: "
            "try another --seed, or `kubestow simulate` on your own workload.",
            "dim",
        )
    )


async def _next_beat(console: Console) -> None:
    if console.is_terminal:
        await asyncio.sleep(_SECONDS_A_POD - asyncio.get_running_loop().time() % _SECONDS_A_POD)


async def _start(box: Sandbox, lanes: Lanes) -> None:
    async def start(lane: Lane) -> None:
        if lane is lanes.stock:
            await box.start_scheduler(_stock_profiles(lanes))
        else:
            pool = {"schedulerNames": [lane.name], "nodeSelector": {LANE_LABEL: lane.name}}
            await box.start_kubestow(pool)

    await box.api.create_many(node for lane in lanes.all for node in lane.nodes)
    await map_bounded(start, (lanes.stock, lanes.kubestow, lanes.sharing))


def _stock_profiles(lanes: Lanes) -> Manifest:
    """Its defaults, and what an operator sets who wants it to pack GPUs."""
    resources = [{"name": name, "weight": 1} for name in ("cpu", "memory", GPU)]
    strategy = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
    packing = {
        "schedulerName": lanes.packing.name,
        "pluginConfig": [{"name": "NodeResourcesFit", "args": strategy}],
    }
    config = stock_config(lanes.stock.name, percentageOfNodesToScore=100)
    return {**config, "profiles": [*config["profiles"], packing]}


async def _audit(box: Sandbox, tracker: Tracker) -> None:
    started = await tracker.until(lambda: tracker.running >= tracker.bound.keys(), 30)
    if problems := (await box.audit()).problems:
        raise BenchError("\n".join(["The audit failed:", *problems[:20]]))
    if not started:
        raise BenchError("some pods were bound, but did not start")
