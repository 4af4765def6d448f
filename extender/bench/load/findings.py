"""What a benchmark found, beside what it aims at."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from extender.sandbox import SandboxError

Say = Callable[[str], None]
Cell = str | float | None


class BenchError(SandboxError):
    """The run did not do what it was meant to measure, so it has no figure."""


@dataclass(frozen=True)
class Aim:
    what: str
    figure: float
    bound: Literal["at least", "at most", "under"]
    limit: float

    @property
    def met(self) -> bool:
        if self.bound == "at least":
            return self.figure >= self.limit
        return self.figure < self.limit if self.bound == "under" else self.figure <= self.limit


@dataclass(frozen=True)
class Findings:
    title: str
    rows: list[dict[str, Cell]]
    aims: list[Aim] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # any one makes the exit status 1

    def as_json(self) -> str:
        aims = [{**asdict(aim), "met": aim.met} for aim in self.aims]
        return json.dumps({**asdict(self), "aims": aims, "cores": os.cpu_count()}, indent=2)

    def show(self, console: Console) -> None:
        console.print(Text(self.title, "bold"))
        console.print(_table(self.rows))
        if self.aims:
            console.print(_table([_aim_row(aim) for aim in self.aims]))
        for note in self.notes:
            console.print(Text(note, "dim"))


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]


def in_turn(count: int, round_number: int) -> list[int]:
    """Each round begins one further on, so that nobody always runs first."""
    return [(round_number + step) % count for step in range(count)]


def _aim_row(aim: Aim) -> dict[str, Cell]:
    verdict = "met" if aim.met else "MISSED"
    return {
        "what": aim.what,
        "figure": aim.figure,
        "aim": f"{aim.bound} {aim.limit:g}",
        "": verdict,
    }


def _table(rows: Sequence[dict[str, Cell]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for key in rows[0]:
        words = any(isinstance(row[key], str) for row in rows)
        table.add_column(
            key.replace("_", " "),
            justify="left" if words else "right",
            no_wrap=key == "name",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(_format(cell)) for cell in row.values()))
    return table


def _format(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 100 else f"{cell:#.3g}"
