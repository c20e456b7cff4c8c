"""The one way from a plan to a queue: `commands_of` sets the arguments, and `submit` enqueues."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.runtime.engine import Bound, Engine, Executable
from clgemm.runtime.images import make_image
from clgemm.runtime.launch import PLAIN_SCALARS, SCALARS
from clgemm.runtime.ledger import COMPLETE, LEDGER, Run, Use, is_pending, order_of
from clgemm.runtime.memory import is_virtual
from clgemm.runtime.plans import Plan
from clgemm.runtime.private import set_bytes, set_null
from clgemm.runtime.structs import Packed

# A kernel that has its arguments, with its global and local size; or a Copy, with no sizes.
Command = tuple[Any, tuple[int, ...] | None, tuple[int, ...] | None]
Events = list[cl.Event]

# Told of each plan whenever it runs.
observers: list[Callable[[Plan], None]] = []

_pack_offset = struct.Struct("i").pack_into
_OWN_EVENTS = (cl.Event, cl.UserEvent)


class Footprint(NamedTuple):
    """What some commands touch."""

    uses: list[Use]
    read: list[Events]  # the `.events` of the inputs
    written: list[Events]  # and of the outputs
    held: list[Any]  # memory that has to be kept alive for them


class Call(NamedTuple):
    """A plan with its operands."""

    engine: Engine
    executable: Executable
    buffers: dict[str, Any]
    shifts: dict[str, int]  # the bytes by which operands lie past where they were planned
    scalars: bytes
    footprint: Footprint

    @property
    def launches(self) -> int:
        return sum(isinstance(step, Bound) for step in self.executable.steps)


def _shifted(packed: Packed, shifts: Mapping[str, int]) -> bytearray:
    data = bytearray(packed.data)
    for name, position, offset, unit in packed.origins:
        if name in shifts:
            _pack_offset(data, position, offset + shifts[name] // unit)
    return data


def commands_of(call: Call, buffers: dict[str, Any], own_kernels: bool) -> Iterator[Command]:
    """`buffers` has the call's and its scratch, and gains its images.

    Without `own_kernels` they are the programs' shared ones, so enqueue each before the next.
    """
    engine, executable, _, shifts, scalars, _ = call
    for step in executable.steps:
        if not isinstance(step, Bound):
            moved = shifts.get(step.slot, 0) // step.dtype.itemsize
            export = step._replace(offset=step.offset + moved)
            image, copy = make_image(engine.context, engine.profile, export, buffers[step.slot])
            # The next strip's image takes the name, but a recording needs this one kept alive.
            buffers[step.image] = buffers[f"{step.image} {id(image)}"] = image
            if copy:
                yield copy, None, None
            continue
        launch, program, structs, pointers, nulls, global_size, local_size = step
        kernel = program.new_kernel() if own_kernels else program.kernel
        for index, packed in structs:
            data = _shifted(packed, shifts) if shifts else packed.data
            if index == 0 and launch.scaled and scalars != PLAIN_SCALARS:
                data = data[: SCALARS.start] + scalars + data[SCALARS.stop :]
            set_bytes(kernel, index, data)
        for index, name in pointers:
            kernel.set_arg(index, buffers[name])
        for index in nulls:
            set_null(kernel, index)
        if launch.local_bytes and (own_kernels or launch.local_bytes != program.local_bytes):
            program.local_bytes = 0  # Unknown, should an exception come before the next lines.
            kernel.set_arg(len(launch.arguments) + 1, cl.LocalMemory(launch.local_bytes))
            program.local_bytes = 0 if own_kernels else launch.local_bytes
        yield kernel, global_size, local_size


def _queue_of(event: cl.Event) -> cl.CommandQueue | None:
    try:
        return event.command_queue
    except cl.LogicError:
        # Intel's runtime disowns a queue that its user has released. Releasing it flushed it.
        return None


def _outstanding(run: Run, events: Iterable[cl.Event]) -> Events:
    """The events to tell the queue of. Another queue starts only once it is flushed."""
    waiting: dict[cl.Event, None] = {}
    for event in events:
        if is_pending(event):
            if type(event) not in _OWN_EVENTS:
                # pyopencl blocks when the event of an unfinished copy from the host is dropped.
                LEDGER.hold(run, [event])
            other = _queue_of(event)
            if other is not None and other.int_ptr == run.order:
                continue
            if other is not None and other != run.queue:
                other.flush()
        waiting[event] = None
    return list(waiting)


def submit(
    engine: Engine,
    run: Run,
    commands: Iterable[Command],
    held: Sequence[Any],
    wait: Events,
    beside: Sequence[cl.Event] = (),
    trace: Events | None = None,
) -> cl.Event:
    """Enqueue the commands in a chain, and return the last one's event. The caller has the lock.

    The chain follows `wait` and every run that it conflicts with, but for the events `beside`.
    `trace` gains the event of each command.
    """
    queue, in_order, event = run.queue, run.order is not None, None
    enqueue, flush_every = cl.enqueue_nd_range_kernel, engine.profile.quirks.flush_every
    try:
        implied = LEDGER.latest_on(run.order)
        after: Any = []
        for earlier in wait + LEDGER.enter(run, held):
            if earlier is not implied and earlier.command_execution_status != COMPLETE:
                after.append(earlier)
        after = after and _outstanding(run, [event for event in after if event not in beside])
        for kernel, global_size, local_size in commands:
            if global_size:
                event = enqueue(queue, kernel, global_size, local_size, None, after or None)
            else:
                event = kernel(queue, after or None)
            after = None if in_order else (event,)
            if trace is not None:
                trace.append(event)
            if flush_every:
                engine.unflushed += 1
                if engine.unflushed >= flush_every:
                    engine.unflushed = 0
                    queue.flush()
        run.event = event or cl.enqueue_marker(queue, after or None)
        run.is_whole = not beside
    except cl.Error as error:
        raise DeviceError(f"{engine.profile.name} refused a launch: {error}") from error
    last: cl.Event = run.event
    return last


def execute(
    call: Call, queue: cl.CommandQueue, wait: Events, beside: Sequence[cl.Event] = ()
) -> cl.Event:
    """Run a call once. Its event replaces the result's, but for those that it runs `beside`."""
    engine, executable, buffers, _, _, (uses, read, written, held) = call
    plan, run = executable.plan, Run(queue, order_of(queue), uses)
    for observer in observers:
        observer(plan)
    # NVIDIA's driver remembers shared virtual memory after its argument is replaced and freed.
    own_kernels = bool(held) and any(map(is_virtual, held))
    with LEDGER.lock:
        for events in read + written:
            wait += events
        if plan.scratch:
            buffers = buffers | engine.pool.lend(run).provide(plan.scratch)
        event = submit(engine, run, commands_of(call, buffers, own_kernels), held, wait, beside)
        for events in written:
            events[:] = *beside, event  # Array.add_event would block on a long list.
    return event
