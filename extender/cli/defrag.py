"""`kubestow defrag`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from extender.cli.options import Config, Context, Kubeconfig

if TYPE_CHECKING:
    from extender.model.plan import Plan


def defrag(
    apply: Annotated[bool, typer.Option("--apply", help="Have kubestow carry it out.")] = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Where kubestow runs. Found from its pods."),
    ] = None,
) -> None:
    """Print the fewest moves that would unblock the first waiting pod that moves can help."""
    from extender.clients.api import connect
    from extender.runtime.config_file import ConfigFile
    from extender.runtime.defrag_run import apply_plan, home_namespace, make_plan
    from extender.runtime.logs import configure_logs

    configure_logs("warning")
    settings = ConfigFile(config).settings
    scheduler = settings.schedulers[0]

    async def run() -> str | None:
        async with connect(kubeconfig, context) as api:
            home = namespace or await home_namespace(api, scheduler)
            plan = await make_plan(api, settings, home)
            typer.echo(_describe(plan))
            if plan and not apply:
                typer.echo("Nothing has changed. --apply carries it out.")
            if not (plan and apply):
                return None
            outcome = await apply_plan(api, plan, scheduler, home)
        if outcome == "evicted":
            typer.echo("Evicted. Their places are held for their replacements.")
            return None
        if outcome == "dropped":
            return "kubestow dropped the plan; see its log, and the waiting pod's Events"
        return f"no kubestow for scheduler {scheduler} took up the plan in namespace {home}"

    if problem := asyncio.run(run()):
        typer.echo(f"error: {problem}", err=True)
        raise typer.Exit(1)


def _describe(plan: "Plan | None") -> str:
    if plan is None:
        return "No waiting pod can be unblocked by moving the pods that may be moved."
    moves = [f"  {v.namespace}/{v.name}: {v.node} -> {v.destination}" for v in plan.victims]
    unblocked = [f"  {each.namespace}/{each.name} on {each.node}" for each in plan.placements]
    return "\n".join(["Move:", *moves, "This unblocks:", *unblocked])
