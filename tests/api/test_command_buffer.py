"""Recorded calls: what they compute, when, and what they keep alive."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl.tools import ImmediateAllocator, MemoryPool, SVMAllocator

import clgemm
from clgemm import CommandBuffer, ValidationError
from tests.paths import gpu_fields
from tests.support import FLOAT32, assert_held_back, assert_product, random, to_device

STAGED = clgemm.GemmConfig("reshaped", 2, 2, 2, split_k=2)
IMAGE = clgemm.GemmConfig("reshaped_rhs", 2, 4, 4, export_to_image=True)
SOURCE = """
__kernel void add(__global float *x, __global const float *more, float amount, __local int *unused)
{
    x[get_global_id(0)] += amount + (more ? more[get_global_id(0)] : 0);
}
"""
LOCAL = cl.LocalMemory(4)


@pytest.fixture(scope="module")
def add(queue):
    """Its program is dropped, as a user's may be."""
    return cl.Kernel(cl.Program(queue.context, SOURCE).build("-w"), "add")


def pair(rng):
    return random(rng, (37, 23)), random(rng, (23, 51))


@pytest.mark.every_driver
def test_a_network_runs_on_its_operands_current_contents(any_queue, rng, add, enqueued):
    values, up = pair(rng)
    down = random(rng, (51, 23))
    x, commands = to_device(any_queue, values), CommandBuffer(any_queue)
    weights = [to_device(any_queue, w) for w in (up, down)]
    h = clgemm.gemm(x, weights[0], activation="relu", queue=commands)
    for amount in range(1, 9):  # One kernel object, with other values each time.
        commands.launch(add, (h.size,), (1,), h, None, np.float32(amount / 36), LOCAL)
    y = clgemm.gemm(h, weights[1], x, queue=commands)
    assert not enqueued and np.isnan(y.get()).all() and np.isnan(h.get()).all()
    for scale in 1, -2, 3:
        x.set(scale * values)
        event = commands.run()
        assert y.events == h.events == [event]
        expected = (np.maximum(scale * values @ up, 0) + 1) @ down + scale * values
        np.testing.assert_allclose(y.get(), expected, atol=1e-3)
    assert len(enqueued) == 3 * len(commands) >= 30


def test_every_path_can_be_recorded(multiply, rng):
    a, b = (x.astype(multiply.dtype) for x in pair(rng))
    arguments, commands = multiply.arguments(a, b), CommandBuffer()
    result = clgemm.gemm(**arguments, queue=commands)
    commands.run()
    arguments["a"].set(-a)
    commands.run()
    assert_product(result, -a, multiply.used(b))


@pytest.mark.phone_features
def test_an_image_follows_its_matrix(queue, rng):
    a, b = pair(rng)
    (left, right), commands = to_device(queue, a, b), CommandBuffer()
    result = clgemm.gemm(left, right, config=IMAGE, queue=commands)
    for values in b, 2 * b:
        right.set(values)
        commands.run()
        assert_product(result, a, values)


def test_every_front_can_be_recorded(queue, rng, enqueued):
    (a, b), commands = pair(rng), CommandBuffer()
    image, taps = random(rng, (1, 5, 5, 4)), random(rng, (3, 3, 4, 8))
    codes = random(rng, (5, 8), np.uint8), random(rng, (8, 16), np.int8)
    left, right, x, w, *bytes_ = to_device(queue, a, b, image, taps, *codes)
    encoded, whole, parts = (cl_array.empty(queue, (37, 51), FLOAT32) for _ in range(3))
    sizes = {"result_rows": 37, "result_columns": 51, "interior_columns": 23}
    blocks = clgemm.LhsInfo(4, 4), clgemm.RhsInfo(4, 4), clgemm.GemmInfo(37, 51, 23)
    kernel = clgemm.NativeMatmulKernel().configure(left, right, None, parts, 1, 0, *blocks)

    clgemm.MatrixMultiplication(queue.device, **sizes).encode(commands, left, right, encoded)
    clgemm.Gemm().configure(left, right, out=whole, config=STAGED).run(commands)
    for window in kernel.window.split(3):
        kernel.run(commands, window)
    convolved = clgemm.conv2d(x, w, padding=1, queue=commands)
    zero_points = np.full(5, 3)
    sums = clgemm.quantized_gemm(*bytes_, a_zero_point=zero_points, queue=commands)
    zero_points[:] = 9  # It was a constant.
    assert not enqueued
    commands.run()
    for result in encoded, whole, parts:
        assert_product(result, a, b)
    assert np.array_equal(convolved.get(), clgemm.conv2d(image, taps, padding=1))
    assert_product(sums, codes[0] - 3.0, codes[1])


def virtual_allocator(queue):
    if "OpenCL 1." in queue.device.version or not queue.device.svm_capabilities:
        pytest.skip("the device has no shared virtual memory")
    return SVMAllocator(queue.context, 128, queue=queue)


@pytest.mark.parametrize(
    "make", [lambda queue: MemoryPool(ImmediateAllocator(queue)), virtual_allocator]
)
def test_it_and_its_operands_may_be_dropped_while_it_runs(queue, any_queue, rng, gate, add, make):
    (a, b), allocator, commands = pair(rng), make(queue), CommandBuffer(any_queue)
    left, right = (cl_array.to_device(queue, x, allocator) for x in (a - 1, b))
    commands.launch(add, (a.size,), (1,), left, None, np.float32(1), LOCAL)
    result = clgemm.gemm(left, right, config=STAGED, queue=commands)
    commands.run([gate.event])
    del commands, left, right
    gc.collect()
    takers = (
        [cl_array.to_device(queue, np.zeros_like(x), allocator) for x in (a, b)]
        if (isinstance(allocator, MemoryPool))
        else []
    )
    gate.open()
    np.testing.assert_allclose(result.get(), a @ b, atol=1e-4)
    assert not any(x.get().any() for x in takers)


def test_runs_wait_for_new_writes_and_never_overtake_each_other(queue, any_queue, rng, gate, add):
    counter, more = to_device(queue, np.zeros(4, FLOAT32), np.zeros(4, FLOAT32))
    commands, other = CommandBuffer(any_queue), cl.CommandQueue(queue.context)
    for _ in range(100):  # So many that a CPU holds them back until all are enqueued.
        commands.launch(add, (4,), (1,), counter.data, more, np.float32(0), LOCAL)
    commands.run().wait()
    ones = to_device(queue, np.ones(4, FLOAT32))
    more.events.append(cl.enqueue_copy(other, more.data, ones.data, wait_for=[gate.event]))
    events = [commands.run() for _ in range(5)]
    assert_held_back(any_queue, events[-1])
    gate.open()
    events[-1].wait()
    assert (counter.get() == 500).all()


def test_calls_share_one_scratch_and_may_be_added_after_a_run(queue, rng):
    (a, b), commands = pair(rng), CommandBuffer()
    left, right = to_device(queue, a, b)
    small = clgemm.gemm(left[:4], right, config=STAGED, queue=commands)
    commands.run()
    results = [clgemm.gemm(left, right, config=STAGED, queue=commands) for _ in range(3)]
    commands.run()
    one = clgemm.Gemm().configure(left, right, config=STAGED)
    assert commands.recording.scratch.nbytes == one.scratch_bytes
    assert_product(small, a[:4], b)
    for result in results:
        assert_product(result, a, b)


def test_profile_gives_each_calls_time(queue, rng, add):
    commands = CommandBuffer()
    large, small = to_device(queue, random(rng, (600, 600)), random(rng, (8, 8)))
    y = clgemm.gemm(large, large, queue=commands)
    commands.launch(add, (64,), (1,), small, None, np.float32(1), LOCAL)
    commands.run()
    first, second = timings = commands.profile()
    assert (first.name, first.shape) == ("gemm", (600, 600, 600, 1))
    assert (second.name, second.shape, second.config) == ("add", (64,), None)
    assert first.config == clgemm.Gemm().configure(large, large).config
    assert first.seconds > 600**3 / 1e15 and first.launches + second.launches == len(commands)
    assert [line.split()[0] for line in str(timings).splitlines()] == [
        "Call",
        "gemm",
        "add",
        "Total",
    ]
    assert_product(y, large, large)


def test_an_empty_one_gives_an_event_that_waits(gate):
    commands = CommandBuffer()
    event = commands.run([gate.event])
    assert len(commands) == 0
    assert_held_back(commands.queue, event)


def test_a_gpu_is_flushed_while_the_launches_are_enqueued(queue, profile, pretend, enqueued):
    every = pretend(**gpu_fields(profile, "valhall")).quirks.flush_every
    flushed = []

    class Watched(cl.CommandQueue):
        def flush(self):
            flushed.append(len(enqueued))
            super().flush()

    commands, x = CommandBuffer(Watched(queue.context)), to_device(queue, np.eye(4, dtype=FLOAT32))
    for _ in range(2 * every + 1):
        x = clgemm.gemm(x, x, queue=commands)
    commands.run().wait()
    assert np.diff([0, *flushed]).max() <= every and flushed[-1] == len(commands)


def test_refusals(queue, foreign, add):
    commands, x = CommandBuffer(), to_device(queue, np.zeros((4, 4), FLOAT32))
    one = np.float32(1)
    for call, words in (
        (lambda: clgemm.gemm(x, np.eye(4, dtype=FLOAT32), queue=commands), "b is on the host"),
        (lambda: clgemm.gemm(x, x, out=x.get(), queue=commands), "out is on the host"),
        (lambda: clgemm.gemm(x, x, out=x, queue=commands), "out overlaps a"),
        (lambda: clgemm.pack(x, queue=commands), "queue=CommandBuffer"),
        (lambda: commands.launch("add", (4,), None), "kernel='add'"),
        (lambda: commands.launch(add, (4,), None, x), "add takes 4 arguments, not 1"),
        (lambda: commands.launch(add, 4, None, x, x, one, LOCAL), "global_size=4"),
        (lambda: commands.launch(add, (4,), (3,), x, x, one, LOCAL), "must divide"),
        (lambda: commands.launch(add, (2**20,), (2**20,), x, x, one, LOCAL), "too large"),
        (lambda: commands.launch(add, (4,), None, x[1:], x, one, LOCAL), "starts 16 bytes into"),
        (lambda: commands.launch(add, (4,), None, x, x, 1.0, LOCAL), "2 of add is of type float"),
        (lambda: commands.launch(add, (4,), None, x, x.get(), one, LOCAL), "of type ndarray"),
        (lambda: commands.launch(add, (4,), None, x, x, np.float64(1), LOCAL), "2 of add cannot"),
        (
            lambda: commands.launch(add, (4,), None, to_device(foreign, x.get()), x, one, LOCAL),
            "context",
        ),
        (lambda: commands.run([1]), "wait_for="),
        (lambda: CommandBuffer(3), "queue=3"),
    ):
        with pytest.raises(ValidationError, match=words):
            call()
    assert len(commands) == 0
