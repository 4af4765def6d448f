"""Reading one pod, and touching it."""

import time
from http import HTTPStatus

import msgspec

from extender.clients.api import Api, ApiError
from extender.model import wire
from extender.model.pod import WAKE, Pod, parse_pod
from extender.runtime import paths

# A patch that names a UID gets one of these when the name now belongs to another pod.
_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


async def read_document(api: Api, namespace: str, name: str, timeout: float) -> wire.Pod | None:
    try:
        document = await api.request("GET", paths.pod(namespace, name), timeout=timeout)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return msgspec.json.decode(document, type=wire.Pod)


async def touch(api: Api, pod: Pod) -> Pod | None:
    """Give the pod a new version, and return it; None when it is gone.

    kube-scheduler then tries it again, and a Binding that carries an older version fails.
    """
    patch = {"metadata": {"uid": pod.uid, "annotations": {WAKE: str(time.time_ns())}}}
    try:
        return parse_pod(await api.request("PATCH", paths.pod(pod.namespace, pod.name), body=patch))
    except ApiError as error:
        if error.status in _GONE:
            return None
        raise
