"""The statuses that kubelet reports, as merge patches."""

import datetime

from extender.workloads.manifests import Manifest


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def images(pod: Manifest) -> list[tuple[str, str]]:
    """The name and the image of each app container."""
    return [(each["name"], each["image"]) for each in pod["spec"]["containers"]]


def running(pod: Manifest) -> Manifest:
    scheduled = [c for c in pod["status"].get("conditions", ()) if c["type"] == "PodScheduled"]
    return {
        "phase": "Running",
        "startTime": now(),
        "conditions": scheduled + _conditions("True", "Initialized", "ContainersReady", "Ready"),
        "containerStatuses": _statuses(images(pod), {"running": {"startedAt": now()}}),
    }


def ended(containers: list[tuple[str, str]], *, failed: bool) -> Manifest:
    code, reason = (137, "Error") if failed else (0, "Completed")
    state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now()}}
    return {
        "phase": "Failed" if failed else "Succeeded",
        "conditions": _conditions("True", "PodScheduled") + _conditions("False", "Ready"),
        "containerStatuses": _statuses(containers, state),
    }


def rejected(reason: str, message: str) -> Manifest:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}


def _conditions(status: str, *kinds: str) -> list[Manifest]:
    return [{"type": kind, "status": status, "lastTransitionTime": now()} for kind in kinds]


def _statuses(containers: list[tuple[str, str]], state: Manifest) -> list[Manifest]:
    ready = "running" in state
    return [
        {"name": name, "image": image, "ready": ready, "started": ready, "state": state}
        for name, image in containers
    ]
