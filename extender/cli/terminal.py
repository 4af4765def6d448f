"""Pieces for Rich output. What comes from the cluster is never read as markup or as escapes."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

NOT_LEADING = "This replica does not lead, so it holds no claims and serves no queue."


def plain(text: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else "?" for c in str(text)), style)


def table(*headers: str) -> Table:
    """A header that starts with > is for numbers."""
    columns = [
        Column(
            plain(each.lstrip(">")), justify="right" if each[:1] == ">" else "left", overflow="fold"
        )
        for each in headers
    ]
    return Table(
        *columns,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        border_style="dim",
    )


def duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds}s"
    return f"{seconds // 60}m" if seconds < 7200 else f"{seconds // 3600}h"
