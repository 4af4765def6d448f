"""The benchmarks of running processes. Each default is the size that its aim is stated for."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from extender.cli.measuring import Json, Nodes, Rounds, progress, report, show

BoundPods = Annotated[int, typer.Option(min=10, max=500_000, help="How many bound pods.")]


def latency(
    nodes: Nodes = 5000,
    pods: BoundPods = 50_000,
    calls: Annotated[int, typer.Option(min=1, max=10_000, help="Calls in each round.")] = 500,
    rounds: Rounds = 5,
    as_json: Json = False,
) -> None:
    """Filter's latency and a repeated refusal, beside a null extender's."""
    from extender.bench.load.latency import measure

    _check_density(nodes, pods)
    report(partial(measure, nodes=nodes, pods=pods, calls=calls, rounds=rounds), as_json)


def memory(
    nodes: Nodes = 5000,
    pods: BoundPods = 150_000,
    churn: Annotated[int, typer.Option(min=10, max=10**6, help="Pods replaced.")] = 100_000,
    as_json: Json = False,
) -> None:
    """Memory through a relist and churn, and the longest wait of a verb during the relist."""
    from extender.bench.load.memory import measure

    _check_density(nodes, pods)
    report(partial(measure, nodes=nodes, pods=pods, churn=churn), as_json)


def planning(
    nodes: Nodes = 5000,
    members: Annotated[int, typer.Option(min=2, max=1024, help="The gang's size.")] = 256,
    rounds: Rounds = 3,
    as_json: Json = False,
) -> None:
    """The cost of planning a large gang, and the longest slice of a search for victims."""
    from extender.bench.load.planning import measure

    with progress() as say:
        findings = measure(say, nodes=nodes, members=members, rounds=rounds)
    show(findings, as_json)


def _check_density(nodes: int, pods: int) -> None:
    if pods > 100 * nodes:
        raise typer.BadParameter("a node takes at most 100 of them", param_hint="--pods")


COMMANDS: list[Callable[..., None]] = [latency, memory, planning]
