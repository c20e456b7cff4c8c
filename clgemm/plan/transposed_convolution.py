"""A transposed convolution as a plain one for each phase of its output.

Along one side, input i and tap t add to output `i * stride + t * dilation - before`. So outputs
that are `stride` apart, a phase, meet the same few taps, and neighbouring inputs. The zeros that
the stride would put between the inputs are never stored or multiplied.
"""

from itertools import product
from math import gcd, prod
from typing import NamedTuple

from clgemm.core.checks import MAX_SIZE
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, result_view
from clgemm.device.profiles import Profile
from clgemm.plan import patches
from clgemm.plan.builder import Builder
from clgemm.plan.convolution import (
    SIDES,
    ConvOptions,
    Pair,
    Sliding,
    check_floats,
    convolution_of,
    require_images,
    stored_filter,
    with_options,
)
from clgemm.plan.patches import Convolution, add_convolution, add_copy, add_frame
from clgemm.runtime.plans import Plan, Views
from clgemm.stages.depthwise import is_direct
from clgemm.stages.nhwc import Axis, Tensor
from clgemm.stages.pad import pad_stage

REGROUPED_W, KEPT_RESIDUAL = "w, regrouped,", "residual, copied,"
_PHASE = "w, phase"


class TransposedOptions(NamedTuple):
    common: ConvOptions
    output_padding: Pair = (0, 0)


def phase_taps(taps: int, stride: int, dilation: int) -> list[range]:
    """The taps of each phase that has any, in the order in which they meet rising inputs."""
    step = stride // gcd(stride, dilation)
    return [range(first, taps, step)[::-1] for first in range(min(taps, step))]


def phase_name(index: int) -> str:
    """Of a packed phase's operand. Phases are counted along the width first."""
    return f"{_PHASE} {index}," if index else "w"


def check_transposed_filter(shape: tuple[int, ...], groups: int) -> None:
    if len(shape) != 4 or 0 in shape[:2]:
        raise ValidationError(
            f"w has shape {shape}; use [height, width, channels, outputs / groups], at least 1x1"
        )
    if shape[2] % groups:
        raise ValidationError(f"groups={groups} must divide the {shape[2]} channels of w, {shape}")


def _output_size(size: int, taps: int, sliding: Sliding, side: int, extra: int) -> int:
    stride, dilation, padding = sliding.stride[side], sliding.dilation[side], sliding.padding[side]
    if extra >= max(stride, dilation):
        raise ValidationError(
            f"output_padding={extra} is too large for the {SIDES[side]}; use less than the larger "
            f"of its stride and dilation, {max(stride, dilation)}"
        )
    whole = (size - 1) * stride + (taps - 1) * dilation + 1 + extra
    if not (size and sum(padding) < whole <= MAX_SIZE):
        raise ValidationError(
            f"x has {SIDES[side]} {size}, which w spreads over {whole if size else 0} pixels; "
            f"with padding={padding} that must be from {sum(padding) + 1} to {MAX_SIZE}"
        )
    return whole - sum(padding)


def _as_plain_filter(builder: Builder, w: Tensor, groups: int) -> Tensor:
    """[height, width, channels / groups, outputs], as a plain convolution takes it."""
    (height, width, channels, n), (row, tap, channel, column) = w.shape, w.strides
    shape = height, width, channels // groups, groups * n
    if groups == 1 or 0 in shape:
        return w._replace(shape=shape)
    if shape[2] == 1 and (n == 1 or channel == n * column):
        return w._replace(shape=shape, strides=(row, tap, 0, channel // n))
    regrouped = Tensor.dense(shape, REGROUPED_W, w.dtype)
    builder.reserve(REGROUPED_W, prod(shape), w.dtype)
    by_group, strides = (width, shape[2], groups, n), (tap, channel, shape[2] * channel, column)
    for y in range(height):
        source = Tensor(by_group, strides, w.offset + y * row, w.slot, w.dtype)
        target = Tensor.dense(by_group, REGROUPED_W, w.dtype)._replace(offset=y * prod(by_group))
        builder.add(pad_stage(builder.profile, source, target))
    return regrouped


def _phase(whole: Convolution, taps: tuple[range, ...], packed: View | None) -> Convolution:
    """`whole` has the transposed convolution's own axes."""
    phase, axes, w = whole, [], stored_filter(packed) if packed else whole.w
    for side, (axis, own) in enumerate(zip(whole.axes, taps, strict=True)):
        behind, first = divmod(own[0] * axis.dilation - axis.before, axis.stride)
        dilation = axis.dilation // gcd(axis.stride, axis.dilation) if len(own) > 1 else 1
        axes.append(Axis(axis.size, len(own), 1, dilation, behind))
        phase = phase.part(1 + side, first, MAX_SIZE, axis.stride)
        if isinstance(w, Tensor) and not packed:
            w = w.part(side, own[0], len(own), own.step)
    return phase._replace(axes=(axes[0], axes[1]), w=w)


def _in_one_frame(builder: Builder, phases: list[Convolution]) -> list[Convolution]:
    """Pads the input once for all the phases, unless it has to be done in strips."""
    before = [max(phase.axes[side].before for phase in phases) for side in (0, 1)]
    rows, columns = (
        max(p.axes[side].reach(p.out.shape[1 + side]) - p.axes[side].before for p in phases)
        + before[side]
        for side in (0, 1)
    )
    first, (images, *_, channels) = phases[0], phases[0].x.shape
    if not 0 < images * rows * columns * channels * first.x.dtype.itemsize <= patches.STRIP_BYTES:
        return phases

    def moved(phase: Convolution, top: int, left: int) -> Convolution:
        down, across = phase.axes
        axes = down._replace(size=rows, before=top), across._replace(size=columns, before=left)
        return phase._replace(axes=axes)

    frame = add_frame(builder, moved(first, *before), rows, columns)
    return [
        moved(p, p.axes[0].before - before[0], p.axes[1].before - before[1])._replace(x=frame)
        for p in phases
    ]


def _add_background(builder: Builder, whole: Convolution) -> Convolution:
    """Finishes sums of zero everywhere, for the outputs that no tap reaches."""
    if whole.residual:  # It may be the output.
        whole = whole._replace(residual=add_copy(builder, whole.residual, KEPT_RESIDUAL))
    (images, height, width, n), x = whole.out.shape, whole.x
    nothing = x._replace(shape=(images, height, width, 0), strides=(0, 0, 0, 1))
    axes = Axis(height, 1, 1, 1, 0), Axis(width, 1, 1, 1, 0)
    empty = whole._replace(axes=axes, x=nothing, w=nothing._replace(shape=(1, 1, 0, n)))
    add_convolution(builder, empty._replace(groups=1, config=None))
    return whole


def plan_transposed_convolution(profile: Profile, views: Views, options: TransposedOptions) -> Plan:
    sliding, is_packed = options.common.sliding, options.common.form is not None
    given = {name: view for name, view in views.items() if not name.startswith(_PHASE)}
    (x, form), groups = require_images(given, options.common.form), sliding.groups
    check_transposed_filter(form.shape, groups)
    if x.shape[3] != form.shape[2]:
        raise ValidationError(
            f"x has shape {x.shape} and w has {form.shape}; x's {x.shape[3]} channels must equal "
            f"w's {form.shape[2]} (x is NHWC and w is [height, width, channels, outputs / groups])"
        )
    down, across = (
        Axis(x.shape[1 + i], form.shape[i], sliding.stride[i], sliding.dilation[i], before)
        for i, (before, _) in enumerate(sliding.padding)
    )
    sides = (
        _output_size(axis.size, axis.taps, sliding, side, options.output_padding[side])
        for side, axis in enumerate((down, across))
    )
    shape = x.shape[0], *sides, groups * form.shape[3]
    out, builder = result_view(views.get("out"), shape, check_floats(views, form)), Builder(profile)
    whole = with_options(convolution_of(views, (down, across), groups, out), options.common)
    if 0 in shape:
        return builder.plan(out)
    if not is_packed:
        whole = whole._replace(w=_as_plain_filter(builder, Tensor.of(views["w"]), groups))

    def phases_of(whole: Convolution) -> list[Convolution]:
        pairs = product(*(phase_taps(a.taps, a.stride, a.dilation) for a in whole.axes))
        phases = (
            _phase(whole, taps, views[phase_name(index)] if is_packed else None)
            for index, taps in enumerate(pairs)
        )
        return [phase for phase in phases if 0 not in phase.out.shape]

    phases = phases_of(whole)
    if sum(prod(phase.out.shape) for phase in phases) < prod(shape):
        phases = phases_of(_add_background(builder, whole))
    multiplies = (p for p in phases if not is_direct(profile, p.filter_shape, groups, form.dtype))
    if any(phase.meets_padding for phase in multiplies):
        phases = _in_one_frame(builder, phases)
    for phase in phases:
        add_convolution(builder, phase)
    return builder.plan(out, in_place=("residual",))
