"""`kubestow bench`: the benchmarks behind docs/benchmarks.md."""

import typer

from extender.cli import bench_live, bench_simulated, bench_soak

bench = typer.Typer(no_args_is_help=True, help="Run the published benchmarks.")
for _command in (*bench_simulated.COMMANDS, *bench_live.COMMANDS, *bench_soak.COMMANDS):
    bench.command()(_command)
