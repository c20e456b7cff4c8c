from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clgemm.core.config import Problem, RhsInfo
from clgemm.device.profiles import Profile, named_profile
from clgemm.selection import heuristics
from clgemm.stages.limits import config_faults

PLAIN = Profile(
    "a GPU",
    "desktop",
    compute_units=24,
    max_group=256,
    max_group_sides=(256,) * 3,
    local_bytes=32768,
)
AMPERE = replace(
    PLAIN, nvidia_capability=86, max_group=1024, max_group_sides=(1024,) * 3, local_bytes=49152
)
HOPPER = replace(AMPERE, nvidia_capability=90, compute_units=132)
OTHERS = [
    named_profile(name) for name in ("Intel Iris Xe Graphics", "AMD Radeon RX 7900 XTX", "Apple M1")
]
TYPES = [(name, name) for name in ("float32", "float16", "bfloat16", "int8")]
TYPES += [("float32", "float16"), ("uint8", "int8"), ("float32", "q4_0"), ("float16", "q8_0")]
SIZES = st.integers(1, 20) | st.integers(1, 20_000)


@given(
    st.sampled_from([PLAIN, AMPERE, HOPPER, *OTHERS]),
    st.tuples(SIZES, SIZES, SIZES, st.integers(1, 16)),
    st.sampled_from(TYPES),
    st.tuples(*[st.sampled_from(["row", "column", "strided"])] * 3),
    st.booleans(),
)
def test_every_choice_is_valid(profile, sizes, types, orders, packed):
    packed = packed or types[1].startswith("q")
    info = heuristics.packing(profile, *sizes[1:3], types[1]) if packed else None
    problem = Problem(*sizes, *types, *orders, info)
    assert not list(config_faults(profile, problem, heuristics.choose(profile, problem)))


@pytest.mark.parametrize(
    ("profile", "dtype", "b_dtype", "body"),
    [
        (HOPPER, "float16", "float16", "tensor"),
        (AMPERE, "bfloat16", "bfloat16", "tensor"),
        (AMPERE, "uint8", "int8", "tensor"),
        (HOPPER, "float32", "float32", "local"),
        (HOPPER, "float32", "bfloat16", "local"),
        (replace(AMPERE, nvidia_capability=75), "float16", "float16", "local"),
        (PLAIN, "float16", "float16", "local"),
    ],
)
def test_tensor_cores_run_only_what_they_multiply_exactly(profile, dtype, b_dtype, body):
    assert heuristics.choose(profile, Problem(2048, 2048, 2048, 1, dtype, b_dtype)).body == body


@pytest.mark.parametrize("profile", OTHERS, ids=lambda profile: profile.family)
@pytest.mark.parametrize("m", [1, 3, 8, 16, 100, 4096])
def test_other_makers_get_local_tiles_that_fit_their_registers(profile, m):
    config = heuristics.choose(profile, Problem(m, 4096, 4096))
    assert config.body == "local"
    assert config.m0 * config.n0 * config.n_blocks <= profile.quirks.staged_sums


def test_a_layout_that_cannot_be_staged_is_still_multiplied():
    problem = Problem(100, 100, 100, packed=RhsInfo(3, 3))
    assert not list(config_faults(HOPPER, problem, heuristics.choose(HOPPER, problem)))


def test_only_a_deep_product_with_few_results_splits_k():
    assert heuristics.choose(HOPPER, Problem(32, 32, 100_000)).split_k > 1
    assert heuristics.choose(HOPPER, Problem(4096, 4096, 4096)).split_k == 1
