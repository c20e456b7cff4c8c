"""`Gemm`: the whole operation, planned once and run many times."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.gemm import gemm_options
from clgemm.api.objects import KernelObject, Queue, Request, verdict
from clgemm.core.config import GemmConfig
from clgemm.core.errors import Status, ValidationError
from clgemm.plan.matmul import plan_gemm


def _request(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1.0,
    beta: Any = None,
    bias: Any = None,
    activation: Any = None,
    gate: Any = None,
    b_index: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    mixed_precision: Any = True,
    config: Any = None,
) -> Request:
    options, scalars = gemm_options(
        c is not None, alpha, beta, activation, out_dtype, mixed_precision, config
    )
    values = {"a": a, "b": b, "c": c, "bias": bias, "gate": gate, "b_index": b_index, "out": out}
    given = {name: value for name, value in values.items() if value is not None}
    return Request(plan_gemm, options, given, scalars)


def _device(queue: Queue, device: object) -> object:
    return device if queue is None else queue_of(queue, ()).device


class Gemm(KernelObject):
    """Takes `gemm`'s arguments, on the device. It chooses the kernels and owns the scratch."""

    @staticmethod
    def validate(
        a: Any,
        b: Any,
        c: Any = None,
        *,
        queue: Queue = None,
        device: cl.Device | None = None,
        **options: Any,
    ) -> Status:
        """`options` are `gemm`'s keywords, but for `wait_for`."""
        try:
            return verdict(lambda: _request(a, b, c, **options), _device(queue, device))
        except ValidationError as error:
            return Status(str(error))

    def configure(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        queue: Queue = None,
        device: cl.Device | None = None,
        **options: Any,
    ) -> "Gemm":
        """Without `out` it allocates one, which is then `self.out`."""
        home = queue.queue if isinstance(queue, CommandBuffer) else queue
        self._configure(_request(a, b, c, **options), _device(queue, device), home)
        return self

    @property
    def out(self) -> Any:
        self._configured()
        return self._values["out"]

    @property
    def config(self) -> GemmConfig | None:
        """The one that runs; None if there is nothing to multiply."""
        choices = self._configured().executable.plan.choices
        return choices[-1][1] if choices else None

    @property
    def config_id(self) -> str:
        choices = self._configured().executable.plan.choices
        return "gemm_" + ("".join(config.name(problem) for problem, config in choices) or "empty")

    @property
    def scratch_bytes(self) -> int:
        """The device memory that it holds for packed operands and partial sums."""
        self._configured()
        return self._recording.scratch.nbytes

    def run(self, queue: Queue = None, wait_for: Sequence[cl.Event] | None = None) -> Any:
        """Enqueue it on the operands' current contents, after its own earlier runs.

        It returns the event. On a CommandBuffer it is recorded, and has none.
        """
        return self._run_whole(queue, wait_for)
