"""The tensor-core body for quantized weights. Intel's runtime runs it on a stand-in for ptx.cl."""

from dataclasses import replace

import pytest

import clgemm
from clgemm import GemmConfig
from clgemm.runtime import sources
from tests.gguf_blocks import dequantize, random_blocks
from tests.support import BFLOAT16, FLOAT16, Guarded, assert_product, random

pytestmark = pytest.mark.phone_features  # CI runs these on Intel's runtime.

# Written from the PTX manual's account of each instruction. A sub-group stands for a warp.
STAND_IN = r"""
#undef STAGED
#define STAGED __kernel __attribute__((intel_reqd_sub_group_size(32)))
#define COPY_ASYNC(to, from, inside) \
    (*(__local uint4 *)(to) = (inside) ? *(__global const uint4 *)(from) : (uint4)0)
#define COMMIT_COPIES()
#define AWAIT_COPIES(pending)
#define PICK_BYTES(to, low, high, order) for (int byte = to = 0; byte < 4; ++byte) \
    to |= (upsample((uint)(high), (uint)(low)) >> 8 * ((order) >> 4 * byte & 7) & 255) << 8 * byte
float2 widen(uint pair)
{
    if (LHS_TYPE == F16) return vload_half2(0, (half *)&pair);
    return as_float2((uint2)(pair << 16, pair & 0xFFFF0000));
}
#define SUBTRACT_HALF_PAIRS(to, a, b) vstore_half2(widen(a) - widen(b), 0, (half *)&to)
void MULTIPLY_FRAGMENTS(float *sums, const uint *a, const uint *b)
{
    const uint g = THREAD % 32 / 4, t = THREAD % 4;
    NO_UNROLL for (int i = 0; i < 32; ++i) {
        const int sum = i / 8, upper = i / 4 % 2, lane = i % 4;
        sums[sum] += dot(widen(intel_sub_group_shuffle(a[2 * upper + sum / 2], 4 * g + lane)),
                         widen(intel_sub_group_shuffle(b[upper], 4 * (2 * t + sum % 2) + lane)));
    }
}
"""
LAYOUT = {"n0": 4, "k0": 16, "h0": 16, "rhs_interleave": True}
TEAMS = GemmConfig(
    "reshaped_rhs",
    m0=1,
    body="fragments",
    item_rows=8,
    item_columns=64,
    depth_block=64,
    work_group=(128, 1),
    **LAYOUT,
)
WIDE = replace(TEAMS, m0=2, item_rows=16, item_columns=128, split_k=2)


@pytest.fixture(autouse=True)
def _tensor_cores(queue, profile, pretend, monkeypatch):
    if profile.has_tensor_cores:
        return
    if "cl_intel_required_subgroup_size" not in queue.device.extensions:
        pytest.skip("the device has neither tensor cores nor sub-groups of 32")
    pretend(family="desktop", nvidia_capability=80, local_bytes=48 * 1024)
    read = sources.read_kernel
    monkeypatch.setattr(sources, "read_kernel", lambda n: STAND_IN if n == "ptx" else read(n))


@pytest.mark.parametrize(
    ("format", "dtype", "config", "pad"),
    [("q4_k", FLOAT16, TEAMS, 8), ("q6_k", BFLOAT16, WIDE, 3)],
)
def test_no_weight_is_rounded(queue, rng, format, dtype, config, pad):
    blocks, a = random_blocks(rng, format, 150, 768), random(rng, (19, 768), dtype)
    weights = clgemm.pack_gguf(blocks, format, config=config)
    result = clgemm.gemm(Guarded(queue, a, pad=pad).array, weights, config=config)
    assert_product(result, a, dequantize(blocks, format))


def test_nothing_past_k_is_read(queue, rng):
    weights = clgemm.pack(random(rng, (72, 70)), format="q8_0", config=TEAMS)
    a = random(rng, (3, 72), FLOAT16)
    result = clgemm.gemm(Guarded(queue, a, pad=40).array, weights, config=TEAMS)
    assert_product(result, a, weights.to_numpy())
