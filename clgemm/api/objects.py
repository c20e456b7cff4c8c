"""What all kernel objects share: validate, configure, run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pyopencl as cl

from clgemm.api.operands import (
    Operand,
    event_list,
    find_queue,
    flush_for,
    on_device,
    require_apart,
    require_context,
    require_on_device,
)
from clgemm.core.errors import Status, ValidationError, refuse
from clgemm.device.discovery import profile_of
from clgemm.device.profiles import ANY_DEVICE, Profile
from clgemm.runtime.engine import Bound, Engine, engine_for
from clgemm.runtime.images import Export
from clgemm.runtime.launch import OUT, PLAIN_SCALARS, SLOT_COUNT
from clgemm.runtime.scratch import is_pending
from clgemm.stages.window import Stage, Window

# The inputs by name, in slot order from A, and then "out".
Values = Mapping[str, Any]
# The latest run's `queue` argument and the queue that it stood for, before any run.
_NO_QUEUE: tuple[object, Any] = (object(), None)


def require_device(device: object) -> cl.Device:
    if not isinstance(device, cl.Device):
        raise ValidationError(f"device={device!r:.80} is not supported; use a pyopencl.Device")
    return device


def _locate(values: Values, device: object, addend: str) -> tuple[cl.Context, cl.Device] | None:
    """Where the device operands live, if there are any, once they are known to fit together."""
    operands = {name: operand for name, value in values.items() if (operand := on_device(value))}
    context = next((operand.context for operand in operands.values()), None)
    if context is None:
        return None
    for name, operand in operands.items():
        require_context(name, operand, context)
    if out := operands.pop("out", None):
        require_apart(out, operands.items(), addend)
    if device is None:
        queues = (getattr(value, "queue", None) for value in values.values())
        return context, next((queue.device for queue in queues if queue), context.devices[0])
    if require_device(device) not in context.devices:
        raise ValidationError(f"device={device} is not in the operands' context; use one that is")
    return context, require_device(device)


def verdict(values: Values, device: object, addend: str, check: Callable[[Profile], Any]) -> Status:
    """Runs `check` for the operands' device, or for none."""
    try:
        if place := _locate(values, device, addend):
            device = place[1]
        check(ANY_DEVICE if device is None else profile_of(require_device(device)))
    except ValidationError as error:
        return Status(str(error))
    return Status()


class KernelObject:
    """Keeps its buffers alive. `label` is the caller's to set."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label or type(self).__name__
        self._engine: Engine | None = None
        self._config_id, self._queue = "", _NO_QUEUE

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"{self.label} owns device resources, so it cannot be copied; make another")

    def _configured(self) -> Engine:
        if self._engine is None:
            raise ValidationError(f"{self.label} is not configured; call configure() first")
        return self._engine

    @property
    def device(self) -> cl.Device | None:
        """None until it is configured."""
        return self._engine.device if self._engine else None

    @property
    def config_id(self) -> str:
        """Names what it runs: the kernel, types, sizes and blocks."""
        self._configured()
        return self._config_id

    @staticmethod
    def _find_engine(values: Values, device: object, addend: str) -> Engine:
        for name, value in values.items():
            if value is not None:
                require_on_device(name, value)
        place = _locate(values, device, addend)
        if place is None:
            raise ValidationError("every operand is None; use pyopencl arrays")
        return engine_for(*place)

    def _hold(self, engine: Engine, values: Values, scalars: bytes, config_id: str) -> None:
        self._engine, self._scalars, self._config_id = engine, scalars, config_id
        self._values, self._queue = list(values.values()), _NO_QUEUE
        self._buffers: list[Any] = [None] * SLOT_COUNT
        self._inputs: list[Operand] = []
        for slot, (name, value) in enumerate(values.items()):
            operand = on_device(value)
            if operand and name == "out":
                self._buffers[OUT], self._written = operand.buffer, operand.events
            elif operand:
                self._buffers[slot] = operand.buffer
                self._inputs.append(operand)

    def _begin(self, queue: Any, wait_for: Any) -> tuple[Engine, Any, list[cl.Event]]:
        """The engine, the queue, and all that a run must wait for before it reads."""
        engine, (given, line) = self._engine or self._configured(), self._queue
        if queue is not given:
            line = find_queue(queue, self._values)
            if line.context != engine.context or line.device != engine.device:
                raise ValidationError(
                    f"queue is for another context or device than {self.label}; "
                    f"use one on {engine.profile.name} in the operands' context"
                )
            self._queue = queue, line
        wait = [] if wait_for is None else event_list(wait_for, engine.context)
        for operand in self._inputs:
            wait += operand.events
        return engine, line, wait


class WindowedKernel(KernelObject):
    """One kernel, which can run on any part of its window."""

    def _hold_stage(
        self,
        engine: Engine,
        values: Values,
        stage: Stage | None,
        config_id: str,
        scalars: bytes = PLAIN_SCALARS,
        before: Sequence[Export] = (),
    ) -> None:
        """`stage` is None where there is nothing to write."""
        steps = engine.bind([*before, *stage.launches(engine.profile)] if stage else [])
        self._stage, self._before = stage, before
        self._steps: list[Bound | Export] = steps
        self._parts: list[tuple[Window, cl.Event]] = []
        self._hold(engine, values, scalars, config_id)

    @property
    def window(self) -> Window:
        """The largest window it can run on."""
        self._configured()
        return self._stage.window if self._stage else Window(range(0), range(0), range(0))

    def run(
        self,
        queue: cl.CommandQueue | None = None,
        window: Window | None = None,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        """Enqueue it on the whole window, or on a part. Disjoint parts may run side by side."""
        engine, line, wait = self._begin(queue, wait_for)
        steps, beside = self._steps, []
        if window is not None:
            refuse(self.window.faults(window))
            launches = self._stage.launches(engine.profile, window) if self._stage else []
            steps = engine.bind([*self._before, *launches] if launches else [])
        with engine.lock:
            if window is not None:
                self._parts = [part for part in self._parts if is_pending(part[1])]
                beside = [event for other, event in self._parts if not other.meets(window)]
            wait = [event for event in wait + self._written if event not in beside]
            event = engine.enqueue(line, steps, self._buffers[:], self._scalars, wait, [])
            self._written[:] = [*beside, event]
            self._parts = [*self._parts, (window, event)] if window else []
        flush_for(self._values[-1], line)
        return event
