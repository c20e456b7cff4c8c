"""`conv2d` on NHWC images."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.filters import read_filter
from clgemm.api.host import as_numpy
from clgemm.api.operands import on_device
from clgemm.api.sliding import read_sliding
from clgemm.core.activation import Activation, resolve
from clgemm.core.checks import require_bool
from clgemm.core.config import GemmConfig, checked_config
from clgemm.device.profiles import Profile
from clgemm.plan import winograd
from clgemm.plan.convolution import ConvOptions, FilterForm, Sliding, plan_convolution
from clgemm.runtime.engine import engine_of
from clgemm.runtime.launch import pack_scalars


@lru_cache(maxsize=1024)
def _winograd_form(
    profile: Profile, shape: tuple[int, ...], form: FilterForm, sliding: Sliding
) -> FilterForm:
    """For images of this shape. One that does not suit the filter is left to the planner."""
    if len(shape) != 4 or shape[3] != form.shape[2] or max(*sliding.stride, *sliding.dilation) > 1:
        return form
    images, height, width, channels = map(int, shape)
    (top, bottom), (left, right) = sliding.padding
    outputs = images, height + top + bottom - 2, width + left + right - 2, form.shape[3]
    if min(outputs) <= 0:
        return form
    return form._replace(winograd=winograd.winning_method(profile, outputs, channels, form.dtype))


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
    weights, form, groups = read_filter(w, groups)
    require_bool("mixed_precision", mixed_precision)
    name, upper, lower = resolve(activation)
    sliding = read_sliding(stride, padding, dilation, groups)
    if form and w.winograd and config is None and x is not None:
        operand = on_device(x)
        shape = operand.view.shape if operand else as_numpy("x", x).shape
        form = _winograd_form(engine_of(w.queue).profile, shape, form, sliding)
        weights = w.for_winograd(form.winograd) if form.winograd else weights
    options = ConvOptions(sliding, form, name, mixed_precision, checked_config(config))
    values = {"x": x, "w": weights, "residual": residual, "bias": bias, "out": out}
    return run(plan_convolution, options, values, queue, wait_for, pack_scalars(1, 1, upper, lower))
