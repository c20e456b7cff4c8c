"""NumPy operands: lent to the device where it shares memory, else copied."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clgemm.api.operands import Operand
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.core.views import View, span
from clgemm.device.profiles import Profile
from clgemm.runtime.scratch import allocate

_FLAGS = cl.mem_flags


def on_host(name: str, value: object) -> Operand:
    """The operand's `buffer` is one run of memory that holds every element."""
    if not isinstance(value, np.ndarray | np.generic) or hasattr(value, "mask"):
        raise ValidationError(
            f"{name} is of type {type(value).__name__}; "
            "use a NumPy array, a pyopencl array or a clgemm.Matrix"
        )
    array: NDArray[Any] = np.asarray(value)
    if not array.flags.aligned:
        array = array.copy()
    view = View(array.shape, array.strides, 0, array.dtype)
    if array.flags.forc:
        return Operand(view, array, [], None)
    low, high = span(view)
    if high - low > 4 * array.nbytes or any(step % array.itemsize for step in array.strides):
        return on_host(name, array.copy("K"))
    lowest = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in array.strides)]
    size = array.itemsize
    run = np.lib.stride_tricks.as_strided(lowest.view(f"u{size}"), ((high - low) // size,), (size,))
    return Operand(view._replace(offset=-low), run, [], None)


def _can_lend(profile: Profile, array: NDArray[Any]) -> bool:
    """GPU kernels take a buffer to start on 16 bytes, as NumPy's allocations do."""
    return profile.unified_memory and (profile.is_cpu or array.ctypes.data % 16 == 0)


def upload(
    context: cl.Context, profile: Profile, array: NDArray[Any], lent: list[Any] | None
) -> Any:
    """A buffer of the array. `lent` lists those in use by a call that waits for its result.

    Any other call takes a copy, as the caller may change the array at once. So does an array that
    overlaps a lent one, which OpenCL leaves undefined.
    """
    if not array.size:
        return None
    if (
        lent is None
        or not _can_lend(profile, array)
        or any(np.may_share_memory(array, other) for other in lent)
    ):
        return allocate(context, array.nbytes, _FLAGS.READ_ONLY | _FLAGS.COPY_HOST_PTR, array)
    lent.append(array)
    return allocate(context, array.nbytes, _FLAGS.READ_ONLY | _FLAGS.USE_HOST_PTR, array)


class HostResult:
    """A dense buffer for a result, and the NumPy array that receives it."""

    def __init__(
        self, context: cl.Context, profile: Profile, view: View, out: Any, lent: list[Any]
    ) -> None:
        direct = (
            out is not None
            and out.flags.c_contiguous
            and out.flags.aligned
            and not any(np.may_share_memory(out, other) for other in lent)
        )
        self.out = out
        self.array: NDArray[Any] = out if direct else np.empty(view.shape, view.dtype)
        self.buffer = None
        if self.array.size and _can_lend(profile, self.array):
            flags = _FLAGS.READ_WRITE | _FLAGS.USE_HOST_PTR
            self.buffer = allocate(context, self.array.nbytes, flags, self.array)
        elif self.array.size:
            self.buffer = allocate(context, self.array.nbytes)

    def wait(self, queue: cl.CommandQueue, event: cl.Event) -> Any:
        try:
            if self.buffer is None:
                event.wait()
            else:
                # Reading a lent buffer into its own memory is allowed, and copies nothing.
                cl.enqueue_copy(queue, self.array, self.buffer, wait_for=[event])
        except cl.Error as error:
            raise DeviceError(f"the multiply failed on the device: {error}") from error
        if self.out is None:
            return self.array
        if self.out is not self.array:
            self.out[...] = self.array
        return self.out
