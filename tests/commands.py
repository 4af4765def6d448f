"""Runs `kubestow` in this process, which spares each test the imports."""

import asyncio
import contextlib
import io
import sys
from dataclasses import dataclass
from unittest import mock

from extender.cli.app import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def error(self):
        """The one line of a failure."""
        assert (self.code, self.out) == (1, ""), self
        (line,) = self.err.splitlines()
        return line


async def kubestow(*args):
    def run():
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["kubestow", *map(str, args)]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            try:
                main()
            except SystemExit as end:
                return Outcome(end.code, out.getvalue(), err.getvalue())

    return await asyncio.to_thread(run)
