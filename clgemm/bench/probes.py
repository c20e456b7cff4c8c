"""The limits that a device's speed is judged against: its bandwidth and the cost of a launch."""

import numpy as np
import pyopencl as cl

from clgemm.bench.timer import Contestant, time_interleaved
from clgemm.runtime.engine import engine_for
from clgemm.runtime.memory import allocate
from clgemm.runtime.sources import Source

DEFAULT_BYTES = 2**28  # past every cache
_STREAMS = 4
_ONE = np.ones(1, np.float32)


def _stream(queue: cl.CommandQueue, size: int, copy: bool) -> tuple[Contestant, int]:
    """A pass over about `size` bytes, and the bytes it does read."""
    engine = engine_for(queue.context, queue.device)
    profile = engine.profile
    width = 16 if profile.is_cpu else 4
    options = {"WIDTH": width, "STREAMS": _STREAMS, "COPY": copy}
    program = engine.program(Source.of("stream", ("probe",), options))
    length = min(size, profile.max_allocation) // (4 * width * _STREAMS)
    group = 1 if profile.is_cpu else min(256, program.max_group)
    items = profile.compute_units if profile.is_cpu else max(1, length // (2 * group)) * group
    count = max(1, length // items)
    size = items * count * 4 * width * _STREAMS
    source, target = (
        allocate(queue.context, profile, size),
        allocate(queue.context, profile, size if copy else 64),
    )
    cl.enqueue_fill_buffer(queue, source, _ONE, 0, size).wait()
    kernel = program.new_kernel()
    sizes = np.array([items * count, count, 1 if profile.is_cpu else items], np.int32)
    kernel.set_args(source, target, *sizes)

    def launch(keep: object = (source, target)) -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, (items,), (group,))

    return Contestant(launch, queue.finish), size


def _rate(contestant: Contestant, size: int) -> float:
    return size / min(time_interleaved({"": contestant}, rounds=3, burst=4)[""].turns)


def read_bandwidth(queue: cl.CommandQueue, size: int = DEFAULT_BYTES) -> float:
    """Bytes a second when `size` bytes are read again and again."""
    return _rate(*_stream(queue, size, copy=False))


def copy_bandwidth(queue: cl.CommandQueue, size: int = DEFAULT_BYTES) -> float:
    """Bytes read plus bytes written a second, by the faster of a kernel and the driver's copy."""
    by_kernel, size = _stream(queue, size, copy=True)
    rate = _rate(by_kernel, 2 * size)
    del by_kernel
    profile = engine_for(queue.context, queue.device).profile
    source, target = allocate(queue.context, profile, size), allocate(queue.context, profile, size)
    cl.enqueue_fill_buffer(queue, source, _ONE, 0, size).wait()
    by_driver = Contestant(lambda: cl.enqueue_copy(queue, target, source), queue.finish)
    return max(rate, _rate(by_driver, 2 * size))


def launch_latency(queue: cl.CommandQueue) -> float:
    """Seconds to enqueue a kernel with next to nothing to do and wait for it."""
    return time_interleaved({"": _stream(queue, 0, copy=False)[0]})[""].seconds
