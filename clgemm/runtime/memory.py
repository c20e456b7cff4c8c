"""Allocating device memory, and finding where a buffer lies."""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.device.profiles import Profile

_FLAGS = cl.mem_flags
_HUGE_PAGE = 2**21


def allocate(
    context: cl.Context,
    profile: Profile,
    size: int,
    contents: Any = None,
    lend: bool = False,
    read_only: bool = False,
) -> cl.Buffer:
    """A buffer that starts as a copy of `contents`, or with `lend` is their own memory."""
    flags: int = _FLAGS.READ_ONLY if read_only else _FLAGS.READ_WRITE
    if lend:
        flags |= _FLAGS.USE_HOST_PTR
    elif profile.unified_memory:
        # Arm's guide asks for this. It also makes PoCL allocate now, and not abort at first use.
        flags |= _FLAGS.ALLOC_HOST_PTR
    if contents is not None and not lend:
        flags |= _FLAGS.COPY_HOST_PTR
    try:
        buffer = cl.Buffer(context, flags, size, contents)
        if size >= 2 * _HUGE_PAGE and contents is None and profile.is_cpu:
            _prefer_huge_pages(context, buffer)
    except cl.Error as error:
        raise DeviceError(f"the device cannot allocate {size} bytes: {error}") from error
    return buffer


def _prefer_huge_pages(context: cl.Context, buffer: cl.Buffer) -> None:
    """NumPy gives its own arrays the same advice.

    With small pages, one row by weights that overflow the cache ran up to 1.7 times slower on PoCL,
    and a new result spends most of its time in page faults.
    """
    if sys.platform != "linux":
        return
    # A CPU driver maps the buffer's own memory. A new queue waits for none of the caller's work.
    aside = cl.CommandQueue(context)
    flags = cl.map_flags.WRITE_INVALIDATE_REGION
    mapped: Any = cl.enqueue_map_buffer(aside, buffer, flags, 0, (buffer.size,), np.dtype("u1"))[0]
    skip = -mapped.ctypes.data % mmap.PAGESIZE
    start, length = mapped.ctypes.data + skip, (buffer.size - skip) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    mapped.base.release(aside).wait()


def is_virtual(buffer: Any) -> bool:
    """Whether it is shared virtual memory."""
    return not isinstance(buffer, cl.MemoryObjectHolder)


def place(buffer: Any) -> tuple[int, int, bool]:
    """The allocation that a buffer lies in, where, and whether its memory is borrowed.

    All virtual memory is allocation 0. OpenCL keeps its own buffers alive while a command uses
    them, but Python can free or reuse borrowed memory: pooled, virtual or the host's.
    """
    kind = type(buffer)
    if kind is cl.Buffer or kind is cl.Image:
        borrowed = buffer.hostbuf is not None
    elif is_virtual(buffer):
        return 0, buffer.svm_ptr, True
    else:
        borrowed = True
    parent = buffer.associated_memobject
    if parent is None:
        return buffer.int_ptr, 0, borrowed
    return parent.int_ptr, buffer.offset, borrowed
