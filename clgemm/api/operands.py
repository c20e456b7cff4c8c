"""Turning whatever the caller holds on a device into a view, a buffer and its pending events."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array

from clgemm.core.descriptors import Described, MatrixDescriptor, VectorDescriptor
from clgemm.core.dtypes import as_dtype
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.core.views import View, dense
from clgemm.device.discovery import default_queue
from clgemm.runtime.engine import Engine
from clgemm.runtime.memory import allocate
from clgemm.runtime.private import array_over

# Builds a NamedTuple from all its fields in a third of the time, on paths that every call takes.
make = tuple.__new__


class Operand(NamedTuple):
    view: View
    buffer: Any  # None if it is empty
    events: list[cl.Event]  # the caller's own list, so that a write can be added to it
    context: cl.Context | None  # None on the host, where `buffer` is a NumPy array of its bytes
    parts: tuple[tuple[str, Any], ...] = ()  # more buffers, by what they add to its name


class Stored:
    """An object of ours that is an operand already, and never changes."""

    operand: Operand
    queue: cl.CommandQueue


def on_device(value: object) -> Operand | None:
    if isinstance(value, Array):
        view = make(View, (value.shape, value.strides, int(value.offset), value.dtype, None, ""))
        return make(Operand, (view, value.base_data, value.events, value.context, ()))
    if isinstance(value, Stored):
        return value.operand
    if isinstance(value, Operand):
        return value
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


def named(name: str, view: View) -> View:
    """A view to plan with. pyopencl keeps NumPy's integers as given, and those would wrap."""
    shape, strides = tuple(map(int, view.shape)), tuple(map(int, view.strides))
    return View(shape, strides, view.offset, view.dtype, view.packing, name)


def view_of(name: str, value: Any) -> View:
    """The view of a device operand, a descriptor, or anything with a shape and a dtype."""
    if operand := on_device(value):
        return named(name, operand.view)
    if isinstance(value, MatrixDescriptor | VectorDescriptor):
        return View(value.shape, value.strides, 0, value.dtype, None, name)
    try:
        shape = tuple(size.__index__() for size in value.shape)
        if min(shape, default=0) >= 0:
            return dense(shape, as_dtype(value.dtype), name)
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValidationError(f"{name}={value!r:.80} is not supported; it needs a shape and a dtype")


def find_queue(queue: object, values: Iterable[object]) -> cl.CommandQueue:
    """The caller's queue, else an operand's, else the default."""
    if isinstance(queue, cl.CommandQueue):
        return queue
    if queue is not None:
        raise ValidationError(f"queue={queue!r:.80} is not supported; use a pyopencl.CommandQueue")
    for value in values:
        if isinstance(value, (Array, Stored)) and value.queue is not None:
            return value.queue
    return default_queue()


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


def flush_for(out: object, queue: cl.CommandQueue) -> None:
    """Start work that `out`'s own queue would wait for: on some drivers, for ever."""
    if getattr(out, "queue", queue) is not queue:
        queue.flush()


def new_array(
    engine: Engine, queue: Any, view: View, like: object = None, contents: Any = None
) -> Array:
    """A dense array. Unless it starts with `contents`, it is from `like`'s allocator, if any."""
    size, allocator, data = prod(view.shape), getattr(like, "allocator", None), None
    if size and (allocator is None or contents is not None):
        data = allocate(engine.context, engine.profile, size * view.dtype.itemsize, contents)
    elif size and allocator is not None:
        try:
            data = allocator(size * view.dtype.itemsize)
        except cl.Error as error:
            raise DeviceError(f"the allocator refused {view.shape}: {error}") from error
    return array_over(data, view, size, engine.context, queue, allocator)
