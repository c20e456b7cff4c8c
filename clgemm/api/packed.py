"""Weights that are laid out once, for every later multiply. `pack` and `pack_gguf` make them."""

from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clgemm.api.operands import Operand, Stored
from clgemm.core import dtypes
from clgemm.core.checks import flag_faults
from clgemm.core.errors import refuse
from clgemm.core.views import Packing, View
from clgemm.plan.products import shard_slot
from clgemm.runtime.engine import engine_of
from clgemm.runtime.images import Export, make_image, pixel_size
from clgemm.weights.formats import FORMATS, INT8_ROWS
from clgemm.weights.panels import Panels


def download(array: Any) -> NDArray[Any]:
    """A dense array's values. pyopencl's `get` would keep them alive in the array's events."""
    values = np.empty(array.shape, array.dtype)
    if values.size:
        cl.enqueue_copy(array.queue, values, array.base_data, wait_for=array.events)
    return values


def shard_columns(n: int, packing: Packing) -> list[slice]:
    """The columns that each buffer holds."""
    step = packing.shard_columns
    return [slice(first, min(first + step, n)) for first in range(0, n or 1, step)]


class PackedMatrix(Stored):
    """A snapshot of a [K, N] matrix, or of a batch of them, in the layout its device reads fastest.

    Make one with `pack`, and pass it as `b`.
    """

    def __init__(
        self, shards: list[Array], shape: tuple[int, ...], dtype: dtypes.DType, packing: Packing
    ) -> None:
        """The shards share `.events`, and a shape: the batch dimensions, then the packed rows."""
        first: Any = shards[0]
        self.shards, self.queue = shards, first.queue
        self.shape, self.dtype = shape, dtype
        self.info, self.format, self._packing = packing.info, packing.format, packing
        buffer, *others = (self._readable(shard) for shard in shards)
        parts = tuple((shard_slot("", shard), other) for shard, other in enumerate(others, 1))
        view = View(shape, (*first.strides[:-2], 0, 0), 0, dtype, packing)
        self.operand = Operand(view, buffer, first.events, first.context, parts)

    def _readable(self, shard: Any) -> Any:
        """The buffer, or the image, that kernels read."""
        if not (self.info.export_to_image and shard.size):
            return shard.base_data
        pixel = pixel_size(shard.dtype, self.info.layout(self.shape[-1], self.shape[-2]))
        export = Export("b", shard.dtype, 0, self._packing.stride, prod(shard.shape[:-1]), pixel)
        image, copy = make_image(
            shard.context, engine_of(self.queue).profile, export, shard.base_data
        )
        if copy:
            shard.events[:] = [copy(self.queue, shard.events)]
        return image

    @property
    def nbytes(self) -> int:
        return sum(int(shard.nbytes) for shard in self.shards)

    @property
    def events(self) -> list[cl.Event]:
        return self.operand.events

    def to_numpy(self) -> NDArray[Any]:
        """The matrix that products with this one use."""
        matrix = np.empty(self.shape, self.dtype)
        columns = shard_columns(self.shape[-1], self._packing)
        for shard, part in zip(self.shards, columns, strict=True) if matrix.size else ():
            self._unpack(download(shard), matrix[..., part])
        return matrix

    def _unpack(self, stored: NDArray[Any], matrix: NDArray[Any]) -> None:
        *batch, k, n = matrix.shape
        layout = self.info.layout(n, k)
        packed = stored[..., : layout.stride].reshape(*batch, -1)
        # The layout is a sum of one term for the column and one for k.
        starts, depths = layout((np.arange(n), 0)), layout((0, np.arange(k)))
        for row in range(0, k, 256):
            matrix[..., row : row + 256, :] = packed[..., depths[row : row + 256, None] + starts]

    def __repr__(self) -> str:
        return f"PackedMatrix(shape={self.shape}, {self.format or self.dtype}, {self.info})"


class QuantizedMatrix(PackedMatrix):
    """Weights held as small integers and their scales. `dtype` is that of `to_numpy()`."""

    format: str

    def __init__(
        self, shards: list[Array], shape: tuple[int, ...], packing: Packing, int8_rows: bool
    ) -> None:
        self.int8_rows = int8_rows
        refuse(flag_faults(self, "int8_rows"))
        format = str(packing.format).removesuffix(INT8_ROWS)
        packing = packing._replace(format=format + INT8_ROWS if int8_rows else format)
        super().__init__(shards, shape, dtypes.FLOAT32, packing)
        self.format = format

    def with_int8_rows(self, int8_rows: bool = True) -> "QuantizedMatrix":
        """The same weights in the same memory, with the option changed."""
        return QuantizedMatrix(self.shards, self.shape, self._packing, int8_rows)

    def _unpack(self, stored: NDArray[Any], matrix: NDArray[Any]) -> None:
        *batch, k, n = matrix.shape
        panels = Panels(FORMATS[self.format], n, k, self.info.n0 * self.info.h0)
        for index in np.ndindex(*batch):
            for strip in panels.strips():
                matrix[index][:, strip] = panels.read(stored[index][:, : panels.shape[1]], strip).T

    def __repr__(self) -> str:
        options = f"{self.format}, int8_rows={self.int8_rows}"
        return f"QuantizedMatrix(shape={self.shape}, {options}, {self.info})"
