"""From the views of a convolution to its launches, checked in the caller's terms."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.checks import MAX_SIZE, ceil_div, round_up
from clgemm.core.config import GemmConfig, RhsInfo
from clgemm.core.errors import ValidationError
from clgemm.core.views import (
    View,
    dense,
    dense_strides,
    element_strides,
    require_broadcast,
    result_view,
)
from clgemm.device.profiles import Profile
from clgemm.plan.batches import merge_levels
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import matrix_strides, packed_access, require_operands
from clgemm.plan.products import add_products
from clgemm.runtime.plans import Plan, Views
from clgemm.selection import heuristics
from clgemm.stages.depthwise import depthwise_stage, is_direct
from clgemm.stages.epilogue import reduce_width
from clgemm.stages.nhwc import Axis, Tensor
from clgemm.stages.pad import pad_stage
from clgemm.stages.product import ABSENT, Access, Patches, Product

Pair = tuple[int, int]

PADDED_X, DENSE_W = "x, padded,", "w, made dense,"
# The padded copy is made in strips of about this many bytes.
STRIP_BYTES = 2**24


class ConvOptions(NamedTuple):
    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)
    groups: int = 1
    activation: str = "identity"
    mixed_precision: bool = True
    config: GemmConfig | None = None
    filter_shape: tuple[int, ...] = ()  # of a packed filter, whose view is of the stored matrices


class Convolution(NamedTuple):
    x: View
    w: View
    residual: View | None
    bias: View | None
    stride: Pair
    padding: tuple[Pair, Pair]
    dilation: Pair
    groups: int
    activation: str
    mixed_precision: bool
    config: GemmConfig | None
    filter_shape: tuple[int, ...]


def check_filter(shape: tuple[int, ...], groups: int) -> None:
    if len(shape) != 4 or 0 in shape[:2]:
        raise ValidationError(
            f"w has shape {shape}; use [height, width, channels / groups, outputs], at least 1x1"
        )
    if shape[3] % groups:
        raise ValidationError(f"groups={groups} must divide the {shape[3]} outputs of w, {shape}")


def filter_layout(
    profile: Profile, shape: tuple[int, ...], groups: int, dtype: dtypes.DType
) -> RhsInfo:
    """How each group's weights are packed. A layout tuned for plain products may not suit."""
    n, k = shape[3] // groups, prod(shape[:3])
    info = heuristics.packing(profile, n or 1, k or 1, dtypes.NAMES[dtype])
    if shape[2] % info.k0:
        # Runs of a patch would end inside a block, which only evenly spaced depths allow.
        return replace(info, transpose=False, interleave=True, export_to_image=False)
    return info


def _axis(job: Convolution, side: int) -> tuple[Axis, int]:
    """One side's geometry, and its number of outputs."""
    size, taps, (before, after) = job.x.shape[1 + side], job.filter_shape[side], job.padding[side]
    axis = Axis(size, taps, job.stride[side], job.dilation[side] if taps > 1 else 1, before)
    padded, name = before + size + after, ("height", "width")[side]
    if not axis.reach(1) <= padded <= MAX_SIZE:
        raise ValidationError(
            f"x has {name} {size}, or {padded} with padding={(before, after)}; w of {name} {taps} "
            f"with dilation={axis.dilation} needs from {axis.reach(1)} to {MAX_SIZE}"
        )
    outputs = (padded - axis.reach(1)) // axis.stride + 1
    return axis._replace(stride=axis.stride if outputs > 1 else 1), outputs


def _check_operands(job: Convolution) -> None:
    x, w, bias, shape = job.x, job.w, job.bias, job.filter_shape
    if len(x.shape) != 4:
        raise ValidationError(f"x has shape {x.shape}; use [batch, height, width, channels]")
    check_filter(shape, job.groups)
    if x.shape[3] != shape[2] * job.groups:
        raise ValidationError(
            f"x has shape {x.shape} and w has {shape}; x's {x.shape[3]} channels must equal "
            f"groups={job.groups} times w's {shape[2]} (x is NHWC and w is HWIO)"
        )
    dtype = dtypes.require("x", x.dtype, dtypes.FLOATS)
    wide = dtype == dtypes.FLOAT32
    dtypes.require(f"with x of type {dtype}, w", w.dtype, dtypes.FLOATS if wide else (dtype,))
    if bias:
        dtypes.require("bias", bias.dtype, (dtype,) if wide else (dtype, dtypes.FLOAT32))
        if bias.shape != shape[3:]:
            raise ValidationError(f"bias has shape {bias.shape}; use {shape[3:]}, as w has")
    if job.residual:
        dtypes.require("residual", job.residual.dtype, (dtype,))


def _tensor(view: View, shape: tuple[int, ...] | None = None) -> Tensor:
    """With `shape`, the view is broadcast to it."""
    strides = (0, 0, 0, 0, *element_strides(view))[-4:]
    if view.shape[-1:] == (1,) and not shape:
        strides = (*strides[:3], 1)
    offset = view.offset // view.dtype.itemsize
    return Tensor(shape or view.shape, strides, offset, view.name, view.dtype)


def _dense(like: Tensor, slot: str) -> Tensor:
    return Tensor(like.shape, dense_strides(like.shape, 1), 0, slot, like.dtype)


def plan_copy(profile: Profile, views: Views, options: None) -> Plan:
    """Makes a dense snapshot of the filter."""
    source, builder = _tensor(views["w"]), Builder(profile)
    if 0 not in source.shape:
        builder.add(pad_stage(profile, source, _dense(source, "out"), 0, 0))
    return builder.plan(views.get("out") or dense(source.shape, source.dtype, "out"))


def _strips(down: Axis, out: Tensor, row_bytes: int) -> Iterator[tuple[int, int, int, int]]:
    """The first image and the count, then the same of output rows, for each padded copy."""
    (images, height, *_), fit = out.shape, STRIP_BYTES // row_bytes
    # Strips overlap by the filter's reach. Thinner ones would copy most rows several times.
    rows = max((fit - down.reach(1)) // down.stride + 1, ceil_div(down.reach(1), down.stride))
    rows = ceil_div(height, ceil_div(height, rows))
    count = ceil_div(images, ceil_div(images, max(1, fit // down.reach(height))))
    for image in range(0, images, count):
        for row in range(0, height, rows):
            yield image, count, row, rows


class _Builder(Builder):
    def __init__(self, profile: Profile, job: Convolution) -> None:
        super().__init__(profile)
        self.job, self.bias = job, ABSENT
        if job.bias:
            bias = _tensor(job.bias)
            self.bias = Access(bias.offset, 0, bias.strides[3], slot=bias.slot, dtype=bias.dtype)

    def copy(self, source: Tensor, target: Tensor, top: int = 0, left: int = 0) -> None:
        self.reserve(target.slot, target.shape[0] * target.strides[0], source.dtype)
        self.add(pad_stage(self.profile, source, target, top, left))

    def filter(self, usable_as_matrix: bool) -> Tensor:
        """Plain weights where they lie if their strides serve, else a dense copy."""
        w = _tensor(self.job.w)
        merges = len(merge_levels(w.shape[:3], [w.strides[:3]])) <= 1
        if 0 in w.shape or (merges if usable_as_matrix else w.strides[3] == 1):
            return w
        self.copy(w, target := _dense(w, DENSE_W))
        return target

    def rhs(self) -> Access:
        """The weights as one [K, N] matrix for each group."""
        view, groups, (*patch, outputs) = self.job.w, self.job.groups, self.job.filter_shape
        n, k = outputs // groups, prod(patch)
        if view.packing:
            inner = element_strides(view)[0]
            return packed_access(view, Access(inner=inner, slot=view.name, dtype=view.dtype))
        w = self.filter(usable_as_matrix=True)
        _, (depth,) = (merge_levels(w.shape[:3], [w.strides[:3]]) or [(1, (0,))])[0]
        sides, inner = matrix_strides(n, k, w.strides[3], depth), (groups > 1) * n * w.strides[3]
        return Access(w.offset, *sides, 0, 0, 0, inner, w.slot, w.dtype)

    def multiply(
        self, axes: tuple[Axis, Axis], x: Tensor, rhs: Access, out: Tensor, residual: Tensor | None
    ) -> None:
        """Every patch must lie inside `x`."""
        job, (down, across) = self.job, axes
        channels, n = job.filter_shape[2], job.filter_shape[3] // job.groups
        image, line, pixel, channel = x.strides
        run, taps, tap = channels, across.taps, (across.taps > 1) * across.dilation * pixel
        if tap == run * channel:  # A whole row of the filter is contiguous.
            run, taps, tap = run * taps, 1, 0
        patches = Patches(run, taps, tap, (down.taps > 1) * down.dilation * line)

        corners = x._replace(strides=(image, line * down.stride, pixel * across.stride, channel))
        tensors = [corners, out, *([residual] if residual else [])]
        levels = merge_levels(out.shape[:3], [tensor.strides[:3] for tensor in tensors])
        levels = [(1, (0, 0, 0))] * (3 - len(levels)) + levels
        (outer, outers), (planes, plane_steps), (rows, row_steps) = levels
        accesses = [ABSENT] * 3
        for i, (_, (*_, column), offset, slot, dtype) in enumerate(tensors):
            even = planes == 1 or plane_steps[i] == rows * row_steps[i]
            plane = (0, 0) if even else (rows, plane_steps[i])
            inner = (job.groups > 1) * (n if i else channels) * column
            accesses[i] = Access(
                offset, row_steps[i], column, *plane, outers[i], inner, slot, dtype
            )
        lhs, result, addend = accesses
        if down.taps == across.taps == planes == 1 and x.slot != PADDED_X:
            patches = Patches()
        product = Product(
            *(planes * rows, n, prod(job.filter_shape[:3]), outer, job.groups, lhs, rhs, result),
            addend,
            self.bias._replace(inner=(job.groups > 1) * n * self.bias.column),
            job.activation,
            not job.mixed_precision and x.dtype == dtypes.FLOAT16,
            patches,
        )
        add_products(self, [product], job.w.packing, job.config)

    def convolve(self, axes: tuple[Axis, Axis], result: View) -> None:
        job, profile, (down, across) = self.job, self.profile, axes
        x, out = _tensor(job.x), _tensor(result)
        residual = job.residual and _tensor(job.residual, out.shape)
        if 0 in out.shape:
            return
        if is_direct(profile, job.filter_shape, job.groups):
            w = self.filter(usable_as_matrix=False)
            stage = depthwise_stage(profile, axes, x, w, out, residual, self.bias, job.activation)
            self.add(stage)
            return
        rhs, (_, height, width, _) = self.rhs(), out.shape
        inside = down.reach(height) <= down.size and across.reach(width) <= across.size
        pointwise = down.taps == across.taps == 1
        readable = (
            inside and not (down.before or across.before) and (x.strides[3] == 1 or pointwise)
        )
        if readable or not x.shape[3]:
            self.multiply(axes, x, rhs, out, residual)
            return
        columns, channels = across.reach(width), x.shape[3]
        length = round_up(columns * channels, reduce_width(profile))
        for image, images, row, rows in _strips(down, out, length * x.dtype.itemsize):
            target = out.part(0, image, images).part(1, row, rows)
            shape = target.shape[0], down.reach(target.shape[1]), columns, channels
            padded = Tensor(shape, (shape[1] * length, length, channels, 1), 0, PADDED_X, x.dtype)
            top, left = down.before - row * down.stride, min(across.before, columns)
            self.copy(x.part(0, image, images), padded, top, left)
            addend = residual and residual.part(0, image, images).part(1, row, rows)
            self.multiply(axes, padded, rhs, target, addend)


def plan_convolution(profile: Profile, views: Views, options: ConvOptions) -> Plan:
    x, w = require_operands(views, "x", "w")
    if w.packing and not options.filter_shape:
        raise ValidationError("w is a PackedMatrix; use a plain array, or pack_conv2d's result")
    options = options._replace(filter_shape=options.filter_shape or w.shape)
    job = Convolution(x, w, views.get("residual"), views.get("bias"), *options)
    _check_operands(job)
    (down, height), (across, width) = _axis(job, 0), _axis(job, 1)
    shape = x.shape[0], height, width, job.filter_shape[3]
    if job.residual:
        require_broadcast(job.residual, shape)
    result, builder = result_view(views.get("out"), shape, x.dtype), _Builder(profile, job)
    builder.convolve((down, across), result)
    return builder.plan(result, in_place=("residual",))
