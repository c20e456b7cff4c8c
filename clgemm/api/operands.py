"""Turning whatever the caller holds into a view, a buffer and its pending events."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array

from clgemm.core.descriptors import Described, MatrixDescriptor, VectorDescriptor
from clgemm.core.dtypes import DType, as_dtype
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.core.views import View, dense, overlap
from clgemm.device.discovery import default_queue
from clgemm.runtime.scratch import allocate

_BUFFER: Any = cl.MemoryObjectHolder


class Operand(NamedTuple):
    view: View
    buffer: Any  # None if it is empty
    events: list[cl.Event]  # the caller's own list, so that a write can be added to it
    context: cl.Context | None  # None on the host, where `buffer` is a NumPy array of its bytes


class Stored:
    """An object of ours that is an operand already."""

    operand: Operand
    queue: cl.CommandQueue


def on_device(value: object) -> Operand | None:
    if isinstance(value, Array):
        data: Any = value.base_data
        size = 0 if data is None else data.size
        # pyopencl keeps NumPy's integers as they are given, and those would wrap.
        shape, strides = tuple(map(int, value.shape)), tuple(map(int, value.strides))
        view = View(shape, strides, int(value.offset), value.dtype, size)
        return Operand(view, data, value.events, value.context)
    if isinstance(value, Operand):
        return value
    if isinstance(value, Stored):
        return value.operand
    if isinstance(value, Described):
        return Operand(value.view, value.buffer, value.events, value.buffer.context)
    return None


def require_on_device(name: str, value: object) -> Operand:
    operand = on_device(value)
    if operand is None:
        raise ValidationError(
            f"{name} is of type {type(value).__name__}; use a pyopencl array or a clgemm.Matrix"
        )
    return operand


def view_of(name: str, value: Any) -> View:
    """The view of a device operand, a descriptor, or anything with a shape and a dtype."""
    if operand := on_device(value):
        return operand.view
    if isinstance(value, MatrixDescriptor | VectorDescriptor):
        return View(value.shape, value.strides, 0, value.dtype)
    try:
        shape = tuple(size.__index__() for size in value.shape)
        if min(shape, default=0) >= 0:
            return dense(shape, as_dtype(value.dtype))
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValidationError(f"{name}={value!r:.80} is not supported; it needs a shape and a dtype")


@lru_cache(maxsize=8)
def _queue_in(context: cl.Context) -> cl.CommandQueue:
    return cl.CommandQueue(context, context.devices[0])


def find_queue(queue: object, values: Iterable[object]) -> cl.CommandQueue:
    """The caller's queue, else an operand's, else one in an operand's context, else the default."""
    if isinstance(queue, cl.CommandQueue):
        return queue
    if queue is not None:
        raise ValidationError(f"queue={queue!r:.80} is not supported; use a pyopencl.CommandQueue")
    for value in values:
        if isinstance(value, (Array, Stored)) and value.queue is not None:
            return value.queue
    for value in values:
        if (operand := on_device(value)) and operand.context:
            return _queue_in(operand.context)
    return default_queue()


def require_context(name: str, operand: Operand, context: cl.Context) -> None:
    if operand.context is not None and operand.context != context:
        raise ValidationError(f"{name} is in another context than the queue; use one context")


def event_list(wait_for: Any, context: cl.Context) -> list[cl.Event]:
    if wait_for is None:
        return []
    events = list(wait_for) if isinstance(wait_for, Iterable) else None
    if events is None or not all(
        isinstance(event, cl.Event) and event.get_info(cl.event_info.CONTEXT) == context
        for event in events
    ):
        raise ValidationError(
            f"wait_for={wait_for!r:.80} is not supported; use a list of events in the same context"
        )
    return events


def place(buffer: Any) -> tuple[int, int]:
    """The allocation that a buffer lies in, and where."""
    if not isinstance(buffer, _BUFFER):
        return 0, buffer.svm_ptr
    parent = buffer.associated_memobject
    return (buffer.int_ptr, 0) if parent is None else (parent.int_ptr, buffer.offset)


def require_apart(out: Operand, inputs: Iterable[tuple[str, Operand | None]], same: str) -> None:
    """Refuse an output that shares a byte with an input, unless it is the input named `same`."""
    if out.buffer is None or out.context is None:
        return
    root, origin = place(out.buffer)
    for name, other in inputs:
        if other and other.context and other.buffer is not None and not other.view.packing:
            other_root, other_origin = place(other.buffer)
            if root == other_root and overlap(
                out.view, origin, other.view, other_origin, name == same
            ):
                raise ValidationError(
                    f"out overlaps {name}, which would be overwritten while it is read; "
                    "use a separate array"
                )


def flush_for(out: object, queue: cl.CommandQueue) -> None:
    """Start work that `out`'s own queue would wait for: on some drivers, for ever."""
    if getattr(out, "queue", queue) is not queue:
        queue.flush()


def new_array(
    queue: cl.CommandQueue, context: cl.Context, view: View, like: object = None
) -> Array:
    """A dense array, from `like`'s allocator if it has one."""
    dtype: DType = view.dtype
    size = prod(view.shape)
    allocator, data = getattr(like, "allocator", None), None
    if size and allocator is None:
        data = allocate(context, size * dtype.itemsize)
    elif size and allocator:
        try:
            data = allocator(size * dtype.itemsize)
        except cl.Error as error:
            raise DeviceError(f"the allocator refused {view.shape}: {error}") from error
    # The public constructor repeats checks that the plan has made, for 15 us a call.
    return Array(
        None,
        view.shape,
        dtype,
        allocator=allocator,
        data=data,
        strides=view.strides,
        _fast=True,
        _size=size,
        _context=context,
        _queue=queue,
    )
