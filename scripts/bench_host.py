"""The time that calls cost the host, against its targets: scripts/python scripts/bench_host.py

A call's figure is the median over bursts of its mean time in the burst, without waiting for the
device. A new process is timed from outside, start to end, and the best of three counts.
"""

import os
import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter

import numpy as np
import pyopencl.array as cl_array

import clgemm
from clgemm.runtime.engine import engine_for

BURSTS, BURST = 40, 25
FIRST_RESULT = (
    "import clgemm, numpy; a = numpy.ones((197, 768), 'float32');"
    "assert clgemm.gemm(a, numpy.ones((768, 768), 'float32'))[0, 0] == 768"
)


def per_call(queue, calls):
    """Microseconds. `calls` are BURSTS x BURST functions."""
    times = []
    for start in range(0, len(calls), BURST):
        queue.finish()
        begun = perf_counter()
        for call in calls[start : start + BURST]:
            call()
        times.append((perf_counter() - begun) / BURST)
    return median(times) * 1e6


def new_process(**variables):
    begun = perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_RESULT], env=os.environ | variables, check=True)
    return perf_counter() - begun


def figures():
    queue = clgemm.default_queue()
    engine, count = engine_for(queue.context, queue.device), BURSTS * BURST
    big = cl_array.zeros(queue, (2, 4096 * 64), np.float32)

    def operands(m, n, k):
        return [
            cl_array.Array(queue, shape, np.float32, data=big.base_data)
            for shape in ((m, k), (k, n))
        ]

    a, b = operands(8, 256, 256)
    out, weights = clgemm.gemm(a, b), clgemm.pack(b)
    whole = clgemm.Gemm().configure(a, b, out=out)
    for name, call, target in (
        ("gemm, us", lambda: clgemm.gemm(a, b), 40),
        ("gemm with out, us", lambda: clgemm.gemm(a, b, out=out), 40),
        ("gemm with packed weights, us", lambda: clgemm.gemm(a, weights), 40),
        ("Gemm.run, us a launch", lambda: whole.run(queue), 10),
    ):
        yield name, per_call(queue, [call] * count), target

    for axis, name in enumerate("MNK"):
        pairs = [operands(*np.roll((size, 64, 64), axis).tolist()) for size in range(1, 4097)]
        calls = [lambda pair=pair: clgemm.gemm(*pair) for pair in pairs]
        engine.programs.clear()
        engine.plans.clear()
        yield f"gemm with an unseen {name}, us", per_call(queue, calls), 150
        yield f"programs built for {name} from 1 to 4096", len(engine.programs), 8

    yield "first result with warm caches, s", min(new_process() for _ in range(3)), 0.5
    with tempfile.TemporaryDirectory() as folder:
        cold = (new_process(XDG_CACHE_HOME=f"{folder}/{run}") for run in range(3))
        yield "first result with cold caches, s", min(cold), 3


if __name__ == "__main__":
    missed = 0
    for name, figure, target in figures():
        missed += figure > target
        print(f"{name:42}{figure:8.3g}   target {target:<5}{'MISSED' * (figure > target)}")
    sys.exit(missed > 0)
