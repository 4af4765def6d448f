"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_PATTERN = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,3}))?", re.ASCII
)
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_MAX_LENGTH = 64


class QuantityError(ValueError):
    """The text is not a quantity that a resource can have."""


@lru_cache(maxsize=4096)
def parse_milli(quantity: str | int | float) -> int:
    """Thousandths, rounded up as the API server rounds them."""
    text = str(quantity).strip()
    match = _PATTERN.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise QuantityError(f"{text[:_MAX_LENGTH]!r} is not a quantity")
    number, suffix, exponent = match.groups()
    value = Fraction(number) * _SUFFIXES[suffix] * Fraction(10) ** int(exponent or 0)
    if value < 0:
        raise QuantityError(f"{text!r} is negative")
    return math.ceil(value * 1000)


def to_units(resource: str, milli: int) -> int:
    """The scheduler's unit: millicores for cpu, and whole units, rounded up, for the rest."""
    return milli if resource == "cpu" else -(-milli // 1000)
