"""The views and options of `conv2d`, checked in the caller's terms, and its filter's layout."""

from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.checks import MAX_SIZE
from clgemm.core.config import GemmConfig, RhsInfo
from clgemm.core.errors import ValidationError
from clgemm.core.views import (
    View,
    element_strides,
    require_broadcast,
    require_indexable,
    result_view,
)
from clgemm.device.profiles import Profile
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import require_operands
from clgemm.plan.patches import Convolution, add_convolution
from clgemm.plan.winograd import Method, add_winograd
from clgemm.runtime.plans import Plan, Views
from clgemm.selection import choice
from clgemm.stages.nhwc import Axis, Tensor
from clgemm.stages.pad import pad_stage
from clgemm.stages.product import ABSENT, Access

Pair = tuple[int, int]
SIDES = ("height", "width")


class Sliding(NamedTuple):
    """How a filter moves over the images."""

    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)
    groups: int = 1


class FilterForm(NamedTuple):
    """What the weights of a PackedFilter were, and what the call's view of `w` holds instead."""

    shape: tuple[int, ...]
    dtype: dtypes.DType
    winograd: Method | None = None  # if they are laid out for one


class ConvOptions(NamedTuple):
    sliding: Sliding = Sliding()
    form: FilterForm | None = None
    activation: str = "identity"
    mixed_precision: bool = True
    config: GemmConfig | None = None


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
    """How each group's weights are packed."""
    n, k = shape[3] // groups, prod(shape[:3])
    return choice.choose_packing(profile, n or 1, k or 1, dtypes.NAMES[dtype], run=shape[2])


def plan_copy(profile: Profile, views: Views, options: None) -> Plan:
    """Makes a snapshot of `w` in the dense `out`. Zeros complete its channels."""
    builder, out = Builder(profile), views["out"]
    if 0 not in out.shape:
        builder.add(
            pad_stage(profile, Tensor.of(views["w"]), Tensor.dense(out.shape, out.name, out.dtype))
        )
    return builder.plan(out)


def require_images(views: Views, form: FilterForm | None) -> tuple[View, FilterForm]:
    """`x`, and the shape and the type of the filter."""
    x, w = require_operands(views, "x", "w")
    if w.packing and not form:
        raise ValidationError("w is a PackedMatrix; use a plain array, or pack_conv2d's result")
    if len(x.shape) != 4:
        raise ValidationError(f"x has shape {x.shape}; use [batch, height, width, channels]")
    return x, form or FilterForm(w.shape, w.dtype)


def _axis(x: View, taps: int, sliding: Sliding, side: int) -> tuple[Axis, int]:
    """One side's geometry, and its number of outputs."""
    size, (before, after) = x.shape[1 + side], sliding.padding[side]
    axis = Axis(size, taps, sliding.stride[side], sliding.dilation[side] if taps > 1 else 1, before)
    padded, name = before + size + after, SIDES[side]
    if not axis.reach(1) <= padded <= MAX_SIZE:
        raise ValidationError(
            f"x has {name} {size}, or {padded} with padding={(before, after)}; w of {name} {taps} "
            f"with dilation={axis.dilation} needs from {axis.reach(1)} to {MAX_SIZE}"
        )
    outputs = (padded - axis.reach(1)) // axis.stride + 1
    return axis._replace(stride=axis.stride if outputs > 1 else 1), outputs


def check_geometry(
    x: View, shape: tuple[int, ...], sliding: Sliding
) -> tuple[tuple[Axis, Axis], tuple[int, ...]]:
    """The axes of a filter of this shape, and the shape of the result."""
    check_filter(shape, sliding.groups)
    if x.shape[3] != shape[2] * sliding.groups:
        raise ValidationError(
            f"x has shape {x.shape} and w has {shape}; x's {x.shape[3]} channels must equal "
            f"groups={sliding.groups} times w's {shape[2]} (x is NHWC and w is HWIO)"
        )
    (down, height), (across, width) = (_axis(x, shape[side], sliding, side) for side in (0, 1))
    return (down, across), (x.shape[0], height, width, shape[3])


def check_floats(views: Views, form: FilterForm) -> dtypes.DType:
    """The type of the result."""
    dtype = dtypes.require("x", views["x"].dtype, dtypes.FLOATS)
    wide = dtype == dtypes.FLOAT32
    dtypes.require(f"with x of type {dtype}, w", form.dtype, dtypes.FLOATS if wide else (dtype,))
    if bias := views.get("bias"):
        dtypes.require("bias", bias.dtype, (dtype,) if wide else (dtype, dtypes.FLOAT32))
    if residual := views.get("residual"):
        dtypes.require("residual", residual.dtype, (dtype,))
    return dtype


def channel_access(view: View) -> Access:
    """A vector with a value for each output channel, or one for all."""
    step = element_strides(view)[-1] if view.shape else 0
    return Access(view.offset // view.dtype.itemsize, 0, step, slot=view.name, dtype=view.dtype)


def stored_filter(view: View) -> Tensor | View:
    return view if view.packing else Tensor.of(view)


def convolution_of(views: Views, axes: tuple[Axis, Axis], groups: int, out: View) -> Convolution:
    """Checks the shapes of the bias and the residual."""
    bias, residual = views.get("bias"), views.get("residual")
    if bias and bias.shape != out.shape[3:]:
        raise ValidationError(f"bias has shape {bias.shape}; use {out.shape[3:]}, one an output")
    if "out" not in views:
        require_indexable("the result", prod(out.shape))
    if residual:
        require_broadcast(residual, out.shape)
    terms = residual and Tensor.of(residual, out.shape), channel_access(bias) if bias else ABSENT
    x, w = Tensor.of(views["x"]), stored_filter(views["w"])
    return Convolution(axes, x, w, groups, Tensor.of(out), *terms)


def with_options(conv: Convolution, options: ConvOptions) -> Convolution:
    half_math = not options.mixed_precision and conv.x.dtype == dtypes.FLOAT16
    return conv._replace(activation=options.activation, half_math=half_math, config=options.config)


def plan_convolution(profile: Profile, views: Views, options: ConvOptions) -> Plan:
    x, form = require_images(views, options.form)
    axes, shape = check_geometry(x, form.shape, options.sliding)
    out, builder = result_view(views.get("out"), shape, check_floats(views, form)), Builder(profile)
    conv = with_options(convolution_of(views, axes, options.sliding.groups, out), options)
    if form.winograd:
        add_winograd(builder, conv, views["w"], form.winograd)
    else:
        add_convolution(builder, conv)
    return builder.plan(out, in_place=("residual",))
