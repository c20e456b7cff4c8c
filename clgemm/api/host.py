"""Host operands: lent to a CPU device for a call that waits for its result, else copied."""

from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from clgemm.api.operands import Operand
from clgemm.core.dtypes import ELEMENTS
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.core.views import View, dense, require_allocatable, require_distinct_elements, span
from clgemm.runtime.engine import Engine
from clgemm.runtime.memory import allocate

# Intel's runtime copies lent memory unless it starts at a multiple of this. NumPy aligns to 16.
_LENT_ALIGNMENT = 128
_QUICKLY_COPIED = 2**15  # bytes


def as_numpy(name: str, value: Any) -> NDArray[Any]:
    """A NumPy array, or a view of anything on the CPU that has DLPack."""
    if isinstance(value, np.ndarray | np.generic) and not hasattr(value, "mask"):
        return np.asarray(value)
    reason = ""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            reason = f", which NumPy cannot read ({error})"
    raise ValidationError(
        f"{name} is of type {type(value).__name__}{reason}; "
        "use a NumPy array, a CPU tensor with DLPack, a pyopencl array or a clgemm.Matrix"
    )


def on_host(name: str, value: object) -> Operand:
    """The operand's `buffer` is one run of memory that holds every element."""
    array = as_numpy(name, value)
    view = View(array.shape, array.strides, 0, array.dtype)
    if (array.flags.forc and array.flags.aligned) or array.dtype not in ELEMENTS:
        return Operand(view, array, [], None)  # A planner refuses any other type by name.
    low, high = span(view)
    if high - low > 4 * array.nbytes or not array.flags.aligned:
        return on_host(name, array.copy("K"))
    lowest = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in array.strides)]
    size = array.itemsize
    run = as_strided(lowest.view(f"u{size}"), ((high - low) // size,), (size,))
    return Operand(view._replace(offset=-low), run, [], None)


def host_output(value: object) -> Operand:
    """The device writes a dense array, whatever the strides of the one that receives it."""
    array = as_numpy("out", value)
    if not array.flags.writeable or isinstance(value, np.generic):
        raise ValidationError(
            f"out is a {type(value).__name__} that cannot be written; "
            "use a writable NumPy array, a pyopencl array or a clgemm.Matrix"
        )
    require_distinct_elements(View(array.shape, array.strides, 0, array.dtype, None, "out"))
    return Operand(dense(array.shape, array.dtype), array, [], None)


def upload(engine: Engine, name: str, operand: Operand, lent: list[Any] | None) -> Operand:
    """The operand on the device. `lent` lists the arrays in use by a call that waits.

    Any other call takes a copy, as the caller may change the array at once. So does an array that
    overlaps a lent one, which OpenCL leaves undefined.
    """
    array, view, profile = operand.buffer, operand.view, engine.profile
    require_allocatable(name, array.size, array.itemsize, profile.max_allocation)
    if not array.size:
        return Operand(view, None, [], engine.context)
    lend = False
    if lent is not None and profile.quirks.lends_host_memory:
        run = _from_boundary(array, profile.max_allocation)
        if lend := not _meets(run, lent):
            array, view = run, view._replace(offset=view.offset + run.nbytes - array.nbytes)
            lent.append(run)
    buffer = allocate(engine.context, profile, array.nbytes, array, lend, read_only=True)
    return Operand(view, buffer, [], engine.context)


def _from_boundary(array: NDArray[Any], most_bytes: int) -> NDArray[Any]:
    """The array's memory, from the last aligned address before it: that is in the same page."""
    if array.nbytes <= _QUICKLY_COPIED:
        return array
    before = array.ctypes.data % _LENT_ALIGNMENT
    # A plan reads words and vectors as it would at offset 0, so only whole ones may be skipped.
    if before == 0 or before % 16 or before + array.nbytes > most_bytes:
        return array
    backwards = as_strided(array.ravel("K").view(np.uint8), (before + 1,), (-1,))
    return as_strided(backwards[before:], (before + array.nbytes,), (1,))


def _aligned_empty(view: View) -> NDArray[Any]:
    size = prod(view.shape) * view.dtype.itemsize
    if size <= _QUICKLY_COPIED:
        return np.empty(view.shape, view.dtype)
    # The room after it keeps it clear of the next array, as `_from_boundary` lends that.
    room = np.empty(size + 2 * _LENT_ALIGNMENT, np.uint8)
    return np.ndarray(view.shape, view.dtype, room, -room.ctypes.data % _LENT_ALIGNMENT)


def _meets(array: NDArray[Any], others: list[Any]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


class HostResult:
    """A dense buffer for a result, and the NumPy array that receives it."""

    def __init__(self, engine: Engine, view: View, out: Any, lent: list[Any]) -> None:
        flags, profile = out is not None and out.flags, engine.profile
        direct = flags and flags.c_contiguous and flags.aligned and not _meets(out, lent)
        self.out = out
        self.array: NDArray[Any] = out if direct else _aligned_empty(view)
        buffer, lend = None, profile.quirks.lends_host_memory
        if self.array.size:
            contents = self.array if lend else None
            buffer = allocate(engine.context, profile, self.array.nbytes, contents, lend)
        self.operand = Operand(view, buffer, [], engine.context)

    def fetch(self, queue: cl.CommandQueue, event: cl.Event) -> NDArray[Any]:
        try:
            if self.operand.buffer is None:
                event.wait()
            else:
                # Reading a lent buffer into its own memory is allowed, and copies nothing.
                cl.enqueue_copy(queue, self.array, self.operand.buffer, wait_for=[event])
        except cl.Error as error:
            raise DeviceError(f"the multiply failed on the device: {error}") from error
        if self.out is not None and self.out is not self.array:
            self.out[...] = self.array
        return self.array
