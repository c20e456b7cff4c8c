"""`clgemm check`: every kernel family against NumPy, and timings against the device's limits."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import sliding_window_view

from clgemm.api.conv2d import conv2d, pack_conv2d
from clgemm.api.gemm import gemm
from clgemm.api.quantized_gemm import quantized_gemm
from clgemm.bench.peak import peak_flops
from clgemm.bench.probes import launch_latency, read_bandwidth
from clgemm.bench.timer import Contestant, sample, time_interleaved
from clgemm.bench.verify import Array
from clgemm.bench.workload import Workload
from clgemm.core.config import GemmConfig
from clgemm.core.errors import Error
from clgemm.device.discovery import profile_of
from clgemm.device.profiles import Profile
from clgemm.selection.shapes import Shape

Trial = Callable[[cl.CommandQueue], str | None]  # says what is wrong, if anything

_SLOW_DEVICE = 30e9  # FLOPS, below which smaller shapes keep the check to a minute


class Limits(NamedTuple):
    flops: float
    half_flops: float | None
    bandwidth: float  # bytes read a second
    latency: float  # seconds


class Speed(NamedTuple):
    shape: Shape
    seconds: float | None
    peak_share: float | None
    bandwidth_share: float | None  # counting B alone, where there is one row
    fault: str | None


def _prepared(
    shape: Shape, config: GemmConfig | None, queue: cl.CommandQueue
) -> tuple[Contestant, int, str | None]:
    """The call, the bytes of its B, and what is wrong with its result."""
    work = Workload(shape, queue)
    b, mixed = work.b(config), not shape.half_math
    call = partial(gemm, work.a, b, out=work.out, mixed_precision=mixed, config=config)
    contestant = Contestant(call, queue.finish)
    sample(contestant)
    return contestant, b.nbytes, work.reference.fault(work.result())


def _product(config: GemmConfig | None = None, *sizes: int, **storage: Any) -> Trial:
    shape = Shape(*(sizes or (37, 51, 70)), **storage)  # type: ignore[arg-type,unused-ignore]
    return lambda queue: _prepared(shape, config, queue)[2]


def _whole_numbers(*shapes: tuple[int, ...], dtype: Any = np.float32) -> list[Array]:
    """Small enough that every sum is exact in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def _difference(result: Array, expected: Array) -> str | None:
    wrong = np.count_nonzero(result != expected)
    return f"{wrong} of {expected.size} values are wrong" if wrong else None


def _epilogue(queue: cl.CommandQueue) -> str | None:
    a, b, c, bias = _whole_numbers((37, 70), (70, 51), (37, 51), (51,))
    result = gemm(a, b, c, alpha=2, beta=-3, bias=bias, activation="relu", queue=queue)
    return _difference(result, np.maximum(2 * (a @ b) - 3 * c + bias, 0))


def _requantized(queue: cl.CommandQueue) -> str | None:
    a, b = _whole_numbers((37, 72), (72, 51), dtype=np.int8)
    scales = {"a_scale": 0.5, "b_scale": 0.25, "out_scale": 1.0}
    zeros = {"a_zero_point": np.int8(1), "b_zero_point": np.int8(-2), "out_zero_point": np.int8(3)}
    result = quantized_gemm(a, b, queue=queue, **scales, **zeros)  # type: ignore[arg-type,unused-ignore]
    return _difference(result, np.clip(np.rint((a - 1.0) @ (b + 2.0) / 8) + 3, -128, 127))


def _convolution(groups: int, queue: cl.CommandQueue) -> str | None:
    x, w = _whole_numbers((2, 9, 11, 16), (3, 3, 16 // groups, 16))
    result = conv2d(x, pack_conv2d(w, groups, queue), padding=1, queue=queue)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = sliding_window_view(padded, (3, 3), (1, 2))  # type: ignore[call-overload,unused-ignore]
    terms = "nhwcij,ijco->nhwo" if groups == 1 else "nhwcij,ijoc->nhwc"
    return _difference(result, np.einsum(terms, patches, w))


def trials(profile: Profile) -> dict[str, Trial]:
    """Those with a config run that kernel on every device; the others run the device's own."""
    lanes = GemmConfig("native", 2, 2, 4, body="dot", work_group=(16, 1))
    found: dict[str, Trial] = {
        "float32": _product(),
        "batch of transposed matrices": _product(None, 19, 24, 40, 5, a_order="column"),
        "one row": _product(None, 1, 200, 1030),
        "dot products along K": _product(lanes, 3, 50, 530, b_order="column"),
        "alpha, beta, bias and activation": _epilogue,
        "both operands packed, K split": _product(GemmConfig("reshaped", split_k=3)),
        "float16": _product(None, 128, 128, 128, dtype="float16"),
        "bfloat16": _product(None, 128, 128, 128, dtype="bfloat16"),
        "int8": _product(dtype="int8"),
        "int8, requantized": _requantized,
        "Q8_0 weights": _product(None, 9, 70, 128, b_dtype="q8_0", packed=True),
        "convolution": partial(_convolution, 1),
        "depthwise convolution": partial(_convolution, 16),
    }
    if profile.fp16:
        found["half arithmetic"] = _product(dtype="float16", half_math=True)
    if profile.max_image[0]:
        image = GemmConfig("reshaped_rhs", 2, 8, 4, rhs_transpose=False, export_to_image=True)
        found["float32 image"] = _product(image)
        found["float16 image"] = _product(image, dtype="float16")
    return found


def run_trial(trial: Trial, queue: cl.CommandQueue) -> str | None:
    """A kernel that does not build is a finding too, and the others still run."""
    try:
        return trial(queue)
    except (Error, cl.Error) as error:
        return str(error)


def measure_limits(queue: cl.CommandQueue) -> Limits:
    halves = peak_flops(queue, halves=True) if profile_of(queue.device).fp16 else None
    return Limits(peak_flops(queue), halves, read_bandwidth(queue, 2**27), launch_latency(queue))


def speeds(queue: cl.CommandQueue, limits: Limits) -> Iterator[Speed]:
    side = 256 if limits.flops < _SLOW_DEVICE else 1024
    shapes = [Shape(side, side, side), Shape(128, 2 * side, side, packed=True)]
    if limits.half_flops:
        shapes.append(Shape(side, side, side, dtype="float16", half_math=True))
    shapes += [Shape(1, 4 * side, 4 * side, b_dtype=kind, packed=True) for kind in ("", "q4_0")]
    for shape in shapes:
        try:
            contestant, size, fault = _prepared(shape, None, queue)
            seconds = time_interleaved({"": contestant}, warm=False)[""].seconds
        except (Error, cl.Error) as error:
            yield Speed(shape, None, None, None, str(error))
            continue
        peak = limits.half_flops if shape.half_math and limits.half_flops else limits.flops
        streamed = size / seconds / limits.bandwidth if shape.m == 1 else None
        yield Speed(shape, seconds, shape.flops / seconds / peak, streamed, fault)
