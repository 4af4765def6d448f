"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option("--config", help="An ExtenderConfiguration file.", metavar="FILE")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        help="Else KUBECONFIG, the pod's service account, or ~/.kube/config.",
        metavar="FILE",
    ),
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Kubernetes = Annotated[str, typer.Option(help="The minor version, 1.30 to 1.34.")]
Binaries = Annotated[
    Path | None,
    typer.Option(
        envvar="KUBESTOW_BINARIES",
        help="A folder with etcd, kubectl and the Kubernetes servers, instead of conda-forge.",
    ),
]
