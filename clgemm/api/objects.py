"""What all kernel objects share: validate, configure, run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import pyopencl as cl

from clgemm.api.binding import Operands, bind, check_operands, make_plan, prepare
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.operands import (
    Operand,
    event_list,
    flush_for,
    new_array,
    on_device,
    require_on_device,
    view_of,
)
from clgemm.core.errors import Status, ValidationError, refuse
from clgemm.device.discovery import profile_of
from clgemm.device.profiles import ANY_DEVICE
from clgemm.runtime.engine import engine_for
from clgemm.runtime.executor import Call, execute
from clgemm.runtime.launch import PLAIN_SCALARS
from clgemm.runtime.ledger import LEDGER, is_pending
from clgemm.runtime.plans import Job, Planner
from clgemm.runtime.recording import Recording
from clgemm.stages.window import Window

Queue = cl.CommandQueue | CommandBuffer | None


class Request(NamedTuple):
    """A kernel object's arguments, with its options checked."""

    planner: Planner
    options: Any
    values: Mapping[str, Any]  # the operands that were given, by name
    scalars: bytes = PLAIN_SCALARS


def require_device(device: object) -> cl.Device:
    if not isinstance(device, cl.Device):
        raise ValidationError(f"device={device!r:.80} is not supported; use a pyopencl.Device")
    return device


def _locate(request: Request, operands: Operands, device: Any) -> tuple[Any, Any]:
    """The context of the device operands, and the device to plan for. Either may be None."""
    context = next((operand.context for operand in operands.values()), None)
    if device is None:
        queues = (getattr(request.values[name], "queue", None) for name in operands)
        devices = (queue.device for queue in queues if queue and queue.context == context)
        return context, next(devices, context and context.devices[0])
    if require_device(device) not in (context.devices if context else [device]):
        raise ValidationError(f"device={device} is not in the operands' context; use one that is")
    return context, device


def verdict(make_request: Callable[[], Request], device: object) -> Status:
    """All that `configure` checks, for the operands' device or for none."""
    try:
        request = make_request()
        views = {name: view_of(name, value) for name, value in request.values.items()}
        operands = {
            name: operand for name, value in request.values.items() if (operand := on_device(value))
        }
        context, device = _locate(request, operands, device)
        profile = ANY_DEVICE if device is None else profile_of(device)
        job = Job(request.planner, views, request.options)
        check_operands(*make_plan(profile, job, "out" in operands), operands, context)
    except ValidationError as error:
        return Status(str(error))
    return Status()


class KernelObject:
    """A recording of one call. It keeps its buffers alive. `label` is the caller's to set."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label or type(self).__name__
        self._call: Call | None = None

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"{self.label} owns device resources, so it cannot be copied; make another")

    def _configured(self) -> Call:
        if self._call is None:
            raise ValidationError(f"{self.label} is not configured; call configure() first")
        return self._call

    @property
    def device(self) -> cl.Device | None:
        """None until it is configured."""
        return self._call.engine.device if self._call else None

    @property
    def config_id(self) -> str:
        """Names what it runs: the kernel, types, sizes and blocks."""
        return self._configured().executable.plan.name

    def _configure(self, request: Request, device: object, queue: Any = None) -> None:
        """Allocates the output, on `queue` or an operand's, unless the request has one."""
        values = dict(request.values)
        if not all(map(on_device, values.values())):  # Any other fault is the more useful to hear.
            refuse(verdict(lambda: request, device).faults())
        operands = {name: require_on_device(name, value) for name, value in values.items()}
        context, device = _locate(request, operands, device)
        if context is None:
            raise ValidationError("every operand is None; use pyopencl arrays")
        engine = engine_for(context, device)
        prepared = prepare(engine, request.planner, request.options, operands)
        if "out" not in values:
            view, home = prepared.executable.plan.result, queue_of(queue, values.values())
            like = next(iter(values.values()))
            values["out"] = out = new_array(
                engine, home if home.context == context else None, view, like
            )
            operands["out"] = Operand(view, out.base_data, out.events, context)
        call, recording = bind(engine, prepared, operands, request.scalars), Recording(engine)
        recording.add(call)
        self._values, self._operands, self._queue = values, operands, queue
        self._checked_queue: Any = None
        self._call, self._recording = call, recording

    def _queue_for(self, given: Queue) -> cl.CommandQueue:
        engine = self._configured().engine
        queue = queue_of(self._queue if given is None else given, self._values.values())
        if queue is not self._checked_queue:
            if queue.context != engine.context or queue.device != engine.device:
                raise ValidationError(
                    f"queue is for another context or device than {self.label}; "
                    f"use one on {engine.profile.name} in the operands' context"
                )
            self._checked_queue = queue
        return queue

    def _run_whole(self, given: Queue, wait_for: Any) -> Any:
        call = self._call or self._configured()
        queue = given if given is self._checked_queue is not None else self._queue_for(given)
        wait = [] if wait_for is None else event_list(wait_for, call.engine.context)
        if isinstance(given, CommandBuffer):
            return given.record(call, wait)
        event = self._recording.run(queue, wait)
        flush_for(self._values["out"], queue)
        return event


class WindowedKernel(KernelObject):
    """One kernel, which can run on any part of its window. Its options have a `window` field."""

    def _configure(self, request: Request, device: object, queue: Any = None) -> None:
        super()._configure(request, device, queue)
        self._parts: list[tuple[Window, cl.Event]] = []

    @property
    def window(self) -> Window:
        """The largest window it can run on."""
        window: Window = self._configured().executable.plan.window
        return window

    def run(
        self,
        queue: Queue = None,
        window: Window | None = None,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> Any:
        """Enqueue it on the whole window, or on a part, and return the event.

        Disjoint parts may run side by side. On a CommandBuffer it is recorded, and has no event.
        """
        if window is None:
            return self._run_whole(queue, wait_for)
        whole, target = self._configured(), self._queue_for(queue)
        refuse(self.window.faults(window))
        engine, job = whole.engine, whole.executable.job
        wait = event_list(wait_for, engine.context)
        prepared = prepare(engine, job.planner, job.options._replace(window=window), self._operands)
        call = bind(engine, prepared, self._operands, whole.scalars)
        if isinstance(queue, CommandBuffer):
            return queue.record(call, wait)
        with LEDGER.lock:
            self._parts = [part for part in self._parts if is_pending(part[1])]
            beside = [event for other, event in self._parts if not other.meets(window)]
            event = execute(call, target, wait, beside)
            self._parts.append((window, event))
        flush_for(self._values["out"], target)
        return event
