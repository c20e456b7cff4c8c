"""`conv_transpose2d` on NHWC images."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.filters import read_filter
from clgemm.api.sliding import read_pair, read_sliding
from clgemm.core.activation import Activation, resolve
from clgemm.core.checks import require_bool
from clgemm.core.config import GemmConfig, checked_config
from clgemm.plan.convolution import ConvOptions
from clgemm.plan.transposed_convolution import TransposedOptions, plan_transposed_convolution
from clgemm.runtime.launch import pack_scalars


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    output_padding: int | Sequence[int] = 0,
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
    """PyTorch's `conv_transpose2d`, on NHWC. `w` is [height, width, channels, outputs / groups].

    `padding` crops the result, and `output_padding` extends its bottom and its right side. The
    other arguments are `conv2d`'s.
    """
    weights, form, groups = read_filter(w, groups, transposed=True)
    require_bool("mixed_precision", mixed_precision)
    name, upper, lower = resolve(activation)
    sliding = read_sliding(stride, padding, dilation, groups)
    common = ConvOptions(sliding, form, name, mixed_precision, checked_config(config))
    options = TransposedOptions(common, read_pair("output_padding", output_padding, 0))
    filters = w.phases(sliding.stride, sliding.dilation) if form else {"w": weights}
    values = {"x": x, **filters, "residual": residual, "bias": bias, "out": out}
    scalars = pack_scalars(1, 1, upper, lower)
    return run(plan_transposed_convolution, options, values, queue, wait_for, scalars)
