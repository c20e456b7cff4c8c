"""The most arithmetic that a device does in a second."""

import numpy as np
import pyopencl as cl

from clgemm.bench.timer import Contestant, sample, time_interleaved
from clgemm.runtime.engine import engine_for
from clgemm.runtime.memory import allocate
from clgemm.runtime.sources import Source

_DEPTH = 8
_LAUNCH_SECONDS = 0.02  # Long against a launch, and short against a watchdog.


def peak_flops(queue: cl.CommandQueue, halves: bool = False) -> float:
    """In float32, or with `halves` in the float16 arithmetic of a device that has it."""
    engine = engine_for(queue.context, queue.device)
    profile, scalar = engine.profile, "half" if halves else "float"
    # A CPU needs many chains to fill its pipelines, and a GPU many work-items.
    width, chains = (profile.vector_width, 12) if profile.is_cpu else (4, 4)
    options: dict[str, int | str] = {"SCALAR": scalar, "VECTOR": f"{scalar}{width}"}
    options |= {"HALVES": halves, "CHAINS": chains, "DEPTH": _DEPTH}
    program = engine.program(Source.of("peak", ("peak",), options))
    group = 1 if profile.is_cpu else min(128, program.max_group)
    items = group * profile.compute_units * (8 if profile.is_cpu else 64)
    zeros = np.zeros((chains + 1) * width, np.float32)
    out = allocate(queue.context, profile, zeros.nbytes, zeros)
    kernel = program.new_kernel()
    launch = Contestant(
        lambda: cl.enqueue_nd_range_kernel(queue, kernel, (items,), (group,)), queue.finish
    )
    for rounds in (2**power for power in range(24)):
        kernel.set_args(out, np.int32(rounds), np.float32(0.5), np.float32(1))
        too_deep = 0 < profile.max_depth < 4 * rounds * _DEPTH * chains
        if too_deep or min(sample(launch), sample(launch)) > _LAUNCH_SECONDS:
            break
    seconds = min(time_interleaved({"": launch})[""].turns)
    return float(2 * items * rounds * _DEPTH * chains * width / seconds)
