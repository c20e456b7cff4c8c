"""What clgemm raises, and the verdict of `validate`."""

from collections.abc import Iterable
from dataclasses import dataclass


class Error(Exception):
    """The base of every error clgemm raises."""


class ValidationError(Error, ValueError):
    """The caller's mistake. Nothing was enqueued."""


class DeviceError(Error, RuntimeError):
    """No device, a failed build, or no memory."""


@dataclass(frozen=True)
class Status:
    """Truthy if the arguments are fine; otherwise `message` says why not."""

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message

    def faults(self) -> list[str]:
        return [self.message] if self.message else []


def refuse(faults: Iterable[str]) -> None:
    """Raise the first fault. Later checks may therefore rely on the earlier ones."""
    for fault in faults:
        raise ValidationError(fault)
