"""`pack` and `pack_gguf`: weights go to the device in pieces, into one buffer or more."""

from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clgemm.api.call import run
from clgemm.api.host import as_numpy
from clgemm.api.operands import Operand, find_queue, named, new_array, on_device
from clgemm.api.packed import PackedMatrix, QuantizedMatrix, shard_columns
from clgemm.core import dtypes
from clgemm.core.checks import MAX_SIZE, ceil_div, choice_faults, flag_faults, record_faults
from clgemm.core.config import GemmConfig, RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import (
    Packing,
    View,
    dense,
    element_strides,
    require_allocatable,
    require_indexable,
    sliced,
)
from clgemm.device.profiles import Profile
from clgemm.plan.requantization import plan_column_sums
from clgemm.plan.reshape import plan_pack
from clgemm.runtime.engine import engine_of
from clgemm.runtime.images import WORDS, image_stride
from clgemm.runtime.ledger import order_of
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
from clgemm.weights.formats import FORMATS, QUANTIZERS, Format
from clgemm.weights.panels import Panels

PIECE_BYTES = 2**23  # of the source, in one step; a few copies of this much are alive at once
GGUF_FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


class Piece(NamedTuple):
    """Whole packed rows of some matrices of the batch."""

    batch: tuple[slice, ...]
    columns: slice
    target: Operand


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


def _batch_parts(batch: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Runs of up to `most` neighbouring matrices."""
    axes = []
    for size in reversed(batch):
        step = max(1, min(most, size))
        axes.append([slice(first, min(first + step, size)) for first in range(0, size, step)])
        most = most // size if size else 0
    return product(*reversed(axes))


class _Storage:
    """Equal shards that each fit one allocation, and hold some columns of every matrix."""

    def __init__(
        self, queue: cl.CommandQueue, shape: tuple[int, ...], packing: Packing, dtype: dtypes.DType
    ) -> None:
        engine, batch, n = engine_of(queue), shape[:-2], shape[-1]
        self.shape, self.width = shape, packing.info.n0 * packing.info.h0
        rows, row = ceil_div(n, self.width), prod(batch) * packing.stride
        limit = engine.profile.max_allocation
        require_indexable("b, packed,", rows * row)
        require_allocatable(f"b, packed in {self.width} columns,", row, dtype.itemsize, limit)
        count = ceil_div(rows, limit // (row * dtype.itemsize or 1)) or 1
        self.view = dense((*batch, ceil_div(rows, count), packing.stride), dtype)
        columns = self.view.shape[-2] * self.width if count > 1 else MAX_SIZE
        self.packing = packing._replace(shard_columns=columns)
        self.shards = [new_array(engine, queue, self.view) for _ in shard_columns(n, self.packing)]
        for shard in self.shards:
            shard.events = self.shards[0].events

    def pieces(self, most_weights: int) -> Iterator[Piece]:
        """Each piece is contiguous in its shard, or is of whole matrices there."""
        *batch, k, n = self.shape
        step = max(1, most_weights // (k * self.width or 1)) * self.width
        for shard, columns in zip(self.shards, shard_columns(n, self.packing), strict=True):
            matrices = step // self.width // (self.view.shape[-2] or 1)
            starts = range(columns.start, columns.stop, step) if k else ()
            for part, first in product(_batch_parts(tuple(batch), matrices), starts):
                last, top = min(first + step, columns.stop), (first - columns.start) // self.width
                rows = slice(top, top + ceil_div(last - first, self.width))
                view = sliced(self.view, (*part, rows, slice(0, self.packing.stride)))
                target = Operand(view, shard.base_data, shard.events, shard.context)
                yield Piece(part, slice(first, last), target)


def keep_later_writes_out(source: Any, queue: cl.CommandQueue, events: list[cl.Event]) -> None:
    """Put a snapshot, taken on `queue`, ahead of whatever is next on its source's own queue."""
    home = getattr(source, "queue", None) or queue
    if events and on_device(source) and (home != queue or order_of(home) is None):
        queue.flush()
        cl.enqueue_barrier(home, events)


def _device_part(operand: Operand, piece: Piece) -> Operand:
    depths = slice(0, operand.view.shape[-2])
    view = sliced(named("b", operand.view), (*piece.batch, depths, piece.columns))
    return operand._replace(view=view)


def _pack_plain(b: Any, source: View, config: Any, queue: cl.CommandQueue) -> PackedMatrix:
    engine, operand = engine_of(queue), on_device(b)
    dtype = dtypes.require("b", source.dtype, dtypes.OPERANDS)
    info = layout_for(engine.profile, source.shape, dtypes.NAMES[dtype], config)
    stride = info.packed_shape(source.shape)[-1]
    stride = image_stride(stride, engine.profile) if info.export_to_image else stride
    storage = _Storage(queue, source.shape, Packing(info, stride), dtype)
    most = min(PIECE_BYTES, engine.profile.max_allocation) // dtype.itemsize
    for piece in storage.pieces(2**62 if operand else most):
        if operand:
            run(plan_pack, info, {"b": _device_part(operand, piece), "out": piece.target}, queue)
        else:
            part = b[(*piece.batch, slice(None), piece.columns)]
            part = part if part.flags.forc else part.copy("K")
            run(plan_pack, info, {"b": part, "out": piece.target}, engine.aside)
            cl.wait_for_events(piece.target.events)
    packed = PackedMatrix(storage.shards, source.shape, dtype, storage.packing)
    keep_later_writes_out(b, queue, packed.events)
    if dtype in dtypes.BYTES:
        _add_column_sums(packed, queue if operand else engine.aside)
    return packed


def _add_column_sums(packed: PackedMatrix, queue: cl.CommandQueue) -> None:
    """A zero point in the other operand needs them."""
    view = dense((*packed.shape[:-2], 1, packed.shape[-1]), dtypes.INT32)
    sums = new_array(engine_of(queue), queue, view)
    sums.events = packed.events
    run(plan_column_sums, None, {"b": packed, "out": sums}, queue)
    packed.operand = packed.operand._replace(
        parts=(*packed.operand.parts, (".sums", sums.base_data))
    )


def _pack_blocks(
    queue: cl.CommandQueue,
    source: Callable[[Piece], NDArray[Any]],
    shape: tuple[int, ...],
    format: Format,
    write: Writer,
    int8_rows: bool,
    config: Any,
) -> QuantizedMatrix:
    """`source` gives a piece's matrices, in the form that `write` takes."""
    refuse(flag_faults(SimpleNamespace(int8_rows=int8_rows), "int8_rows"))
    engine, (k, n) = engine_of(queue), shape[-2:]
    info = layout_for(engine.profile, shape, format.name, config)
    whole = Panels(format, n, k, info.n0 * info.h0)
    words = whole.shape[1]
    stride = image_stride(words, engine.profile) if info.export_to_image else words
    storage, fit = _Storage(queue, shape, Packing(info, stride, format.name), WORDS), True
    for piece in storage.pieces(PIECE_BYTES // 2):
        matrices, (view, buffer, *_) = source(piece), piece.target
        panels = whole._replace(n=piece.columns.stop - piece.columns.start)
        stored = np.zeros((panels.shape[0], stride), WORDS)
        for index in np.ndindex(view.shape[:-2]):
            fit &= write(panels, stored[:, :words], matrices[index], piece.columns.start)
            offset = view.offset + sum(
                i * step for i, step in zip(index, view.strides, strict=False)
            )
            cl.enqueue_copy(engine.aside, buffer, stored, dst_offset=offset)
    packing = storage.packing._replace(fits_float16=fit)
    return QuantizedMatrix(storage.shards, shape, packing, int8_rows)


def _pack_gguf_floats(blocks: Any, name: str, config: Any, queue: Any) -> PackedMatrix:
    dtype = dtypes.BY_NAME[GGUF_FLOATS[name]]
    if not (isinstance(blocks, np.ndarray) and blocks.ndim >= 2 and blocks.dtype in ("u1", dtype)):
        shown = getattr(blocks, "dtype", type(blocks).__name__), np.shape(blocks)
        raise ValidationError(
            f"blocks is {shown[0]} of shape {shown[1]}; for {name} use a NumPy array [N, K] of "
            f"{dtype}, or [N, bytes per row] of uint8"
        )
    if (size := blocks.shape[-1] * blocks.itemsize) % dtype.itemsize:
        raise ValidationError(f"blocks has {size} bytes a row; use a multiple of {dtype.itemsize}")
    rows = blocks if blocks.strides[-1] == blocks.itemsize else np.ascontiguousarray(blocks)
    return pack(rows.view(dtype).swapaxes(-1, -2), config=config, queue=queue)


def pack_gguf(
    blocks: Any,
    format: Any,
    queue: cl.CommandQueue | None = None,
    *,
    int8_rows: bool = False,
    config: GemmConfig | None = None,
) -> PackedMatrix:
    """The [..., K, N] weights of a GGUF tensor, from its blocks: uint8 [..., N, bytes per row].

    No weight changes its value. F32, F16 and BF16 give a plain PackedMatrix, whose products never
    round their rows, and the other types a QuantizedMatrix.
    """
    name = getattr(format, "name", format)
    if not (isinstance(name, str) and name.lower() in (*FORMATS, *GGUF_FLOATS)):
        refuse(choice_faults("format", name, (*FORMATS, *GGUF_FLOATS)))
    if name.lower() in GGUF_FLOATS:
        return _pack_gguf_floats(blocks, name.lower(), config, queue)
    found = FORMATS[name.lower()]
    shape, queue = gguf_shape(blocks, found), find_queue(queue, ())

    def rows(piece: Piece) -> Any:
        return blocks[(*piece.batch, piece.columns)]

    return _pack_blocks(queue, rows, shape, found, write_gguf, int8_rows, config)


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
    target, operand = find_queue(queue, (b,)), on_device(b)
    if operand:
        source = named("b", operand.view)
        element_strides(source)
    else:
        b = as_numpy("b", b)
        source = View(b.shape, b.strides, 0, b.dtype)
    if source.packing or len(source.shape) < 2:
        shown = f"={b!r}" if source.packing else f" has shape {source.shape}"
        raise ValidationError(f"b{shown}; use a plain matrix, or a batch of them")
    if format is None:
        if int8_rows is not False:
            raise ValidationError(f"int8_rows={int8_rows!r} needs quantized weights; pass a format")
        return _pack_plain(b, source, config, target)
    found = find_format(format, QUANTIZERS)
    dtypes.require(f"to be quantized to {found.name}, b", source.dtype, dtypes.FLOATS)

    def columns(piece: Piece) -> Any:
        if operand:  # Packing reads any view of any device operand, once its events are done.
            return pack(_device_part(operand, piece), queue=target).to_numpy()
        return b[(*piece.batch, slice(None), piece.columns)]

    return _pack_blocks(target, columns, source.shape, found, write_quantized, int8_rows, config)
