"""The CPU body for int8 rows. test_groups.py reaches it too, with one row of every format."""

from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig, ValidationError
from clgemm.core.config import Problem
from clgemm.device.cpus import PLAIN_OPENCL
from clgemm.selection import heuristics
from clgemm.stages.bodies.rounded_body import RoundedBody
from clgemm.stages.limits import config_faults
from tests.gguf_blocks import dequantize, random_blocks
from tests.stages.bodies.test_groups import rounded
from tests.support import Guarded, assert_product, random, to_device

SMALL_ITEMS = GemmConfig(
    "reshaped_rhs",
    3,
    4,
    16,
    h0=2,
    rhs_interleave=True,
    body="rounded",
    n_blocks=3,
    item_rows=4,
    item_columns=28,
)


def without_ties(a):
    """OpenCL's division may be 2.5 ulp off, so a value halfway between two codes can get either."""
    runs = a.reshape(-1, 32)
    steps = runs / np.abs(runs).max(axis=1, keepdims=True) * 127
    return np.where(np.abs(steps % 1 - 0.5) < 1e-4, 0, runs).reshape(a.shape)


@pytest.mark.parametrize("format", ["q5_0", "q2_k"])
def test_a_prompt(queue, rng, format):
    blocks, a = random_blocks(rng, format, 109, 512), without_ties(random(rng, (131, 512)))
    weights, out = (
        clgemm.pack_gguf(blocks, format, int8_rows=True),
        Guarded.empty(queue, (131, 109), pad=1),
    )
    clgemm.gemm(Guarded(queue, a, pad=1).array, weights, out=out.array)
    assert_product(out.get(), rounded(a), dequantize(blocks, format))


@pytest.mark.parametrize("split_k", [1, 3])
@pytest.mark.parametrize("n", [1, 13, 28, 29, 61])
def test_each_output_is_finished_once(queue, rng, n, split_k):
    """Adding in place shows a column that two work-items, or two panels of a tile, both take."""
    config = replace(SMALL_ITEMS, split_k=split_k)
    weights = clgemm.pack(random(rng, (300, n)), format="q4_0", int8_rows=True, config=config)
    a, c = random(rng, (14, 300)), random(rng, (14, n))
    out = Guarded(queue, c, pad=2)
    clgemm.gemm(to_device(queue, a), weights, out.array, out=out.array, config=config)
    assert_product(out.get(), rounded(a), weights.to_numpy(), c)


def test_rows_too_deep_for_local_memory_are_split(rng, pretend):
    pretend(local_bytes=2**15)
    weights = clgemm.pack(random(rng, (30000, 70)), format="q4_0", int8_rows=True)
    a = random(rng, (1, 30000))
    assert_product(clgemm.gemm(a, weights), rounded(a), weights.to_numpy())


@pytest.mark.parametrize(("format", "low", "high"), [("q4_0", -8, 7), ("q8_0", -127, 127)])
@pytest.mark.parametrize("instructions", ["no dot product", "none", "signed codes"])
def test_extreme_codes_on_other_cpus(
    profile, pretend, monkeypatch, format, low, high, instructions
):
    if not profile.is_cpu:
        pytest.skip("the instructions are a CPU's")
    older = profile.instructions._replace(byte_dot=False)
    pretend(instructions=older if instructions == "no dot product" else PLAIN_OPENCL)
    if instructions == "signed codes":  # as Arm has them
        monkeypatch.setattr(RoundedBody, "options", lambda *_: (("RHS_SIGNED", 1),))
    b = np.full((64, 2), high, np.float32)
    b[0::32], b[:, 1] = low, low
    a = np.repeat(np.float32([[127, -4 * 127]]), 32, axis=1)
    weights = clgemm.pack(b, format=format, int8_rows=True)
    np.testing.assert_array_equal(clgemm.gemm(a, weights), a @ b)


@pytest.mark.parametrize("cores", [1, 2, 6, 64])
@pytest.mark.parametrize("local_bytes", [2**15, 2**20])
def test_the_heuristic_fits_local_memory_and_uses_every_core(profile, cores, local_bytes):
    cpu = replace(profile, family="cpu", compute_units=cores, local_bytes=local_bytes)
    for m, n, k in [(1, 4096, 4096), (7, 14336, 4096), (200, 4096, 14336), (3000, 2048, 2**18)]:
        problem = Problem(m, n, k, 1, "float32", "q4_k_a8")
        problem = problem._replace(packed=heuristics.packing(cpu, n, k, "q4_k_a8"))
        config = heuristics.choose(cpu, problem)
        assert list(config_faults(cpu, problem, config)) == []
        assert -(-m // config.item_rows) * -(-n // config.item_columns) * config.split_k >= cores


def test_float_rows_are_refused():
    b = np.ones((32, 32), np.float32)
    weights = clgemm.pack(b, format="q8_0", int8_rows=True, config=SMALL_ITEMS)
    with pytest.raises(ValidationError, match="weights with int8_rows"):
        clgemm.gemm(b, weights.with_int8_rows(False), config=SMALL_ITEMS)
