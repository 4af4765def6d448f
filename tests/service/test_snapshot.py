import asyncio
import json

import pytest

from extender.cli.snapshot import snapshot
from extender.clients.api import ApiError
from extender.workloads.manifests import node, pod
from extender.workloads.readers import read_workload
from tests.service.fake_api import FakeApi

SECRET = "hunter2"


def indiscreet_pod():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "token": SECRET}
    volumes = [{"name": "v", "secret": {"secretName": SECRET}}]
    spec = {"nodeName": "n", "volumes": volumes, "imagePullSecrets": [{"name": SECRET}]}
    manifest = pod("bound", gpus=1, annotations=annotations, spec=spec)
    manifest["spec"]["containers"][0] |= {
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "command": ["login", SECRET],
        "args": [SECRET],
        "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Key", "value": SECRET}]}},
    }
    manifest["spec"]["initContainers"] = [manifest["spec"]["containers"][0] | {"name": "init"}]
    manifest["status"] = {"phase": "Running", "message": SECRET}
    return manifest


@pytest.fixture
async def fake():
    async with FakeApi() as server:
        server.page_size = 1
        server.add(node("n", gpus=2, hami=True, annotations={"bootstrap-token": SECRET}))
        server.add(indiscreet_pod())
        server.add(pod("pending", gpus=1, gpu_percent=50))
        yield server


async def test_a_snapshot_only_reads_holds_no_secrets_and_can_be_simulated(fake, tmp_path):
    path = tmp_path / "cluster.json"
    await asyncio.to_thread(snapshot, fake.kubeconfig(tmp_path), None, path)
    assert SECRET not in path.read_text()
    assert {request.method for request in fake.log} == {"GET"}
    workload = read_workload(path, path)
    assert [each["metadata"]["name"] for each in workload.running] == ["bound"]
    assert [(job.name, job.gpu_milli) for job in workload.jobs] == [("default/pending", 500)]


async def test_without_a_file_it_goes_to_standard_output(fake, tmp_path, capsys):
    await asyncio.to_thread(snapshot, fake.kubeconfig(tmp_path))
    document = json.loads(capsys.readouterr().out)
    assert (document["kind"], len(document["nodes"]), len(document["pods"])) == ("Snapshot", 1, 2)


async def test_a_refusal_leaves_the_old_file(fake, tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text("old")
    fake.fail(403, path="/pods", message="pods is forbidden")
    with pytest.raises(ApiError, match="pods is forbidden"):
        await asyncio.to_thread(snapshot, fake.kubeconfig(tmp_path), None, path)
    assert path.read_text() == "old"
