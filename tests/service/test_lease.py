"""The Lease, and telling whether our own scheduler leads."""

import asyncio
import math
import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from extender.clients.api import connect
from extender.runtime.lease import Lease
from extender.runtime.own_scheduler import OwnScheduler
from tests.service.fake_api import FakeApi, eventually


@pytest.fixture
async def fake():
    async with FakeApi() as fake:
        yield fake


@pytest.fixture
async def api(fake, tmp_path):
    async with connect(fake.kubeconfig(tmp_path)) as api:
        yield api


@asynccontextmanager
async def running(job):
    task = asyncio.create_task(job)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def held_by(fake, holder, seconds=3600):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds}
    spec["renewTime"] = "2001-01-01T00:00:00.000000Z"
    fake.add({"kind": "Lease", "metadata": {"name": "l", "namespace": "default"}, "spec": spec})


async def more_reads(fake):
    before = len(fake.requests("GET", "/leases/"))
    await eventually(lambda: len(fake.requests("GET", "/leases/")) >= before + 4)


async def test_a_term_ends_by_the_clock_and_never_comes_back(fake, api):
    lease = Lease(api, "default", "l", "me", 1)
    async with running(lease.contend(lambda: True)):
        await eventually(lambda: lease.holds(lease.term))
    first = lease.term
    await eventually(lambda: not lease.holds(first))
    async with running(lease.contend(lambda: True)):
        await eventually(lambda: lease.holds(lease.term))
        assert not lease.holds(first)


@pytest.mark.parametrize(("holder", "taken"), [("other", False), ("me", True), (None, True)])
async def test_only_a_free_lease_or_our_own_is_taken_at_once(fake, api, holder, taken):
    held_by(fake, holder)
    lease = Lease(api, "default", "l", "me", 2)
    async with running(lease.contend(lambda: True)):
        await more_reads(fake)
    assert bool(lease.term) == taken
    await lease.release()
    assert fake.get("leases", "l", "default")["spec"].get("holderIdentity") == (
        None if taken else "other"
    )


async def test_a_refused_lease_is_a_stated_problem(fake, api):
    fake.fail(403, path="/leases", times=math.inf, message="leases is forbidden")
    lease = Lease(api, "default", "l", "me", 2)
    async with running(lease.contend(lambda: True)):
        await eventually(lambda: "leases is forbidden" in (lease.problem or ""))
    assert not lease.holds(lease.term)


async def test_a_scheduler_that_has_lost_the_lease_is_not_believed(fake, api):
    scheduler = {"leads": 0, "started": 100}

    async def metrics(request):
        text = 'leader_election_master_status{{name="kube-scheduler"}} {leads}\n'
        text += "process_start_time_seconds {started}\n"
        return web.Response(text=text.format(**scheduler))

    def pass_to(name):
        holder = {"holderIdentity": f"{socket.gethostname()}_{name}"}
        fake.update("leases", "l", {"spec": holder}, "default")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    held_by(fake, f"{socket.gethostname()}_neighbour")
    async with TestServer(app) as server:
        own = OwnScheduler(api, str(server.make_url("")), "default", "l")
        async with running(own.follow(0.01)):
            await more_reads(fake)
            assert not own.leads

            pass_to("ours")
            scheduler["leads"] = 1
            await eventually(lambda: own.leads)

            pass_to("neighbour")  # Ours was paused, and still says that it leads.
            await more_reads(fake)
            assert not own.leads

            pass_to("ours-restarted")
            scheduler["started"] = 200
            await eventually(lambda: own.leads)
