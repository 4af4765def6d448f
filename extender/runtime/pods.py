"""Reading one pod, and touching it."""

import time
from http import HTTPStatus

import msgspec
import structlog

from extender.clients.api import Api, ApiError
from extender.model import wire
from extender.model.pod import WAKE, Pod, parse_pod
from extender.runtime import paths

_FENCED = "kubestow.io/Fenced"
_STRATEGIC = "application/strategic-merge-patch+json"
# The answers when the name now belongs to another pod. An admission policy may give them too.
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)

log = structlog.get_logger()


async def read_document(api: Api, namespace: str, name: str, timeout: float) -> wire.Pod | None:
    try:
        document = await api.request("GET", paths.pod(namespace, name), timeout=timeout)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return msgspec.json.decode(document, type=wire.Pod)


async def touch(api: Api, pod: Pod) -> Pod | None:
    """Give the pod a new version, and return it; None when it seems gone.

    kube-scheduler then tries it again.
    """
    patch = {"metadata": {"uid": pod.uid, "annotations": {WAKE: str(time.time_ns())}}}
    try:
        return parse_pod(await api.request("PATCH", paths.pod(pod.namespace, pod.name), body=patch))
    except ApiError as error:
        if error.status in _GONE:
            return None
        raise


async def void_bindings(api: Api, pod: Pod) -> Pod | None:
    """Make every Binding that is on its way fail. Returns the pod; None only when it is gone."""
    try:
        if touched := await touch(api, pod):
            return touched
    except ApiError as error:
        log.warning("pod not touched, so marking its status", pod=pod.key, cause=str(error))
    # An admission policy that refuses every update of a pod seldom covers its status.
    condition = {"type": _FENCED, "status": "True", "message": str(time.time_ns())}
    path, body = paths.pod(pod.namespace, pod.name), {"status": {"conditions": [condition]}}
    try:
        document = await api.request("PATCH", f"{path}/status", body=body, content_type=_STRATEGIC)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    marked = parse_pod(document)
    return marked if marked.uid == pod.uid else None
