"""`conv2d` on NHWC images, and `pack_conv2d` for its weights."""

from collections.abc import Sequence
from math import prod
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from clgemm.api.binding import prepare
from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.host import on_host
from clgemm.api.operands import Operand, find_queue, named, new_array, on_device
from clgemm.api.pack import keep_later_writes_out, pack
from clgemm.api.packed import PackedMatrix, download
from clgemm.core import dtypes
from clgemm.core.activation import Activation, resolve
from clgemm.core.checks import MAX_SIZE, is_integer, range_faults, require_bool
from clgemm.core.config import GemmConfig, checked_config, rhs_fields
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View
from clgemm.plan.convolution import (
    ConvOptions,
    Pair,
    check_filter,
    filter_layout,
    plan_convolution,
    plan_copy,
)
from clgemm.runtime.engine import engine_of
from clgemm.runtime.launch import pack_scalars
from clgemm.stages.depthwise import is_direct

MAX_STEP = 2**20  # Keeps the coordinates of a tile that hangs over the edge within 32 bits.


class PackedFilter:
    """A snapshot of HWIO weights in the layout their device reads fastest.

    Make one with `pack_conv2d`, and pass it as `w`.
    """

    def __init__(self, weights: Any, shape: tuple[int, ...], groups: int) -> None:
        """`weights` is a PackedMatrix for each group, or the dense array of a depthwise filter."""
        self.weights, self.shape, self.groups = weights, shape, groups
        self.dtype: dtypes.DType = weights.dtype
        self.nbytes: int = weights.nbytes

    def to_numpy(self) -> NDArray[Any]:
        """The weights that were packed."""
        if isinstance(self.weights, PackedMatrix):
            return self.weights.to_numpy().swapaxes(0, 1).reshape(self.shape)
        return download(self.weights)

    def __repr__(self) -> str:
        return f"PackedFilter(shape={self.shape}, {self.dtype}, groups={self.groups})"


def _pair(value: Any, low: int, high: int) -> Pair | None:
    if type(value) is int:
        return (value, value) if low <= value <= high else None
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) == 2 and all(is_integer(size) and low <= size <= high for size in pair):
        return int(pair[0]), int(pair[1])
    return None


def _steps(name: str, value: Any) -> Pair:
    if pair := _pair(value, 1, MAX_STEP):
        return pair
    raise ValidationError(
        f"{name}={value!r:.80} is not supported; use an integer from 1 to {MAX_STEP}, "
        "or a pair for height and width"
    )


def _padding(value: Any) -> tuple[Pair, Pair]:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) == 2:
        down, across = _pair(sides[0], 0, MAX_SIZE), _pair(sides[1], 0, MAX_SIZE)
        if down and across:
            return down, across
    raise ValidationError(
        f"padding={value!r:.80} is not supported; use an integer from 0 to {MAX_SIZE}, "
        "(vertical, horizontal) or ((top, bottom), (left, right))"
    )


def _groups(value: Any) -> int:
    if not (type(value) is int and 1 <= value <= MAX_SIZE):
        refuse(range_faults("groups", value, 1))
    return int(value)


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | None = None,
    residual: Any = None,
    activation: Activation | str | None = None,
    out: Any = None,
    mixed_precision: bool = True,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | CommandBuffer | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """Compute `activation(convolution(x, w) + bias + residual)` for NHWC `x` and HWIO `w`.

    As in PyTorch and ONNX, the filter is not flipped and padding is zero. `groups` defaults to 1,
    or to what `w` was packed with. The result lives where `x` lives, as `gemm`'s does.
    """
    shape: tuple[int, ...] = ()
    if isinstance(w, PackedFilter):
        if groups is not None and _groups(groups) != w.groups:
            raise ValidationError(
                f"groups={groups} conflicts with w, packed with groups={w.groups}"
            )
        w, shape, groups = w.weights, w.shape, w.groups
    else:
        groups = 1 if groups is None else _groups(groups)
    require_bool("mixed_precision", mixed_precision)
    name, upper, lower = resolve(activation)
    geometry = _steps("stride", stride), _padding(padding), _steps("dilation", dilation), groups
    options = ConvOptions(*geometry, name, mixed_precision, checked_config(config), shape)
    values = {"x": x, "w": w, "residual": residual, "bias": bias, "out": out}
    return run(plan_convolution, options, values, queue, wait_for, pack_scalars(1, 1, upper, lower))


def pack_conv2d(w: Any, groups: int = 1, queue: cl.CommandQueue | None = None) -> PackedFilter:
    """Lay out HWIO weights for `conv2d`. Later changes to `w` do not reach the result."""
    groups, queue = _groups(groups), find_queue(queue, (w,))
    engine, operand = engine_of(queue), on_device(w) or on_host("w", w)
    source, profile = named("w", operand.view), engine.profile
    if source.packing:
        raise ValidationError(f"w={w!r} is not supported; use a plain array")
    check_filter(source.shape, groups)
    dtype = dtypes.require("w", source.dtype, dtypes.FLOATS)
    result = prepare(engine, plan_copy, None, {"w": operand}).executable.plan.result
    snapshot = run(plan_copy, None, {"w": w, "out": new_array(engine, queue, result)}, queue)
    keep_later_writes_out(w, queue, snapshot.events)
    if is_direct(profile, source.shape, groups):
        return PackedFilter(snapshot, source.shape, groups)

    (*patch, outputs), size = source.shape, dtype.itemsize
    n, k = outputs // groups, prod(patch)
    view = View((groups, k, n), (n * size, outputs * size, size), 0, dtype)
    matrices = Operand(view, snapshot.base_data, snapshot.events, engine.context)
    config = GemmConfig(
        "reshaped_rhs", **rhs_fields(filter_layout(profile, source.shape, groups, dtype))
    )
    return PackedFilter(pack(matrices, config=config, queue=queue), source.shape, groups)
