"""What can go wrong in a sandbox. Each message is fit to show without a traceback."""

import importlib
from types import ModuleType


class SandboxError(Exception):
    """The base of every error here."""


class BinariesUnavailableError(SandboxError):
    """The programs of the control plane cannot be had on this machine."""


class MissingExtraError(BinariesUnavailableError):
    """kubestow was installed without its `sandbox` extra."""


class StartupError(SandboxError):
    """A child process exited, or never became ready."""


class WaitTimeoutError(SandboxError, TimeoutError):
    """A condition did not come true in time."""


class ApiError(SandboxError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def import_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"The sandbox needs its extra ({module} is missing): run pip install '.[sandbox]' "
            "in the checkout, or pip install 'kubestow[sandbox] @ git+URL' with its git URL."
        ) from error
