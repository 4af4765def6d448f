"""The one gate that every write passes."""

from collections.abc import Callable


class GateClosedError(Exception):
    def __init__(self) -> None:
        super().__init__("this replica does not lead")


class Gate:
    def __init__(self) -> None:
        # Asked anew for each write, since a process may have been paused for any length of time.
        self.is_open: Callable[[], bool] = lambda: True

    def check(self) -> None:
        if not self.is_open():
            raise GateClosedError
