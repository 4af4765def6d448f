"""An adapter for each device plugin."""

from extender.devices.hami.adapter import HamiAdapter
from extender.devices.nvidia import NvidiaAdapter
from extender.framework.adapter import DeviceAdapter


def adapters() -> list[DeviceAdapter]:
    """In the order in which they are offered a node."""
    return [HamiAdapter(), NvidiaAdapter()]
