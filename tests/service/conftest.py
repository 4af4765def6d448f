import asyncio

import pytest
from structlog.testing import capture_logs

from extender.runtime import binder, config_file, node_locks
from tests.service.fake_api import FakeApi
from tests.service.harness import DevicePlugin, Harness, cancel


@pytest.fixture
async def fake():
    async with FakeApi() as fake:
        yield fake


@pytest.fixture
async def device_plugin(fake):
    plugin = DevicePlugin(fake)
    task = asyncio.create_task(plugin.run())
    yield plugin
    await cancel(task)
    assert plugin.objections == []


@pytest.fixture
async def stow(fake, device_plugin, tmp_path, monkeypatch):
    """Not started yet. Whatever the test does, it must leave no card overbooked."""
    monkeypatch.setattr(node_locks, "_PATIENCE", 0.05)
    monkeypatch.setattr(node_locks, "_GRACE", 0.2)
    monkeypatch.setattr(binder, "_SWEEP_PERIOD", 0.3)
    monkeypatch.setattr(config_file, "_POLL_PERIOD", 0.02)
    harness = Harness(fake, tmp_path)
    yield harness
    await harness.stop()
    assert harness.overbooked() == []


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries
