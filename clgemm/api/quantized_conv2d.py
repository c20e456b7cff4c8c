"""`quantized_conv2d`: 8-bit images and filters with zero points and scales, as in ONNX."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.filters import read_filter
from clgemm.api.scales import read_scales
from clgemm.api.sliding import read_sliding
from clgemm.core.activation import Activation
from clgemm.core.config import GemmConfig, checked_config
from clgemm.core.errors import ValidationError
from clgemm.plan.quantized_convolution import QuantizedConvOptions, plan_quantized_convolution
from clgemm.runtime.engine import engine_of

_NAMES = tuple(
    f"{operand}_{term}"
    for operand in ("x", "w", "out", "residual")
    for term in ("scale", "zero_point")
)


def quantized_conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    x_scale: Any = None,
    x_zero_point: Any = 0,
    w_scale: Any = None,
    w_zero_point: Any = 0,
    out_scale: Any = None,
    out_zero_point: Any = None,
    activation: Activation | str | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | None = None,
    residual: Any = None,
    residual_scale: Any = None,
    residual_zero_point: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | CommandBuffer | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """The exact sums `convolution(x - x_zero_point, w - w_zero_point) + bias`, in int32.

    With both operands' scales, their real value as floats, plus the residual's, after `activation`.
    With `out_scale` too, that value in 8 bits, as `quantized_gemm` rounds it. Padding is real zero.
    """
    weights, form, groups = read_filter(w, groups)
    sliding = read_sliding(stride, padding, dilation, groups)
    if residual is None and (residual_scale is not None or residual_zero_point is not None):
        name = "residual_zero_point" if residual_scale is None else "residual_scale"
        raise ValidationError(f"{name} needs residual; pass both, or neither")
    values = {"x": x, "w": weights, "residual": residual, "bias": bias, "out": out}
    engine = engine_of(queue_of(queue, values.values()))
    given = x_scale, x_zero_point, w_scale, w_zero_point, out_scale, out_zero_point
    scales, on_device = read_scales(
        engine, _NAMES, (*given, residual_scale, residual_zero_point), activation, out_dtype
    )
    options = QuantizedConvOptions(
        scales.quantization,
        sliding,
        form,
        scales.activation,
        checked_config(config),
        residual_scale is not None,
    )
    values |= on_device
    return run(
        plan_quantized_convolution,
        options,
        values,
        queue,
        wait_for,
        scales.scalars,
        scales.constants,
    )
