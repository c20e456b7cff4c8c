"""The only uses of pyopencl's private names."""

from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clgemm.core.views import View

_Kernel: Any = cl.Kernel

# Kernel.set_arg tries every other type before bytes, which takes 6 us.
set_bytes = _Kernel._set_arg_buf
set_null = _Kernel._set_arg_null


def array_over(
    data: Any, view: View, size: int, context: cl.Context, queue: Any, allocator: Any
) -> Array:
    """The public constructor repeats checks that the plan has made, for 15 us."""
    return Array(
        None,
        view.shape,
        view.dtype,
        allocator=allocator,
        data=data,
        strides=view.strides,
        _fast=True,
        _size=size,
        _context=context,
        _queue=queue,
    )


class SelfContainedProgram(cl.Program):
    """Built without the -I that pyopencl adds, which Arm's driver rejects if it has a space."""

    @classmethod
    def _process_build_options(cls, *arguments: Any, **options: Any) -> tuple[bytes, list[str]]:
        text, _ = super()._process_build_options(*arguments, **options)
        include = " ".join(cl._DEFAULT_INCLUDE_OPTIONS).encode()
        return text.replace(include, b""), []
