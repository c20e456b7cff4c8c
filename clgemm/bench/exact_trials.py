"""The cases of `clgemm check` beyond a plain product, on numbers whose results are exact."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.lib.stride_tricks import sliding_window_view

from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.conv2d import conv2d
from clgemm.api.conv_transpose2d import conv_transpose2d
from clgemm.api.filters import pack_conv2d
from clgemm.api.gemm import gemm
from clgemm.api.quantized_conv2d import quantized_conv2d
from clgemm.api.quantized_gemm import quantized_gemm
from clgemm.bench.verify import Array
from clgemm.core.dtypes import FLOAT32
from clgemm.device.profiles import Profile
from clgemm.plan.winograd import METHODS, winning_method

Trial = Callable[[cl.CommandQueue], str | None]  # says what is wrong, if anything
Trials = Iterator[tuple[str, Trial]]


def _whole_numbers(*shapes: tuple[int, ...], dtype: Any = np.float32) -> list[Array]:
    """Small enough that every sum is exact in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def _difference(result: Array, expected: Array, tolerance: float = 0) -> str | None:
    wrong = np.count_nonzero(~(np.abs(result - expected) <= tolerance))
    return f"{wrong} of {expected.size} values are wrong" if wrong else None


def _convolved(x: Array, w: Array) -> Array:
    """In float64, padded to keep its size. A filter one channel deep is depthwise."""
    padded = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = sliding_window_view(padded, (3, 3), (1, 2))  # type: ignore[call-overload,unused-ignore]
    terms = "nhwcij,ijoc->nhwc" if w.shape[2] == 1 else "nhwcij,ijco->nhwo"
    result: Array = np.einsum(terms, patches, w, optimize=True)
    return result


def _epilogue(queue: cl.CommandQueue) -> str | None:
    a, b, c, bias = _whole_numbers((37, 70), (70, 51), (37, 51), (51,))
    result = gemm(a, b, c, alpha=2, beta=-3, bias=bias, activation="relu", queue=queue)
    return _difference(result, np.maximum(2 * (a @ b) - 3 * c + bias, 0))


def _requantized(queue: cl.CommandQueue) -> str | None:
    a, b = _whole_numbers((37, 72), (72, 51), dtype=np.int8)
    scales: dict[str, Any] = {"a_scale": 0.5, "b_scale": 0.25, "out_scale": 1.0}
    zeros: dict[str, Any] = {"a_zero_point": 1, "b_zero_point": -2, "out_zero_point": np.int8(3)}
    result = quantized_gemm(a, b, queue=queue, **scales, **zeros)
    return _difference(result, np.clip(np.rint((a - 1.0) @ (b + 2.0) / 8) + 3, -128, 127))


def _gated_experts(queue: cl.CommandQueue) -> str | None:
    a, b, gate = _whole_numbers((3, 5, 70), (4, 70, 51), (3, 5, 51))
    index = np.array([3, 0, 3], np.int32)
    result = gemm(a, b, gate=gate, b_index=index, out_dtype=np.float16, queue=queue)
    return _difference(result, (a @ b[index] * gate).astype(np.float16))


def _command_buffer(queue: cl.CommandQueue) -> str | None:
    first, second, up, down = _whole_numbers((37, 70), (37, 70), (70, 51), (51, 70))
    x, *weights = (cl_array.to_device(queue, array) for array in (first, up, down))
    commands = CommandBuffer(queue)
    y = gemm(gemm(x, weights[0], queue=commands), weights[1], queue=commands)
    commands.run()
    x.set(second)
    commands.run()
    return _difference(y.get(), second @ up @ down)


def _convolution(groups: int, queue: cl.CommandQueue) -> str | None:
    x, w = _whole_numbers((2, 9, 11, 16), (3, 3, 16 // groups, 16))
    result = conv2d(x, pack_conv2d(w, groups, queue), padding=1, queue=queue)
    return _difference(result, _convolved(x, w))


def _int8_convolution(channels: int, groups: int, queue: cl.CommandQueue) -> str | None:
    x, w = _whole_numbers((2, 9, 11, channels), (3, 3, channels // groups, 16), dtype=np.int8)
    result = quantized_conv2d(x, w, x_zero_point=3, padding=1, groups=groups, queue=queue)
    return _difference(result, _convolved(x - 3.0, w))


def _transposed_convolution(queue: cl.CommandQueue) -> str | None:
    x, w = _whole_numbers((2, 5, 6, 16), (3, 3, 16, 16))
    result = conv_transpose2d(x, w, stride=2, padding=1, queue=queue)
    # It equals a convolution by the flipped filter, with zeros between the pixels.
    spread = np.zeros((2, 9, 11, 16))
    spread[:, ::2, ::2] = x
    return _difference(result, _convolved(spread, w[::-1, ::-1]))


def _winograd(channels: int, side: int, queue: cl.CommandQueue) -> str | None:
    """The transforms have fractions, so this one is only close."""
    x, w = _whole_numbers((1, side, side, channels), (3, 3, channels, channels))
    result = conv2d(x, pack_conv2d(w, queue=queue, winograd=True), padding=1, queue=queue)
    return _difference(result, _convolved(x, w), tolerance=0.1)


def _winograd_tiles(profile: Profile) -> Trials:
    """For each method, the smallest layer on which this device takes it."""
    for method in METHODS:
        for channels, side in product((128, 512), range(5, 50, 2)):
            if winning_method(profile, (1, side, side, channels), channels, FLOAT32) == method:
                kind = "of a plain filter" if method.plain_filter else "convolution"
                yield (
                    f"Winograd {kind}, {method.tile}x{method.tile} tiles",
                    partial(_winograd, channels, side),
                )
                break


def exact_trials(profile: Profile) -> Trials:
    yield "alpha, beta, bias and activation", _epilogue
    yield "int8, requantized", _requantized
    yield "gate, b_index and out_dtype", _gated_experts
    yield "command buffer", _command_buffer
    yield "convolution", partial(_convolution, 1)
    yield "depthwise convolution", partial(_convolution, 16)
    yield "transposed convolution", _transposed_convolution
    yield "int8 convolution", partial(_int8_convolution, 16, 1)
    yield "int8 convolution of 3 channels", partial(_int8_convolution, 3, 1)
    yield "int8 depthwise convolution", partial(_int8_convolution, 16, 16)
    yield from _winograd_tiles(profile)
