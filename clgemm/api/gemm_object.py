"""`Gemm`: the whole operation, planned once and run many times."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.call import Ready
from clgemm.api.gemm import make_request, plan_request
from clgemm.api.objects import KernelObject, verdict
from clgemm.api.operands import find_queue, flush_for, new_array, view_of
from clgemm.core.activation import Activation
from clgemm.core.config import GemmConfig
from clgemm.core.errors import Status
from clgemm.device.profiles import Profile
from clgemm.runtime.replay import Replay
from clgemm.runtime.scratch import Scratch


def _views(values: dict[str, Any]) -> list[Any]:
    return [None if value is None else view_of(name, value) for name, value in values.items()]


def _device(queue: object, device: object) -> object:
    return device if queue is None else getattr(queue, "device", queue)


class Gemm(KernelObject):
    """Takes `gemm`'s arguments, on the device. It chooses the kernels and owns the scratch."""

    out: Any
    config: GemmConfig | None  # the one that runs; None if there is nothing to multiply

    @staticmethod
    def validate(
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: float = 1.0,
        beta: float | None = None,
        bias: Any = None,
        activation: Activation | str | None = None,
        out: Any = None,
        mixed_precision: bool = True,
        config: GemmConfig | None = None,
        queue: cl.CommandQueue | None = None,
        device: cl.Device | None = None,
    ) -> Status:
        values = {"a": a, "b": b, "c": c, "bias": bias, "out": out}

        def check(profile: Profile) -> None:
            options = alpha, beta, activation, mixed_precision, config
            plan_request(profile, make_request(_views(values), *options)[0])

        return verdict(values, _device(queue, device), "c", check)

    def configure(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: float = 1.0,
        beta: float | None = None,
        bias: Any = None,
        activation: Activation | str | None = None,
        out: Any = None,
        mixed_precision: bool = True,
        config: GemmConfig | None = None,
        queue: cl.CommandQueue | None = None,
        device: cl.Device | None = None,
    ) -> "Gemm":
        """Without `out` it allocates one, which is then `self.out`."""
        values = {"a": a, "b": b, "c": c, "bias": bias, "out": out}
        engine = self._find_engine(values, _device(queue, device), "c")
        options = alpha, beta, activation, mixed_precision, config
        request, scalars = make_request(_views(values), *options)
        result, plan = plan_request(engine.profile, request)
        self._ready, self._scratch = Ready.of(engine, result, plan), Scratch()
        if out is None:
            values["out"] = new_array(find_queue(queue, values.values()), engine.context, result, a)
        self.out, self.config = values["out"], plan.config
        name = plan.config.name(plan.problem) if plan.config and plan.problem else "empty"
        self._hold(engine, values, scalars, f"gemm_{name}")
        self._scratch.provide(engine.context, plan.needs, self._buffers)
        events = self._written, [operand.events for operand in self._inputs]
        self._replay = Replay(self._ready.steps, self._buffers, scalars, self._scratch, *events)
        return self

    @property
    def scratch_bytes(self) -> int:
        """The device memory that it holds for packed operands and partial sums."""
        self._configured()
        return sum(size for _, size in self._ready.needs)

    def run(
        self, queue: cl.CommandQueue | None = None, wait_for: Sequence[cl.Event] | None = None
    ) -> cl.Event:
        """Enqueue it on the operands' current contents, after its own earlier runs."""
        with (self._engine or self._configured()).lock:
            given, line = self._queue
            event = self._replay.run(line) if queue is given and wait_for is None else None
            if event is None:
                engine, line, wait = self._begin(queue, wait_for)
                steps, buffers = self._ready.steps, self._buffers
                event = engine.enqueue(
                    line, steps, buffers, self._scalars, wait, self._written, (), self._scratch
                )
                self._replay.follow(line)
        flush_for(self.out, line)
        return event
