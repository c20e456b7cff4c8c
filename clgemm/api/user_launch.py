"""The user's own kernel as a step of a command buffer, checked as far as OpenCL lets it be."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clgemm.core.checks import range_faults
from clgemm.core.errors import ValidationError, refuse
from clgemm.runtime.engine import Engine
from clgemm.runtime.executor import Footprint
from clgemm.runtime.memory import place
from clgemm.runtime.private import set_null
from clgemm.runtime.recording import UserLaunch


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or not 1 <= len(value) <= 3:
        raise ValidationError(f"{name}={value!r:.80} is not supported; use one to three sizes")
    for size in value:
        refuse(range_faults(name, size, 1, 2**32 - 1))
    return tuple(map(int, value))


def _group(engine: Engine, kernel: cl.Kernel, grid: tuple[int, ...], value: Any) -> tuple[int, ...]:
    group, info = _sizes("local_size", value), cl.kernel_work_group_info
    if len(group) != len(grid) or any(size % part for size, part in zip(grid, group, strict=True)):
        raise ValidationError(f"local_size={group} must divide global_size={grid}")
    limit = kernel.get_work_group_info(info.WORK_GROUP_SIZE, engine.device)
    sides = engine.profile.max_group_sides
    if prod(group) > limit or any(size > most for size, most in zip(group, sides, strict=False)):
        raise ValidationError(
            f"local_size={group} is too large; {kernel.function_name} allows {limit} work-items, "
            f"and the device {sides}"
        )
    return group


def _copy_of(kernel: cl.Kernel) -> Any:
    """Arguments belong to a kernel object, so each launch needs its own."""
    try:
        return cl.Kernel(kernel.program, kernel.function_name)
    except cl.Error:
        # Intel's runtime disowns a program that only its kernels refer to. This needs OpenCL 2.1.
        return kernel.clone()


def _memory(engine: Engine, name: str, value: Any, footprint: Footprint) -> Any:
    """Enter an array, a buffer or an image. The kernel may read or write any of it."""
    if getattr(value, "context", engine.context) != engine.context:
        raise ValidationError(f"{name} is in another context than the queue; use one context")
    if isinstance(value, Array):
        if value.offset:
            raise ValidationError(
                f"{name} starts {value.offset} bytes into its buffer, which a kernel would not "
                "see; pass the whole array, and the offset as an argument"
            )
        footprint.written.append(value.events)
        value = value.base_data
    if value is not None:
        allocation, origin, borrowed = place(value)
        footprint.uses.append((allocation, origin, origin + value.size, True))
        if borrowed:
            footprint.held.append(value)
    return value


def user_launch(
    engine: Engine, kernel: Any, global_size: Any, local_size: Any, arguments: Sequence[Any]
) -> UserLaunch:
    if not isinstance(kernel, cl.Kernel) or kernel.context != engine.context:
        raise ValidationError(
            f"kernel={kernel!r:.80} is not supported; use a pyopencl.Kernel in the queue's context"
        )
    if len(arguments) != kernel.num_args:
        raise ValidationError(
            f"{kernel.function_name} takes {kernel.num_args} arguments, not {len(arguments)}"
        )
    grid = _sizes("global_size", global_size)
    group = None if local_size is None else _group(engine, kernel, grid, local_size)
    own, footprint, kept = _copy_of(kernel), Footprint([], [], [], []), []
    for index, value in enumerate(arguments):
        name = f"argument {index} of {kernel.function_name}"
        if isinstance(value, Array | cl.MemoryObjectHolder) or hasattr(value, "svm_ptr"):
            value = _memory(engine, name, value, footprint)
        elif not (value is None or isinstance(value, np.generic | cl.LocalMemory | cl.Sampler)):
            raise ValidationError(
                f"{name} is of type {type(value).__name__}; use a pyopencl array, a buffer, an "
                "image, a NumPy scalar such as np.int32(1), LocalMemory or None"
            )
        try:
            if value is None:
                set_null(own, index)
            else:
                own.set_arg(index, value)
        except cl.Error as error:
            raise ValidationError(f"{name} cannot be {value!r:.80}: {error}") from error
        kept.append(value)
    return UserLaunch((own, grid, group), kept, footprint)
