"""The tuner's handle on its child process: every request has a time limit."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.bench.isolation import START_SECONDS, ChildError, Isolated
from clgemm.bench.timer import Timing
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.device.discovery import all_devices, describe
from clgemm.selection.shape import Shape
from clgemm.tuner.child import Bench

_SLOWEST_FLOPS = 2e8


class Worker:
    """Makes the requests of `Bench`. One that fails raises ChildError."""

    def __init__(self, device: cl.Device) -> None:
        if device not in all_devices():
            raise ValidationError(f"{describe(device)} is not one that `clgemm devices` lists")
        self.child = Isolated(Bench, all_devices().index(device))
        self.shape: Shape | None = None  # what requests are about
        self._loaded: Shape | None = None

    def __enter__(self) -> "Worker":
        self.child.start()  # Or the first shape would pay for it.
        return self

    def __exit__(self, *error: object) -> None:
        self.child.stop()

    def build(self, config: GemmConfig, limit: float | None = None) -> tuple[float, float]:
        ready, seconds = self._request("build", config, limit=limit)
        return ready, seconds

    def race(
        self, configs: Sequence[GemmConfig], rounds: int, limit: float | None = None
    ) -> list[Timing]:
        return list(self._request("race", configs, rounds, limit=limit))

    def check(self, config: GemmConfig, limit: float | None = None) -> None:
        if fault := self._request("check", config, limit=limit):
            self.child.stop()  # A kernel that is wrong may also have written outside its output.
            raise ChildError(fault)

    def _request(self, method: str, *arguments: object, limit: float | None) -> Any:
        """With no limit, the config is expected to work, and gets all the time that it may need."""
        patience = START_SECONDS + (self.shape.flops / _SLOWEST_FLOPS if self.shape else 0)
        if not self.child.process or self._loaded != self.shape:
            self.child.call("load", self.shape, limit=patience)
            self._loaded = self.shape
        return self.child.call(method, *arguments, limit=limit or patience)
