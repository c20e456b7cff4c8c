"""The time that calls cost the host: scripts/python benchmarks/host.py [SECTION...]

A call's figure is the median over bursts of its mean time in the burst, without waiting for the
device. It is taken twice, as a CPU device that runs takes its time from the caller's core.
A new process is timed from outside, start to end, and the best of three counts.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median
from time import perf_counter

from figures import ROOT, on_device, race, report, run_sections

# isort: split
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

import clgemm
from clgemm.runtime.engine import forget_plans

BURST = 25
FIRST_RESULT = (
    "import clgemm, numpy; a = numpy.ones((197, 768), 'float32');"
    "assert clgemm.gemm(a, numpy.ones((768, 768), 'float32'))[0, 0] == 768"
)
queue = clgemm.default_queue()
memory = cl_array.zeros(queue, 4096 * 64, np.float32).data


def _operands(m, n, k):
    return [cl_array.Array(queue, shape, np.float32, data=memory) for shape in ((m, k), (k, n))]


def _microseconds(calls, held):
    times = []
    forget_plans()
    for start in range(0, len(calls), BURST):
        queue.finish()
        gate = cl.UserEvent(queue.context)
        cl.enqueue_marker(queue, [gate] * held)
        begun = perf_counter()
        for call in calls[start : start + BURST]:
            call()
        times.append((perf_counter() - begun) / BURST)
        gate.set_status(cl.command_execution_status.COMPLETE)
    return median(times) * 1e6


def _report_calls(name, calls, most):
    for held, device in (True, "held back"), (False, "running"):
        report(f"{name}, device {device}, us", _microseconds(calls, held), most=most)


def _new_process(**variables):
    begun, command = perf_counter(), [sys.executable, "-c", FIRST_RESULT]
    subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables, check=True
    )
    return perf_counter() - begun


def repeated():
    a, b = _operands(8, 256, 256)
    out, weights = clgemm.gemm(a, b), clgemm.pack(b)
    sizes = {"result_rows": 8, "result_columns": 256, "interior_columns": 256}
    encode = clgemm.MatrixMultiplication(queue.device, **sizes).encode
    for name, call, most in (
        ("gemm", partial(clgemm.gemm, a, b), 40),
        ("gemm with out", partial(clgemm.gemm, a, b, out=out), 40),
        ("gemm with packed weights", partial(clgemm.gemm, a, weights), 40),
        ("encode", partial(encode, queue, a, b, out), 40),
        ("Gemm.run, one launch", partial(clgemm.Gemm().configure(a, b, out=out).run, queue), 10),
    ):
        _report_calls(name, [call] * 40 * BURST, most)


def _ratio(calls, others):
    """The median of a few turns each, with the device held back."""
    return median(_microseconds(calls, True) / _microseconds(others, True) for _ in range(5))


def fronts():
    a, b = _operands(1, 250, 256)
    cache, weights = cl_array.zeros(queue, (40 * BURST, 250), np.float32), clgemm.pack(b)
    moving = [partial(clgemm.gemm, a, weights, out=cache[i : i + 1]) for i in range(len(cache))]
    report(
        "a view at a new offset over a repeated call",
        _ratio(moving, moving[:1] * len(moving)),
        most=1.3,
    )

    x, bytes_ = (
        cl_array.zeros(queue, (1, 8, 8, 16), np.float32),
        cl_array.zeros(queue, (8, 256), np.int8),
    )
    taps, codes = (
        clgemm.pack_conv2d(np.ones((3, 3, 16, 16), np.float32)),
        clgemm.pack(np.ones((256, 256), np.int8)),
    )
    scales = {
        "a_scale": 0.5,
        "a_zero_point": 3,
        "b_scale": np.ones(256, np.float32),
        "out_scale": 2.0,
    }
    plain = [partial(clgemm.gemm, a, weights)] * len(moving)
    for name, call in (
        ("conv2d", partial(clgemm.conv2d, x, taps, padding=1)),
        ("quantized_gemm", partial(clgemm.quantized_gemm, bytes_, codes, **scales)),
    ):
        report(
            f"a repeated {name} over a repeated gemm", _ratio([call] * len(plain), plain), most=1.5
        )


def commands():
    """Chains of products by different weights, against the same kernels launched by hand."""
    for count in 10, 300:
        chain, (x, b) = clgemm.CommandBuffer(queue), _operands(1, 64, 64)
        for _ in range(count):
            x = clgemm.gemm(x, clgemm.pack(b), queue=chain)
        chain.run().wait()

        def bare(launches=chain.recording.commands):
            for kernel, global_size, local_size in launches:
                cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)

        ratio = _ratio([chain.run] * 2 * BURST, [bare] * 2 * BURST)
        report(f"CommandBuffer.run of {count} launches over bare ones", ratio, most=2)


def unseen():
    for axis, name in enumerate("MNK"):
        shapes = (np.roll((size, 64, 64), axis).tolist() for size in range(1, 4097))
        calls = [partial(clgemm.gemm, *_operands(*shape)) for shape in shapes]
        _report_calls(f"gemm with an unseen {name}", calls, 150)


def start():
    report("first result with warm caches, s", min(_new_process() for _ in range(3)), most=0.5)
    with tempfile.TemporaryDirectory() as folder:
        cold = (_new_process(XDG_CACHE_HOME=f"{folder}/{run}") for run in range(3))
        report("first result with cold caches, s", min(cold), most=3)


def _cost(batch, m, n, k):
    """The seconds of a call, and the bytes of its operands and scratch."""
    a, b = (cl_array.zeros(queue, (batch, *sides), np.float32) for sides in ((m, k), (k, n)))
    whole = clgemm.Gemm().configure(a, b)
    return race(call=on_device(whole.run, queue))["call"], whole.scratch_bytes + a.nbytes + b.nbytes


def growth():
    """Ten times the work. The timer gets a margin of a tenth."""
    usual = np.array([1, 197, 768, 768])
    seconds, size = _cost(*usual.tolist())
    for axis, name in enumerate(("the batch", "M", "N", "K")):
        longer, larger = _cost(*(usual * np.roll((10, 1, 1, 1), axis)).tolist())
        report(f"time at ten times {name}", longer / seconds, most=11)
        report(f"memory at ten times {name}", larger / size, most=10)


run_sections(repeated, fronts, commands, unseen, start, growth)
