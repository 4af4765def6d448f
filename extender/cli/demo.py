"""`kubestow demo`."""

from pathlib import Path
from typing import Annotated

import typer

from extender.cli.measuring import Kubernetes, run_to_the_end


def demo(
    nodes: Annotated[int, typer.Option(min=1, max=96, help="Nodes for each scheduler.")] = 24,
    seed: Annotated[int, typer.Option(help="Another seed gives other pods.")] = 42,
    kubernetes: Kubernetes = "1.34",
    binaries: Annotated[
        Path | None,
        typer.Option(
            envvar="KUBESTOW_BINARIES",
            help="A folder with etcd, kubectl and the Kubernetes servers, instead of conda-forge.",
        ),
    ] = None,
) -> None:
    """Send the same GPU pods through stock kube-scheduler and kubestow, side by side."""
    from rich.console import Console

    from extender.bench.demo.show import run_demo

    run_to_the_end(
        run_demo(Console(), nodes=nodes, seed=seed, kubernetes=kubernetes, binaries=binaries)
    )
