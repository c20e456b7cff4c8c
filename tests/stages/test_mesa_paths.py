"""Code that only Mesa compiles is ordinary OpenCL C, so any driver can check it."""

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig
from tests.paths import gpu_fields
from tests.support import Guarded, assert_product, random


@pytest.fixture(autouse=True)
def _as_mesa(engine, profile, pretend, monkeypatch):
    pretend(**gpu_fields(profile, "valhall"), driver="rusticl")
    monkeypatch.setattr(engine, "programs", {})


@pytest.mark.parametrize(
    "config",
    [
        GemmConfig("native", 3, 4, 4, n_blocks=2),
        GemmConfig("reshaped", 8, 4, 4, lhs_transpose=True, rhs_transpose=False),
        GemmConfig("native", 2, 4, 4, body="dot", work_group=(4, 1)),
        GemmConfig(body="local", item_rows=16, item_columns=16, depth_block=16, work_group=(32, 1)),
    ],
    ids=["plain", "packed", "dot", "local"],
)
def test_ragged_tiles_with_a_whole_epilogue(queue, rng, config):
    a, b, c, bias = (random(rng, shape) for shape in [(2, 11, 39), (39, 14), (2, 11, 14), (14,)])
    out = Guarded.empty(queue, c.shape, np.float32)
    options = {"beta": 2.0, "bias": bias, "activation": "relu"}
    clgemm.gemm(Guarded(queue, a, pad=1).array, b, c, out=out.array, config=config, **options)
    assert_product(out.get(), a, b, c, **options)


@pytest.mark.parametrize("k", [39, 40])
def test_halves_are_widened_as_they_are_fetched(rng, profile, pretend, k):
    pretend(**gpu_fields(profile, "intel"), driver="rusticl", fp16=False)
    a, b = random(rng, (11, k), np.float16), random(rng, (k, 20), np.float16)
    assert_product(clgemm.gemm(a, b), a, b)


def test_an_unrolled_loop_leaves_blocks_and_a_tail(queue, rng):
    a, b = random(rng, (9, 4 * 32 + 8 + 3)), random(rng, (4 * 32 + 8 + 3, 14))
    layouts = {"lhs_transpose": True, "lhs_interleave": True, "rhs_interleave": True}
    config = GemmConfig("reshaped", v0=2, h0=2, n_blocks=2, rhs_transpose=False, **layouts)
    assert_product(clgemm.gemm(a, b, config=config), a, b)


@pytest.mark.parametrize(("format", "order"), [("q8_0", "C"), ("q4_0", "F")])
def test_quantized_weights_read_a_word_at_a_time(queue, rng, format, order):
    a = np.asarray(random(rng, (5, 110)), order=order)
    weights = clgemm.pack(random(rng, (110, 22)), format=format, queue=queue)
    assert_product(clgemm.gemm(a, weights), a, weights.to_numpy())
