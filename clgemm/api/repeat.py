"""The short way through a call on device operands: all that an earlier call checked is skipped."""

from collections.abc import Callable, Hashable
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clgemm.api.call import Ready
from clgemm.api.operands import flush_for, new_array, on_device, place
from clgemm.runtime.engine import engine_of
from clgemm.runtime.launch import OUT, SLOT_COUNT


def repeat(
    queue: cl.CommandQueue,
    values: tuple[Any, ...],
    options: Hashable,
    check: Callable[[], tuple[Ready, bytes]],
) -> Any:
    """Run on `values`, which are in slot order up to OUT. None if one is on the host or empty.

    `check` gives the plan and its scalars, or refuses. It may depend only on `options` and on where
    the operands' elements lie, so it is asked once for each such call.
    """
    key: list[Any] = [options]
    buffers: list[Any] = [None] * SLOT_COUNT
    wait: list[cl.Event] = []
    root = None
    for slot in range(OUT, -1, -1):
        value = values[slot]
        if value is None:
            continue
        if type(value) is Array and (buffer := value.base_data) is not None:
            layout = value.shape, value.strides, value.offset, value.dtype, buffer.size
            key += slot, layout, value.context
        elif (value := on_device(value)) and (buffer := value.buffer) is not None:
            key += slot, value.view, value.context
        else:
            return None
        buffers[slot] = buffer
        if slot == OUT:
            (root, origin), written = place(buffer), value.events
            continue
        wait += value.events
        if root is not None and (other := place(buffer))[0] == root:
            key.append((other[1] - origin,))
    engine, known = engine_of(queue), tuple(key)
    (view, steps, needs), scalars = engine.plans.get(known) or engine.remember(known, check)
    result = values[OUT]
    if result is None:
        result = new_array(queue, engine.context, view, values[0])
        buffers[OUT], written = result.base_data, result.events
    engine.enqueue(queue, steps, buffers, scalars, wait, written, needs)
    flush_for(result, queue)
    return result
