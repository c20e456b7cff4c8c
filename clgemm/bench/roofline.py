"""The timings of `clgemm check`: a few products against the limits that the device shows."""

from functools import partial
from typing import NamedTuple

import pyopencl as cl

from clgemm.api.gemm import gemm
from clgemm.bench.peak import peak_flops
from clgemm.bench.probes import launch_latency, read_bandwidth
from clgemm.bench.timer import Contestant, time_interleaved
from clgemm.bench.workload import Workload
from clgemm.device.discovery import profile_of
from clgemm.selection.shape import Shape

_SLOW_DEVICE = 30e9  # FLOPS, below which smaller shapes keep the timings short


class Limits(NamedTuple):
    flops: float
    half_flops: float | None
    bandwidth: float  # bytes read a second
    latency: float  # seconds


class Speed(NamedTuple):
    shape: Shape
    seconds: float | None = None
    peak_share: float | None = None
    bandwidth_share: float | None = None  # counting B alone, where there is one row
    fault: str | None = None


def measure_limits(queue: cl.CommandQueue) -> Limits:
    halves = peak_flops(queue, halves=True) if profile_of(queue.device).fp16 else None
    return Limits(peak_flops(queue), halves, read_bandwidth(queue, 2**27), launch_latency(queue))


def timed_shapes(limits: Limits) -> list[Shape]:
    side = 256 if limits.flops < _SLOW_DEVICE else 1024
    shapes = [Shape(side, side, side), Shape(128, 2 * side, side, packed=True)]
    if limits.half_flops:
        shapes.append(Shape(side, side, side, dtype="float16", half_math=True))
    rows = [Shape(1, 4 * side, 4 * side, b_dtype=kind, packed=True) for kind in ("", "q4_0")]
    return shapes + rows


def measure_speed(shape: Shape, limits: Limits, queue: cl.CommandQueue) -> Speed:
    work = Workload(shape, queue)
    b = work.b()
    call = partial(gemm, work.a, b, out=work.out, mixed_precision=not shape.half_math)
    seconds = time_interleaved({"": Contestant(call, queue.finish)})[""].seconds
    peak = limits.half_flops if shape.half_math and limits.half_flops else limits.flops
    streamed = b.nbytes / seconds / limits.bandwidth if shape.m == 1 else None
    fault = work.reference.fault(work.result())
    return Speed(shape, seconds, shape.flops / seconds / peak, streamed, fault)
