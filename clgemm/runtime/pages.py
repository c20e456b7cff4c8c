"""Huge pages for weights on a CPU device."""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.device.discovery import profile_of

_HUGE_PAGE = 2**21


def prefer_huge_pages(queue: cl.CommandQueue, buffer: Any) -> None:
    """Call it before a new buffer is first written, whose contents it may discard.

    With small pages, one row by weights that overflow the cache ran up to 1.7 times slower on
    PoCL. NumPy gives its own arrays the same advice.
    """
    if sys.platform != "linux" or not profile_of(queue.device).is_cpu:
        return
    if buffer is None or buffer.size < 2 * _HUGE_PAGE:
        return
    # A CPU driver maps the buffer's own memory. A new queue waits for none of the caller's work.
    aside = cl.CommandQueue(queue.context, queue.device)
    flags = cl.map_flags.WRITE_INVALIDATE_REGION
    mapped: Any = cl.enqueue_map_buffer(aside, buffer, flags, 0, (buffer.size,), np.dtype("u1"))[0]
    skip = -mapped.ctypes.data % mmap.PAGESIZE
    start, length = mapped.ctypes.data + skip, (buffer.size - skip) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    mapped.base.release(aside).wait()
