"""What a kubeconfig's context says about kubestow, in an extension named `kubestow.io`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

EXTENSION = "kubestow.io"


class Hints(msgspec.Struct):
    url: str | None = None  # of the admin port
    namespace: str | None = None  # of the release
    pod_namespace: str = "default"


def read_hints(kubeconfig: Path | None, context: str | None) -> Hints:
    """Empty for files that are missing or garbled: connecting reports those."""
    try:
        documents = list(_documents(kubeconfig))
        name = context or next(filter(None, (each.get("current-context") for each in documents)))
        contexts = (entry for each in documents for entry in each.get("contexts") or ())
        chosen = next(entry["context"] for entry in contexts if entry["name"] == name)
        extensions = {each["name"]: each["extension"] for each in chosen.get("extensions") or ()}
        hints = msgspec.convert(extensions.get(EXTENSION, {}), Hints)
        hints.pod_namespace = str(chosen.get("namespace") or "default")
    except (
        OSError,
        ValueError,
        yaml.YAMLError,
        StopIteration,
        LookupError,
        TypeError,
        AttributeError,
    ):
        return Hints()
    return hints


def _documents(kubeconfig: Path | None) -> Iterator[Any]:
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    for path in [kubeconfig] if kubeconfig else listed or [Path("~/.kube/config")]:
        if path.expanduser().exists():
            yield yaml.safe_load(path.expanduser().read_bytes()) or {}
