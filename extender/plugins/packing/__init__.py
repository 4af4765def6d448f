"""The default policy: price what each placement leaves behind. docs/packing.md has the method."""

from extender.plugins.packing.plugin import Packing

__all__ = ["Packing"]
