"""The time that a GPU itself takes over a call, however long the host takes to enqueue it."""

from collections.abc import Callable
from functools import cache
from statistics import median

import pyopencl.array as cl_array

import clgemm
from clgemm.bench.timer import Contestant, sample

Call = Callable[[], object]


@cache
def _long_product(burst: int) -> tuple[Call, float]:
    """A call that keeps an H100 busy for 40 us for each call of a burst, and its seconds."""
    queue = clgemm.default_queue()
    a = cl_array.zeros(queue, (2048, 256 * burst), "float32")
    gemm = clgemm.Gemm().configure(a, a.T, out=cl_array.empty(queue, (2048, 2048), "float32"))
    return gemm.run, median(sample(Contestant(gemm.run, queue.finish)) for _ in range(15))


def device_seconds(call: Call, burst: int) -> float:
    """Seconds a call: what a burst of them adds to a long product that they queue up behind."""
    long_product, seconds = _long_product(burst)

    def both() -> None:
        long_product()
        for _ in range(burst):
            call()

    return (sample(Contestant(both, clgemm.default_queue().finish)) - seconds) / burst
