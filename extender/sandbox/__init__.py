"""A real control plane on loopback. It imports none of the code that it checks."""

from extender.sandbox.box import Kubestow, Sandbox
from extender.sandbox.errors import SandboxError
from extender.sandbox.schedulers import stock_config
from extender.sandbox.waiting import wait_until

__all__ = ["Kubestow", "Sandbox", "SandboxError", "stock_config", "wait_until"]
