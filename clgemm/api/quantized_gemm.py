"""`quantized_gemm`: 8-bit operands with zero points and scales, as ONNX defines their product."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.scales import read_scales
from clgemm.core.activation import Activation
from clgemm.core.config import GemmConfig, checked_config
from clgemm.plan.requantization import QuantizedOptions, plan_quantized_gemm
from clgemm.runtime.engine import engine_of

_NAMES = "a_scale", "a_zero_point", "b_scale", "b_zero_point", "out_scale", "out_zero_point"


def quantized_gemm(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    a_scale: Any = None,
    a_zero_point: Any = 0,
    b_scale: Any = None,
    b_zero_point: Any = 0,
    out_scale: Any = None,
    out_zero_point: Any = None,
    activation: Activation | str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | CommandBuffer | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """The exact sums `(a - a_zero_point) @ (b - b_zero_point) + bias`, in int32.

    With both operands' scales, their real value as floats, after `activation`. With `out_scale`
    too, that value in 8 bits: `saturate(round(value / out_scale) + out_zero_point)`, ties to even.
    """
    values = {"a": a, "b": b, "bias": bias, "out": out}
    engine = engine_of(queue_of(queue, values.values()))
    given = a_scale, a_zero_point, b_scale, b_zero_point, out_scale, out_zero_point
    scales, on_device = read_scales(engine, _NAMES, given, activation, out_dtype)
    options = QuantizedOptions(scales.quantization, scales.activation, checked_config(config))
    values |= on_device
    return run(
        plan_quantized_gemm, options, values, queue, wait_for, scales.scalars, scales.constants
    )
