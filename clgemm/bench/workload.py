"""Random operands of a shape, on the host and on a device, and their right product."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from clgemm.api.gemm import gemm
from clgemm.api.pack import pack, pack_gguf
from clgemm.bench.verify import Array, Reference
from clgemm.core import dtypes
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.device.discovery import profile_of
from clgemm.selection.heuristics.quantized_gpu import rounds_to_float16
from clgemm.selection.shapes import Shape
from clgemm.weights.formats import BLOCK, format_named, rounds_rows
from clgemm.weights.samples import random_blocks


def require_room(shape: Shape, device: cl.Device) -> None:
    """Refuse a shape that would exhaust the device's memory, or the host's while it is checked."""
    m, n, k, batch = shape.sizes
    counts = [batch * m * k, batch * k * n, batch * m * n]
    profile = profile_of(device)
    largest = max(counts) * max(dtypes.BY_NAME[shape.dtype].itemsize, 2)
    if largest > profile.max_allocation:
        raise ValidationError(
            f"{shape} needs a buffer of {largest} bytes; {profile.name} allows "
            f"{profile.max_allocation}"
        )
    # Each operand is held a few times over, and the result also as float64 with its bound.
    needed = 12 * sum(counts) + 32 * min(counts[2], 2**32 // k)
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > memory:
            raise ValidationError(
                f"{shape} needs about {needed} bytes to run and check; this machine has {memory}"
            )


def random_values(rng: "np.random.Generator", shape: tuple[int, ...], name: str) -> Array:
    dtype = dtypes.BY_NAME[name]
    if dtype in dtypes.BYTES:
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= 2
    return values.astype(dtype, copy=False)


def _stored_shape(batch: int, rows: int, columns: int, order: str) -> tuple[int, ...]:
    sides = {"row": (rows, columns), "column": (columns, rows), "strided": (rows, 2 * columns)}
    return (batch, *sides[order]) if batch > 1 else sides[order]


def _in_order(stored: Any, order: str) -> Any:
    """The matrices that an array of `_stored_shape` holds, on the host or the device."""
    if order == "column":
        return stored.transpose((0, 2, 1) if stored.ndim == 3 else (1, 0))
    return stored[..., ::2] if order == "strided" else stored


class Workload:
    def __init__(self, shape: Shape, queue: cl.CommandQueue) -> None:
        require_room(shape, queue.device)
        self.shape, self.queue = shape, queue
        m, n, k, batch = shape.sizes
        rng = np.random.default_rng(shape.sizes)
        b_dtype = "float32" if shape.format else shape.b_dtype or shape.dtype
        self._a = random_values(rng, _stored_shape(batch, m, k, shape.a_order), shape.dtype)
        self._b = random_values(rng, _stored_shape(batch, k, n, shape.b_order), b_dtype)
        self.host_a, self.host_b = (
            _in_order(self._a, shape.a_order),
            _in_order(self._b, shape.b_order),
        )
        if rounds_rows(shape.format):
            # Rows that int8 holds exactly, so that the usual error bound applies.
            self.host_a[:] = np.round(self.host_a * 127) / 128
            self.host_a[..., ::BLOCK] = 127 / 128
        self.a = _in_order(self._upload(self._a), shape.a_order)
        self._allocate_out(_stored_shape(batch, m, n, shape.out_order))
        self.out = _in_order(self._out, shape.out_order)

    def _allocate_out(self, sizes: tuple[int, ...]) -> None:
        if self._a.dtype in dtypes.FLOATS:
            self._blank = np.full(sizes, np.nan, self._a.dtype)
        else:
            self._blank = np.full(sizes, np.iinfo(np.int32).min, np.int32)
        self._out = self._upload(self._blank)

    def _upload(self, array: Array) -> Any:
        try:
            return cl_array.to_device(self.queue, array)
        except cl.Error as error:
            raise DeviceError(f"cannot put {self.shape} on the device: {error}") from error

    @cached_property
    def plain_b(self) -> Any:
        return _in_order(self._upload(self._b), self.shape.b_order)

    def b(self, config: GemmConfig | None = None) -> Any:
        """B as the shape says that it is stored. If packed, then anew, in `config`'s layout."""
        return self.new_b(config) if self.shape.packed else self.plain_b

    def new_b(self, config: GemmConfig | None = None) -> Any:
        """The same, but always in memory of its own."""
        if not self.shape.packed:
            return _in_order(self._upload(self._b), self.shape.b_order)
        if not self.shape.format:
            return pack(self.plain_b, config=config, queue=self.queue)
        format, (_, n, k, batch) = format_named(self.shape.format), self.shape.sizes
        options: dict[str, Any] = {"int8_rows": rounds_rows(self.shape.format), "config": config}
        if k % format.depth:
            return pack(self.host_b, format=format.name, queue=self.queue, **options)
        blocks = random_blocks(np.random.default_rng(0), format, batch * n, k)
        blocks = blocks.reshape(batch, n, -1) if batch > 1 else blocks
        return pack_gguf(blocks, format.name, self.queue, **options)

    def multiply(self, b: Any, config: GemmConfig | None, queue: Any) -> None:
        exact = not self.shape.half_math
        gemm(self.a, b, out=self.out, mixed_precision=exact, config=config, queue=queue)

    @cached_property
    def reference(self) -> Reference:
        b = self.b().to_numpy() if self.shape.format else self.host_b
        shape = self.shape
        problem = Problem(*shape.sizes, shape.dtype, shape.b_dtype or shape.dtype)
        half_b = rounds_to_float16(profile_of(self.queue.device), problem)
        return Reference(self.host_a, b, shape.half_math, half_b)

    def blank(self) -> None:
        """Fill the output with values that fail the check, so that a gap cannot pass."""
        self._out.set(self._blank)

    def result(self) -> Array:
        self.queue.finish()
        result: Array = _in_order(self._out.get(), self.shape.out_order)
        return result
