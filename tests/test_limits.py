"""The limits of docs/limits.md. Past them the refusal takes next to no time or memory."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import clgemm
from clgemm.core.checks import MAX_INDEX, MAX_SIZE
from clgemm.plan.batches import MAX_LOOPS
from tests.support import ROOT, assert_product, random, run_python

# The cap is set once the driver has started, a little above what the process then holds.
CAPPED = """
import resource, time, numpy as np, pyopencl.array as cl_array, clgemm
queue = clgemm.default_queue()
one = np.ones(1, "float32")
data = cl_array.to_device(queue, one).data
host = lambda *shape, dtype="float32": np.broadcast_to(one.astype(dtype), shape)
def device(*shape):
    return cl_array.Array(queue, shape, "float32", data=data, strides=(0,) * len(shape))
like = lambda *shape: clgemm.MatrixDescriptor(*shape, "float32")
def validate(*arguments, **options):
    raise clgemm.ValidationError(clgemm.Gemm.validate(*arguments, **options).message)
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2**28, held + 2**28))
for call in CALLS:
    start = time.process_time()
    try:
        eval(call)
        print("accepted")
    except (clgemm.ValidationError, MemoryError) as error:
        print(repr(error) if time.process_time() - start < 2 else "slow")
"""
PAST = {
    "clgemm.gemm(host(2**30 + 1, 1), host(1, 1))": f"the limit is {MAX_SIZE} a dimension",
    "clgemm.gemm(device(1, 2**30 + 1), device(2**30 + 1, 1))": "a dimension",
    "clgemm.gemm(host(2**16, 1), host(1, 2**16))": f"the limit is {MAX_INDEX}",
    "clgemm.gemm(device(2**16, 1), device(1, 2**16))": f"the limit is {MAX_INDEX}",
    "clgemm.gemm(device(2**20, 1, 1, 1), device(2**20, 1, 1))": f"the limit is {MAX_INDEX}",
    "clgemm.gemm(host(1, 2**18, dtype='int8'), host(2**18, 1, dtype='int8'))": "overflow int32",
    "clgemm.pack(host(2**16, 2**16))": f"the limit is {MAX_INDEX}",
    "clgemm.pack(host(2**17, 2**17), format='q8_0')": "elements",
    "clgemm.pack(host(2**10, 2**10), config=clgemm.GemmConfig(h0=2**20))": "elements",
    "validate(like(2**16, 2**16), like(2**16, 1))": f"the limit is {MAX_INDEX}",
    "validate(like(8, 2**10), like(2**10, 2**20), config=clgemm.GemmConfig(m0=8, split_k=256))": (
        "partial sums"
    ),
    "clgemm.gemm(*(np.ones((*s * 7, 1, 1), 'f') for s in ((4, 1), (1, 4))))": "batch dimensions",
}


def test_past_a_limit_the_refusal_is_quick_under_a_memory_cap():
    printed = run_python(f"CALLS = {list(PAST)}" + CAPPED).splitlines()
    wrong = {
        call: line
        for (call, words), line in zip(PAST.items(), printed, strict=True)
        if words not in line
    }
    assert not wrong


def test_more_than_one_allocation_holds_is_refused(pretend, enqueued):
    pretend(max_allocation=2**16)
    small, large = np.ones((200, 1), np.float32), np.ones((200, 200), np.float32)
    for a, b in (small, small.T), (large, small):
        with pytest.raises(clgemm.ValidationError, match=r"160000 bytes; .* at most 65536"):
            clgemm.gemm(a, b)
    assert not enqueued


@pytest.mark.parametrize("kind", ["float32", "int8", "q4_0"])
def test_weights_larger_than_one_allocation_just_work(pretend, rng, kind):
    dtype, format = ("float32", kind) if kind == "q4_0" else (kind, None)
    a, b = random(rng, (2, 3, 256), dtype), random(rng, (2, 256, 1001), dtype)
    pretend(max_allocation=2**18)
    weights = clgemm.pack(b, format=format)
    assert len(weights.shards) > 1 and max(shard.nbytes for shard in weights.shards) <= 2**18
    assert format or np.array_equal(weights.to_numpy(), b)
    if kind == "int8":
        scales = np.arange(1.0, 1002)
        result = clgemm.quantized_gemm(a, weights, a_zero_point=5, a_scale=1, b_scale=scales)
        np.testing.assert_allclose(result, (a - 5.0) @ b * scales, rtol=1e-6)
    else:
        bias, index = random(rng, 1001), np.array([1, 0])
        result = clgemm.gemm(a, weights, bias=bias, b_index=index)
        assert_product(result, a, weights.to_numpy()[index], bias=bias)


def test_offsets_past_2_to_the_31_bytes_are_right(multiply, rng, profile):
    """Only the pages that hold the operands are ever touched."""
    if profile.max_allocation < 2**32 + 2**20:
        pytest.skip("the device allocates less than 4 GiB at once")

    queue, dtype = multiply.queue, multiply.dtype
    far = min(2**32, (MAX_INDEX - 2**20) * dtype.itemsize)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, far + 2**20)
    values, arrays = [random(rng, shape, dtype) for shape in ((37, 23), (23, 51), (37, 51))], []
    for index, x in enumerate(values):
        offset = far + index * 2**16
        cl.enqueue_copy(queue, buffer, x, dst_offset=offset)
        arrays.append(cl_array.Array(queue, x.shape, dtype, data=buffer, offset=offset))
    multiply(*arrays, out=arrays[2])
    result = np.empty_like(values[2])
    cl.enqueue_copy(queue, result, buffer, src_offset=offset, wait_for=arrays[2].events)
    assert_product(result, values[0], multiply.used(values[1]), values[2])


def test_the_documented_limits_are_the_codes():
    text = (ROOT / "docs" / "limits.md").read_text()
    for limit in MAX_SIZE, MAX_INDEX, MAX_LOOPS:
        assert f"{limit:,}" in text
