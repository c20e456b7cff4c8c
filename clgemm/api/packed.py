"""`pack`: weights laid out once, for every later multiply."""

from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clgemm.api.call import Call, Ready
from clgemm.api.operands import Operand, Stored, find_queue, new_array, on_device
from clgemm.core import dtypes
from clgemm.core.checks import flag_faults, record_faults
from clgemm.core.config import GemmConfig, RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import Packing, View, dense, require_allocatable
from clgemm.device.profiles import Profile
from clgemm.plan import Plan
from clgemm.plan.reshape import reshape_stages
from clgemm.runtime.engine import engine_for
from clgemm.runtime.images import Export, export_image, image_stride, pixel_size
from clgemm.runtime.launch import PLAIN_SCALARS
from clgemm.runtime.pages import prefer_huge_pages
from clgemm.runtime.scratch import is_in_order
from clgemm.selection.choice import choose_packing
from clgemm.stages.limits import packing_faults
from clgemm.weights.conversion import (
    Writer,
    find_format,
    gguf_shape,
    layout_faults,
    write_gguf,
    write_quantized,
)
from clgemm.weights.formats import FORMATS, INT8_ROWS, QUANTIZERS
from clgemm.weights.panels import Panels


class PackedMatrix(Stored):
    """A snapshot of a [K, N] matrix, or of a batch of them, in the layout its device reads fastest.

    Make one with `pack`, and pass it as `b`.
    """

    def __init__(
        self, storage: Any, shape: tuple[int, ...], dtype: dtypes.DType, packing: Packing
    ) -> None:
        """`storage` is a pyopencl array with the batch dimensions in front of the packed rows."""
        self.storage, self.queue = storage, storage.queue
        self.shape, self.dtype = shape, dtype
        self.info, self.format = packing.info, packing.format
        buffer, events = storage.base_data, storage.events
        if self.info.export_to_image and storage.size:
            pixel = pixel_size(dtype, self.info.layout(shape[-1], shape[-2]))
            export = Export(0, dtype, 0, packing.stride, prod(storage.shape[:-1]), pixel)
            buffer, events[:] = export_image(self.queue, export, buffer, events[:])
        view = View(shape, (*storage.strides[:-2], 0, 0), 0, dtype, None, packing)
        self.operand = Operand(view, buffer, events, storage.context)

    @property
    def nbytes(self) -> int:
        return int(self.storage.nbytes)

    @property
    def events(self) -> list[cl.Event]:
        return self.operand.events

    def to_numpy(self) -> NDArray[Any]:
        """The matrix that products with this one use."""
        (*batch, k, n), stored = self.shape, self.storage.get()
        if not stored.size:
            return np.zeros(self.shape, self.dtype)
        layout = self.info.layout(n, k)
        packed = stored[..., : layout.stride].reshape(*batch, -1)
        # The layout is a sum of one term for the column and one for k.
        starts, depths = layout((np.arange(n), 0)), layout((0, np.arange(k)))
        matrix = np.empty(self.shape, self.dtype)
        for row in range(0, k, 256):
            matrix[..., row : row + 256, :] = packed[..., depths[row : row + 256, None] + starts]
        return matrix

    def __repr__(self) -> str:
        return f"PackedMatrix(shape={self.shape}, {self.format or self.dtype}, {self.info})"


class QuantizedMatrix(PackedMatrix):
    """Weights held as small integers and their scales. `dtype` is that of `to_numpy()`."""

    format: str

    def __init__(
        self, storage: Any, shape: tuple[int, ...], info: RhsInfo, format: str, int8_rows: bool
    ) -> None:
        self.int8_rows = int8_rows
        refuse(flag_faults(self, "int8_rows"))
        packing = Packing(info, storage.shape[-1], format + INT8_ROWS * bool(int8_rows))
        super().__init__(storage, shape, dtypes.FLOAT32, packing)
        self.format = format

    def with_int8_rows(self, int8_rows: bool = True) -> "QuantizedMatrix":
        """The same weights in the same memory, with the option changed."""
        return QuantizedMatrix(self.storage, self.shape, self.info, self.format, int8_rows)

    def to_numpy(self) -> NDArray[Any]:
        panels, stored = _panels(self.format, self.shape, self.info), self.storage.get()
        matrix = np.empty(self.shape, self.dtype)
        for index in np.ndindex(self.shape[:-2]):
            for strip in panels.strips():
                matrix[index][:, strip] = panels.read(stored[index], strip).T
        return matrix

    def __repr__(self) -> str:
        options = f"{self.format}, int8_rows={self.int8_rows}"
        return f"QuantizedMatrix(shape={self.shape}, {options}, {self.info})"


def _panels(format: str, shape: tuple[int, ...], info: RhsInfo) -> Panels:
    return Panels(FORMATS[format], shape[-1], shape[-2], info.n0 * info.h0)


def layout_for(profile: Profile, shape: tuple[int, ...], dtype: str, config: Any) -> RhsInfo:
    """The layout that `config` asks for, or else the device's choice."""
    *batch, k, n = shape
    if config is None:
        return choose_packing(profile, n or 1, k or 1, dtype, prod(batch) or 1)
    refuse(record_faults("config", config, GemmConfig))
    info: RhsInfo = config.rhs_info
    if dtype in FORMATS:
        refuse(layout_faults(info))
    refuse(packing_faults(profile, info, dtype, n, k, prod(batch)))
    return info


def _new_storage(queue: cl.CommandQueue, target: View) -> Any:
    storage = new_array(queue, queue.context, target)
    prefer_huge_pages(queue, storage.base_data)
    return storage


def take_snapshot(call: Call, ready: Ready, storage: Any) -> None:
    """Fill `storage` from the call's one input, ahead of any later write on that input's queue."""
    call.target = on_device(storage)
    call.run(ready, PLAIN_SCALARS, None)
    home = getattr(call.like, "queue", None) or call.queue
    if on_device(call.like) and (home != call.queue or not is_in_order(home)):
        call.queue.flush()
        cl.enqueue_barrier(home, storage.events)


def _pack_blocks(
    queue: cl.CommandQueue,
    source: NDArray[Any],
    shape: tuple[int, ...],
    format: str,
    write: Writer,
    int8_rows: bool,
    config: Any,
) -> QuantizedMatrix:
    profile = engine_for(queue.context, queue.device).profile
    info = layout_for(profile, shape, format, config)
    panels = _panels(format, shape, info)
    target = dense((*shape[:-2], *panels.shape), np.dtype(np.uint32))
    require_allocatable("b, packed,", prod(target.shape), 4, profile.max_allocation)
    stored = np.zeros(target.shape, target.dtype)
    for index in np.ndindex(shape[:-2]):
        write(panels, stored[index], source[index])
    storage = _new_storage(queue, target)
    if stored.size:  # A new queue waits for none of the caller's work.
        storage.set(stored, cl.CommandQueue(queue.context, queue.device))
    return QuantizedMatrix(storage, shape, info, format, int8_rows)


def pack_gguf(
    blocks: Any,
    format: Any,
    queue: cl.CommandQueue | None = None,
    *,
    int8_rows: bool = False,
    config: GemmConfig | None = None,
) -> QuantizedMatrix:
    """The [K, N] weights of a GGUF tensor, from its blocks: uint8 [N, bytes per row].

    `format` is "q8_0", "q4_0", "q4_k" or "q6_k". No weight changes its value.
    """
    found = find_format(format, FORMATS)
    shape, queue = gguf_shape(blocks, found), find_queue(queue, ())
    return _pack_blocks(queue, blocks, shape, found.name, write_gguf, int8_rows, config)


def pack(
    b: Any,
    *,
    format: str | None = None,
    int8_rows: bool = False,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
) -> PackedMatrix:
    """Lay out a [K, N] matrix for `gemm`. Later changes to `b` do not reach the result.

    `format` quantizes it to "q8_0" or "q4_0". `int8_rows` then lets products round the rows of
    `a` to 8 bits too, which is faster and less exact.
    """
    call = Call(("b",), (b,), None, queue)
    source, profile = call.views[0], call.engine.profile
    if source is None or source.packing or len(source.shape) < 2:
        shown = f"has shape {source.shape}" if source and not source.packing else f"={b!r}"
        raise ValidationError(f"b {shown}; use a plain matrix, or a batch of them")
    if format is not None:
        name, queue = find_format(format, QUANTIZERS).name, call.queue
        dtypes.require(f"to be quantized to {name}, b", source.dtype, dtypes.FLOATS)
        # Packing reads any view of any device operand, once its events are done.
        matrix = pack(b, queue=queue).to_numpy() if on_device(b) else np.asarray(b)
        return _pack_blocks(queue, matrix, source.shape, name, write_quantized, int8_rows, config)
    if int8_rows is not False:
        raise ValidationError(f"int8_rows={int8_rows!r} needs quantized weights; pass a format")
    dtype = dtypes.require("b", source.dtype, dtypes.OPERANDS)
    info = layout_for(profile, source.shape, dtypes.NAMES[dtype], config)
    *rows, stride = info.packed_shape(source.shape)
    stride = image_stride(stride, profile) if info.export_to_image else stride
    target = dense((*rows, stride), dtype)
    require_allocatable("b, packed,", prod(target.shape), dtype.itemsize, profile.max_allocation)
    stages = reshape_stages(profile, "b", source, target, info)
    plan = Plan([launch for stage in stages for launch in stage.launches(profile)])
    storage = _new_storage(call.queue, target)
    take_snapshot(call, Ready.of(call.engine, target, plan), storage)
    return PackedMatrix(storage, source.shape, dtype, Packing(info, stride))
