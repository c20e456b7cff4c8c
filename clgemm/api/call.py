"""What every one-call function does around its plan: operands in, launches, result out."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from clgemm.api.host import HostResult, on_host, upload
from clgemm.api.operands import (
    Operand,
    event_list,
    find_queue,
    flush_for,
    new_array,
    on_device,
    require_apart,
    require_context,
)
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, dense, require_allocatable, require_distinct_elements
from clgemm.plan import Plan
from clgemm.runtime.engine import Bound, Engine, engine_of
from clgemm.runtime.images import Export
from clgemm.runtime.launch import OUT, SLOT_COUNT
from clgemm.runtime.scratch import Needs


class Ready(NamedTuple):
    """A plan with its programs built."""

    result: View
    steps: list[Bound | Export]
    needs: Needs

    @classmethod
    def of(cls, engine: Engine, result: View, plan: Plan) -> "Ready":
        if result.capacity is None:
            size, limit = result.dtype.itemsize, engine.profile.max_allocation
            require_allocatable("the result", prod(result.shape), size, limit)
        return cls(result, engine.bind(plan.steps), plan.needs)


class Call:
    """`names` and `values` are the inputs in slot order, from A. An input may be None.

    The result goes to `out`, or else lives where the first input does.
    """

    __slots__ = ("context", "engine", "inputs", "like", "names", "out", "queue", "target", "views")

    def __init__(self, names: Sequence[str], values: Sequence[Any], out: Any, queue: Any) -> None:
        self.queue = queue = find_queue(queue, (*values, out))
        self.engine = engine = engine_of(queue)
        self.context = context = engine.context
        self.names, self.like, self.out = names, values[0], out
        self.inputs: list[Operand | None] = []
        self.views: list[Any] = []
        for name, value in zip(names, values, strict=True):
            operand = None if value is None else on_device(value) or on_host(name, value)
            if operand:
                require_context(name, operand, context)
            self.inputs.append(operand)
            self.views.append(operand and operand.view)
        self.target = target = None if out is None else on_device(out)
        if target and not target.view.packing:
            require_context("out", target, context)
            self.views.append(target.view)
        elif isinstance(out, np.ndarray) and out.flags.writeable:
            require_distinct_elements("out", View(out.shape, out.strides, 0, out.dtype))
            self.views.append(dense(out.shape, out.dtype))
        elif out is None:
            self.views.append(None)
        else:
            raise ValidationError(
                f"out is a {type(out).__name__} that cannot be written; "
                "use a writable NumPy array, a pyopencl array or a clgemm.Matrix"
            )

    def require_apart(self, addend: str = "c") -> None:
        """`addend` names the input that `out` may be."""
        if self.target:
            require_apart(self.target, zip(self.names, self.inputs, strict=True), addend)

    def run(self, ready: Ready, scalars: bytes, wait_for: Any, addend: str = "c") -> Any:
        queue, context, engine, target = self.queue, self.context, self.engine, self.target
        wait = event_list(wait_for, context)
        first = self.inputs[0]
        to_host = not target and (self.out is not None or not (first and first.context))
        for name, operand in zip(self.names, self.inputs, strict=True):
            if operand and not operand.context:
                size, limit = operand.buffer.itemsize, engine.profile.max_allocation
                require_allocatable(name, operand.buffer.size, size, limit)
        lent: list[Any] | None = [] if to_host else None
        self.require_apart(addend)
        buffers: list[Any] = [None] * SLOT_COUNT
        for slot, operand in enumerate(self.inputs):
            if operand and operand.context:
                buffers[slot] = operand.buffer
                wait += operand.events
            elif operand:
                buffers[slot] = upload(context, engine.profile, operand.buffer, lent)
        if lent is not None:
            host = HostResult(context, engine.profile, ready.result, self.out, lent)
            buffers[OUT] = host.buffer
            event = engine.enqueue(queue, ready.steps, buffers, scalars, wait, [], ready.needs)
            return host.wait(queue, event)
        if target:
            result, buffers[OUT], events = self.out, target.buffer, target.events
        else:
            result = new_array(queue, context, ready.result, self.like)
            buffers[OUT], events = result.base_data, result.events
        engine.enqueue(queue, ready.steps, buffers, scalars, wait, events, ready.needs)
        flush_for(result, queue)
        return result
