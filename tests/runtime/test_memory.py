"""What weights and scratch cost, and what running out of memory does."""

import numpy as np
import pytest

import clgemm
from tests.support import assert_product, random, run_python, to_device

MEASURED = """
import gc, resource, numpy as np, pyopencl.array as cl_array, clgemm
MIB = 2**20
def status(field):
    return int(next(s for s in open("/proc/self/status") if s.startswith(field)).split()[1]) / 1024
queue = clgemm.default_queue()
"""
WEIGHTS = """
source = np.ones((4096, 12288), "float32")
for options in {}, {"format": "q8_0"}:
    clgemm.pack(source[:, :1024], **options).to_numpy()
    gc.collect()
    before = status("VmRSS")
    open("/proc/self/clear_refs", "w").write("5")
    weights = clgemm.pack(source, **options)
    peak = status("VmHWM")
    weights.to_numpy()
    gc.collect()
    print(peak - before - weights.nbytes / MIB, status("VmRSS") - before - weights.nbytes / MIB)
    del weights
"""
EXHAUSTED = """
x = cl_array.to_device(queue, np.ones((16384, 8), "f"))
w = np.broadcast_to(np.float32(1), (2**14, 2**14))
assert clgemm.gemm(x[:999], x[:999].T).get()[0, 0] == 8
cap = int(status("VmSize") + 100) * MIB
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for call in "gemm(x, x.T)", "pack(w)", "pack(w, format='q8_0')":
    try:
        eval(f"clgemm.{call}")
    except clgemm.DeviceError as error:
        print(error)
"""


@pytest.fixture
def on_cpu(profile):
    if not profile.is_cpu:
        pytest.skip("the process's own memory says nothing of a GPU's")


def test_weights_cost_their_nbytes_and_packing_64_mib_more(on_cpu):
    # Without the threshold, glibc keeps some freed memory for later.
    lines = run_python(MEASURED + WEIGHTS, MALLOC_MMAP_THRESHOLD_=2**16).splitlines()
    extra, left = np.array([line.split() for line in lines], float).T
    assert len(lines) == 2 and extra.max() < 64 and left.max() < 24


def test_running_out_of_memory_is_a_device_error(on_cpu):
    assert run_python(MEASURED + EXHAUSTED).count("the device cannot allocate") == 3


def test_scratch_can_be_given_back_while_it_is_in_use(queue, rng, gate):
    a, b, config = (
        random(rng, (38, 24)),
        random(rng, (24, 64)),
        clgemm.GemmConfig("reshaped", 2, 2, 2),
    )
    operands = to_device(queue, a, b)
    clgemm.release_scratch()
    result = clgemm.gemm(*operands, config=config, wait_for=[gate.event])
    assert [clgemm.release_scratch() for _ in range(2)] == [a.nbytes + b.nbytes, 0]
    gate.open()
    assert_product(result, a, b)


@pytest.mark.phone_features
@pytest.mark.parametrize("start", [0, 4, 16, 112])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_large_host_arrays_are_right_at_any_address(rng, start, dtype):
    """The two share one allocation, so that lending the second from a boundary meets the first."""
    count, size = 200 * 200, np.dtype(dtype).itemsize
    room = rng.integers(-3, 4, 2 * count + 256).astype(dtype)
    first = (-room.ctypes.data % 128 + start) // size
    a, b = room[first : first + 2 * count].reshape(2, 200, 200)
    for left, right in (a, b), (b[::-1], a.T):
        np.testing.assert_array_equal(clgemm.gemm(left, right), left.astype(int) @ right)
