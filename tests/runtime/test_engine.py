"""Events, scratch, caches, threads and memory."""

import gc
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clgemm
from clgemm.runtime import engine as engines
from clgemm.runtime import ledger, memory, programs, scratch
from clgemm.runtime.sources import Source
from tests.support import (
    FLOAT16,
    FLOAT32,
    assert_held_back,
    assert_product,
    random,
    run_python,
    to_device,
)

# Packs both sides and splits K, so it uses every kind of scratch.
STAGED = clgemm.GemmConfig("reshaped", 2, 2, 2, split_k=2)


def pair(rng, dtype=FLOAT32):
    return random(rng, (37, 23), dtype), random(rng, (23, 51), dtype)


def written_later(queue, values, gate):
    """An array of NaN, into which another queue copies `values` once the gate opens."""
    array, source = to_device(queue, np.full_like(values, np.nan), values)
    other = cl.CommandQueue(queue.context, queue.device)
    array.events.append(cl.enqueue_copy(other, array.data, source.data, wait_for=[gate.event]))
    return array


@pytest.mark.parametrize("late", ["a", "b", "c", "out", "wait_for"])
def test_a_call_waits_for_events_and_does_not_block(multiply, any_queue, rng, gate, late):
    shapes = {"a": (37, 23), "b": (23, 51), "c": (37, 51), "out": (37, 51)}
    values = {name: random(rng, shape, multiply.dtype) for name, shape in shapes.items()}
    if late == "b" and multiply.path.pack:
        gate.open()  # Weights are quantized on the host, so that call has to wait.
    multiply(
        **values, queue=any_queue
    ).finish()  # Compiling would hide a launch that came too early.
    given = {**values, "out": to_device(any_queue, values["out"])}
    if late == "wait_for":
        given[late] = [gate.event]
    else:
        given[late] = written_later(any_queue, values[late], gate)
    arguments = multiply.arguments(**given, queue=any_queue)
    assert clgemm.gemm(**arguments) is given["out"]
    if gate.event.command_execution_status:
        assert_held_back(any_queue, given["out"].events[-1])
    gate.open()
    assert_product(given["out"], values["a"], multiply.used(values["b"]), values["c"])


def test_a_chain_of_calls_needs_no_wait(any_queue, rng):
    x, b = random(rng, (37, 23)), random(rng, (23, 23)) / 5
    chain, weights = to_device(any_queue, x, b)
    for _ in range(30):
        chain, x = clgemm.gemm(chain, weights, config=STAGED), x @ b
    np.testing.assert_allclose(chain.get(), x, atol=1e-3 * abs(x).max())


def test_many_writes_to_one_output_do_not_block(any_queue, rng, gate):
    a, b = pair(rng)
    left, right, out = to_device(any_queue, a, b, np.zeros((37, 51), np.float32))
    out.events.append(gate.event)
    for _ in range(64):
        clgemm.gemm(left, right, out, out=out)
    gate.open()
    np.testing.assert_allclose(out.get() / 64, a @ b, atol=1e-4)


def test_a_held_back_call_does_not_hold_up_another_queue(queue, any_queue, rng, gate):
    a, b = pair(rng)
    held = clgemm.gemm(*to_device(any_queue, a, b), config=STAGED, wait_for=[gate.event])
    free = clgemm.gemm(*to_device(queue, -a, b), config=STAGED)
    assert_product(free, -a, b)
    gate.open()
    assert_product(held, a, b)


def test_scratch_is_not_reused_too_early(multiply, any_queue, rng):
    a, b = pair(rng, multiply.dtype)
    arguments, queues = multiply.arguments(a, b), (multiply.queue, any_queue)
    scales = [2.0 ** (i % 7) for i in range(200)]
    results = [
        clgemm.gemm(**arguments | {"a": cl_array.Array(queues[i % 2], a.shape, a.dtype, data=data)})
        for i, data in enumerate(filled(any_queue, a * scale) for scale in scales)
    ]
    first = results[0].get()
    assert_product(first, a, multiply.used(b))
    for result, scale in zip(results, scales, strict=True):
        np.testing.assert_allclose(result.get() / scale, first, atol=1e-6)


def filled(queue, values):
    """A buffer, made without waiting for any queue."""
    return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)


def test_pooled_inputs_may_be_dropped_at_once(queue, any_queue, rng, gate):
    (a, b), pool = pair(rng), MemoryPool(ImmediateAllocator(queue))
    pooled = (cl_array.to_device(queue, x, pool) for x in (a, b))
    result = clgemm.gemm(*pooled, queue=any_queue, wait_for=[gate.event])
    takers = [cl_array.to_device(queue, np.zeros_like(x), pool) for x in (a, b)]
    gate.open()
    assert_product(result, a, b)
    assert result.allocator is pool and not any(x.get().any() for x in takers)


def test_scratch_is_reused_and_no_larger_than_the_job(queue, rng, engine, monkeypatch):
    monkeypatch.setattr(engine, "pool", scratch.ScratchPool(engine.context, engine.profile))
    a, b = to_device(queue, random(rng, (38, 24)), random(rng, (24, 64)))
    clgemm.gemm(a, b, config=STAGED)
    [member] = engine.pool.members
    buffers = list(member.buffers)
    assert sum(x.size for x in buffers) == a.nbytes + b.nbytes + 2 * 38 * 64 * 4
    for rows in range(38, 0, -1):
        clgemm.gemm(a[:rows], b, config=STAGED)
    assert engine.pool.members == [member] and member.buffers == buffers


def test_caches_tell_contexts_and_types_apart(queue, foreign, rng):
    for dtype in FLOAT32, FLOAT16, FLOAT32:
        for other in queue, foreign:
            a, b = pair(rng, dtype)
            assert_product(clgemm.gemm(*to_device(other, a, b)), a, b)


def test_eight_threads_build_each_program_once(foreign, monkeypatch):
    other, start = foreign, Barrier(8)
    built, build = Counter(), programs.build

    def counted(context, device, source):
        built[source] += 1
        return build(context, device, source)

    def work(seed):
        a, b = pair(np.random.default_rng(seed))
        on_device = to_device(other, a, b)
        start.wait()
        results = [clgemm.gemm(*on_device, config=config) for config in (None, STAGED) * 20]
        for result in (*results, clgemm.gemm(a, b, queue=other)):
            assert_product(result, a, b)

    monkeypatch.setattr(programs, "build", counted)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert set(built.values()) == {1}


def test_a_failed_build_is_a_device_error_with_the_log(engine):
    with pytest.raises(clgemm.DeviceError, match=r"(?s)failed to build.*no_such_type"):
        engine.program(Source.of("none", ("common",), {"VALUE_T": "no_such_type"}))


def test_no_memory_is_a_device_error(queue, profile):
    if profile.nvidia_capability:
        pytest.skip("NVIDIA's driver accepts any size, and allocates at first use")
    with pytest.raises(clgemm.DeviceError, match=f"cannot allocate {2**50} bytes"):
        memory.allocate(queue.context, profile, 2**50)


def test_new_shapes_and_calls_leave_python_memory_flat(queue, rng, engine, monkeypatch):
    monkeypatch.setattr(engines, "MAX_PLANS", 64)
    monkeypatch.setattr(engine, "plans", {})
    a, b = to_device(queue, random(rng, (4100, 23)), random(rng, (23, 51)))

    def traced_after(rows):
        for count in rows:
            clgemm.gemm(a[:count], b, config=STAGED).finish()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    traced_after([2])
    tracemalloc.start()
    try:
        before, after = traced_after(range(2, 200)), traced_after(range(200, 1200))
    finally:
        tracemalloc.stop()
    assert after - before < 300_000 and len(engine.plans) <= 64


def test_calls_and_contexts_leave_the_process_flat():
    code = """
import gc, resource, numpy as np, pyopencl as cl, pyopencl.array as cl_array, clgemm
from clgemm.runtime import engine
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
def work(queue, calls):
    a, b = (cl_array.to_device(queue, np.ones(s, "float32")) for s in ((37, 23), (23, 51)))
    for _ in range(calls):
        clgemm.gemm(a, b).finish()
queue = clgemm.default_queue()
work(queue, 500)
before = peak()
work(queue, 10_000)
print(peak() - before)
for _ in range(50):  # Sizes of zero build nothing, which keeps this quick.
    empty = np.ones((0, 0), "float32")
    context = cl.Context([queue.device])
    clgemm.gemm(empty, empty, queue=cl.CommandQueue(context))
gc.collect()
print(sum(isinstance(x, (engine.Engine, cl.Context)) for x in gc.get_objects()))
"""
    megabytes, alive = map(int, run_python(code).split())
    assert megabytes < 8  # The results alone would be 72.
    assert alive < 3 * engines.MAX_ENGINES  # An engine and a context each would be 100.


@pytest.mark.every_driver
def test_a_result_written_on_another_queue_arrives_without_a_flush(queue, rng):
    (a, b), other = pair(rng), cl.CommandQueue(queue.context)
    left, right, out = to_device(queue, a, b, np.zeros((37, 51), np.float32))
    whole = clgemm.Gemm().configure(left, right, out=out)
    for start in (
        lambda: clgemm.gemm(left, right, out=out, queue=other),
        lambda: clgemm.gemm(left, right, out=out, queue=other, wait_for=[]),
        lambda: whole.run(other),
    ):
        start()
        deadline = time.monotonic() + 120
        while ledger.is_pending(out.events[-1]):
            assert time.monotonic() < deadline, "the work was never started"
            time.sleep(0.01)
    assert_product(out, a, b)


# In a process of its own, because the wait that this guards against holds the interpreter's lock.
PENDING_UPLOAD = """
import numpy as np, pyopencl as cl, pyopencl.array as cl_array
from clgemm import *

queue, ones = default_queue(), np.ones((8, 8), np.float32)
a, c = cl_array.to_device(queue, ones), cl_array.to_device(queue, ones)
infos = LhsInfo(4, 4), RhsInfo(4, 4), GemmInfo(8, 8, 8)
for run in (
    lambda: gemm(a, a, c, out=c),
    Gemm().configure(a, a, c, out=c).run,
    NativeMatmulKernel().configure(a, a, c, c, 1, 1, *infos).run,
):
    gate = cl.UserEvent(queue.context)
    c.add_event(cl.enqueue_copy(queue, c.data, 2 * ones, is_blocking=False, wait_for=[gate]))
    run()
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert (c.get() == 10).all()
"""


def test_a_pending_upload_to_the_output_does_not_block_the_call():
    run_python("import signal; signal.alarm(120)" + PENDING_UPLOAD)
