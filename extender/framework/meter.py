"""Where the engine reports what it counts and times."""


class Meter:
    """This one keeps nothing. The runtime's feeds Prometheus. Names lack the `kubestow_` prefix."""

    def count(self, name: str, *labels: str, amount: int = 1) -> None:
        pass

    def observe(self, name: str, seconds: float, *labels: str) -> None:
        pass
