import asyncio
import json
import math
import sys

import pytest

from extender.clients import credentials
from extender.clients.api import MAX_IN_FLIGHT, ApiError, CredentialsError, connect
from extender.workloads.manifests import pod
from tests.service.fake_api import FakeApi, eventually

POD = "/api/v1/namespaces/default/pods/a"
BINDING = {"metadata": {"name": "a", "annotations": {"cards": "0"}}, "target": {"name": "n"}}
PLUGIN = """
import datetime, json, pathlib, sys
runs = pathlib.Path(sys.argv[1])
runs.write_text(runs.read_text() + "x")
expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=int(sys.argv[2]))
status = {"token": runs.read_text(), "expirationTimestamp": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
print(json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)


@pytest.fixture
async def fake():
    async with FakeApi() as server:
        server.add(pod("a"))
        yield server


@pytest.fixture
async def api(fake, tmp_path):
    async with connect(fake.kubeconfig(tmp_path)) as client:
        yield client


async def failure(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value


async def credentials_failure(*arguments):
    with pytest.raises(CredentialsError) as caught:
        async with connect(*arguments):
            pass
    assert "\n" not in str(caught.value)
    return str(caught.value)


def plugin_user(tmp_path, lifetime):
    (tmp_path / "runs").write_text("")
    arguments = ["-c", PLUGIN, str(tmp_path / "runs"), str(lifetime)]
    return {"exec": {"apiVersion": "v1", "command": sys.executable, "args": arguments}}


async def test_a_second_binding_is_refused_with_the_servers_words(api):
    await api.request("POST", f"{POD}/binding", body=BINDING)
    bound = json.loads(await api.request("GET", POD))
    assert (bound["spec"]["nodeName"], bound["metadata"]["annotations"]) == ("n", {"cards": "0"})
    error = await failure(api.request("POST", f"{POD}/binding", body=BINDING))
    assert error.status == 409
    assert str(error) == f'POST {POD}/binding: 409 pod a is already assigned to node "n"'


async def test_patch_is_a_merge_patch(fake, api):
    await api.request("PATCH", POD, body={"metadata": {"labels": {"k": "v"}}})
    assert fake.log[0].headers["Content-Type"] == "application/merge-patch+json"
    assert fake.get("pods", "a")["metadata"]["labels"] == {"k": "v"}


async def test_429_is_retried_and_each_attempt_passes_the_gate(fake, api):
    seen = []
    api.before_write = lambda: seen.append(len(fake.log))
    fake.fail(429, times=2, retry_after=0)
    await api.request("POST", f"{POD}/binding", body=BINDING)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(("wait", "retry"), [(0, False), (60, True)])
async def test_429_is_raised_when_retries_are_off_or_too_late(fake, api, wait, retry):
    fake.fail(429, retry_after=wait)
    error = await failure(api.request("POST", f"{POD}/eviction", body={}, retry=retry))
    assert (error.status, error.retry_after, len(fake.log)) == (429, wait, 1)
    assert str(error).endswith("try again later.")


@pytest.mark.parametrize("error", [RuntimeError, PermissionError, TimeoutError])
async def test_a_closed_gate_stops_only_gated_writes(fake, api, error):
    def closed():
        raise error

    api.before_write = closed
    with pytest.raises(error):
        await api.request("DELETE", POD)
    await api.request("GET", POD)
    await api.request("PATCH", POD, body={}, gated=False)
    assert [request.method for request in fake.log] == ["GET", "PATCH"]


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_whose_reply_is_lost_is_not_repeated(fake, api, method):
    await api.request("GET", POD)  # aiohttp repeats requests on connections that it has reused.
    fake.lose_reply(method=method)
    assert (await failure(api.request(method, POD, body=pod("a")))).status == 0
    assert len(fake.requests(method)) == 1


async def test_a_timeout_has_status_zero(fake, api):
    fake.hold()
    assert (await failure(api.request("GET", POD, timeout=0.05))).status == 0


async def test_reads_and_watches_pass_a_burst_of_stalled_writes(fake, api):
    held = fake.hold(method="PATCH", times=math.inf)
    burst = asyncio.gather(*(api.request("PATCH", POD, body={}, timeout=60) for _ in range(150)))
    await eventually(lambda: len(fake.log) >= MAX_IN_FLIGHT)
    await api.request("GET", POD)
    async with api.stream("/api/v1/pods", {"watch": "true"}, timeout=30):
        assert len(fake.requests("PATCH")) == MAX_IN_FLIGHT
    held.release()
    await burst


async def test_a_401_rereads_the_token_file_once(fake, tmp_path):
    token = tmp_path / "token"
    token.write_text("old\n")
    async with connect(fake.kubeconfig(tmp_path, user={"tokenFile": "token"})) as api:
        fake.token = "new"
        assert (await failure(api.request("GET", POD))).status == 401
        token.write_text("new\n")
        await api.request("GET", POD)
    assert [request.status for request in fake.log] == [401, 401, 401, 200]


async def test_a_burst_of_401s_runs_the_plugin_once(fake, tmp_path):
    async with connect(fake.kubeconfig(tmp_path, user=plugin_user(tmp_path, 3600))) as api:
        fake.token = "xx"
        await asyncio.gather(*(api.request("GET", POD) for _ in range(10)))
    assert (tmp_path / "runs").read_text() == "xx"


@pytest.mark.parametrize("kind", ["plugin", "file"])
async def test_tokens_are_renewed_unasked(fake, tmp_path, monkeypatch, kind):
    token = tmp_path / "token"
    token.write_text("x")
    user = plugin_user(tmp_path, 3) if kind == "plugin" else {"tokenFile": str(token)}
    if kind == "file":
        monkeypatch.setattr(credentials, "REREAD_SECONDS", 0.01)
    async with connect(fake.kubeconfig(tmp_path, user=user)) as api, asyncio.timeout(20):
        token.write_text("xx")
        while not fake.log or fake.log[-1].headers["Authorization"] == "Bearer x":
            await api.request("GET", POD)
            await asyncio.sleep(0.02)
    assert fake.log[-1].headers["Authorization"].startswith("Bearer xx")


async def test_the_first_file_of_kubeconfig_names_the_context(fake, tmp_path, monkeypatch):
    second = tmp_path / "second"
    second.write_text("current-context: other")
    monkeypatch.setenv("KUBECONFIG", f"{fake.kubeconfig(tmp_path, namespace='gpu')}:{second}")
    async with connect() as api:
        assert api.namespace == "gpu"


async def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    for name, text in {"token": "secret", "ca.crt": "ca", "namespace": "gpu\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    found = await credentials.load_credentials(None, None)
    assert (found.namespace, found.headers) == ("gpu", {"Authorization": "Bearer secret"})


async def test_nothing_configured_is_an_error_not_a_default_host(tmp_path):
    assert "no cluster is configured" in await credentials_failure()
    assert "no such file" in await credentials_failure(tmp_path / "missing")


async def test_an_unknown_context_lists_the_known(fake, tmp_path):
    message = await credentials_failure(fake.kubeconfig(tmp_path), "prod")
    assert message.endswith("no context named 'prod' (it has: fake)")


@pytest.mark.parametrize(
    ("garble", "cause"),
    [
        (lambda text: "", "not laid out as a kubeconfig"),
        (lambda text: text[:-9], "not valid YAML (line 1)"),
        (lambda text: text.replace('"server"', '"sever"'), "no http(s) server address"),
        (lambda text: text.replace('"user": {', '"usr": {'), "Expected key user"),
    ],
)
async def test_a_garbled_kubeconfig_is_named_but_not_quoted(fake, tmp_path, garble, cause):
    path = fake.kubeconfig(tmp_path, user={"token": "hunter2"})
    path.write_text(garble(path.read_text()))
    message = await credentials_failure(path)
    assert str(path) in message
    assert cause in message
    assert "hunter2" not in message
