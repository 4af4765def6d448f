"""`kubestow serve`."""

import asyncio
import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from extender.cli.options import Config, Kubeconfig


def serve(
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    listen: Annotated[str, typer.Option(help="Where the verbs are served.")] = "127.0.0.1:8888",
    admin_listen: Annotated[
        str, typer.Option(help="Where health, metrics and the status page are served.")
    ] = "127.0.0.1:8889",
    namespace: Annotated[
        str | None, typer.Option(help="Where plans are stored. Else the credentials' namespace.")
    ] = None,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
) -> None:
    """Serve filter, prioritize, bind and preempt to a kube-scheduler."""
    import uvloop

    from extender.runtime.logs import configure_logs

    configure_logs(log_level)
    uvloop.run(_serve(config, kubeconfig, listen, admin_listen, namespace))


async def _serve(
    config: Path | None, kubeconfig: Path | None, listen: str, admin: str, namespace: str | None
) -> None:
    import structlog

    from extender.clients.api import connect
    from extender.runtime.config_file import ConfigFile
    from extender.runtime.service import Service
    from extender.server.admin import admin_app
    from extender.server.listening import Address, listening
    from extender.server.verbs import verbs_app

    config_file = ConfigFile(config)
    verbs_address, admin_address = Address.parse(listen), Address.parse(admin)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(kubeconfig) as api:
        service = Service(api, config_file, namespace or api.namespace)
        async with (
            listening(admin_app(service), admin_address),
            listening(verbs_app(service), verbs_address),
            asyncio.TaskGroup() as tasks,
        ):
            structlog.get_logger().info("listening", verbs=listen, admin=admin)
            running = tasks.create_task(service.run(), name="service")
            await stop.wait()
            await service.drain()
            running.cancel()
