"""Many rows by quantized weights, which are expanded in strips."""

from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig
from clgemm.core.config import rhs_fields
from clgemm.core.views import Packing, View, dense
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.plan.expansion import STRIP
from clgemm.plan.matmul import GemmOptions, plan_gemm
from clgemm.runtime.launch import Launch
from clgemm.selection import heuristics
from clgemm.stages.decoding import panel_words
from tests.gguf_blocks import FORMATS, dequantize, random_blocks
from tests.stages.bodies.test_groups import rounded
from tests.support import FLOAT16, FLOAT32, Guarded, assert_product, random

MALI = NAMED_PROFILES["mali-g610"]
NVIDIA = replace(MALI, family="desktop", nvidia_capability=80, dot="ptx", local_bytes=48 * 1024)


def in_strips(weights):
    return GemmConfig("reshaped_rhs", body="expanded", item_columns=64, **rhs_fields(weights.info))


@pytest.mark.phone_features
@pytest.mark.parametrize(
    ("family", "format", "dtype", "int8_rows"),
    [
        ("valhall", "q5_k", FLOAT16, False),
        ("valhall", "q6_k", FLOAT32, True),
        ("adreno7", "q5_0", FLOAT32, True),
    ],
)
def test_a_layer_in_strips(queue, rng, pretend, family, format, dtype, int8_rows):
    pretend(family=family, dot="khr")
    blocks, a = random_blocks(rng, format, 150, 512), random(rng, (21, 512), dtype)
    weights = clgemm.pack_gguf(blocks, format, int8_rows=int8_rows)
    c, bias, out = random(rng, (21, 150), dtype), random(rng, 150), Guarded.empty(queue, (21, 150))
    clgemm.gemm(a, weights, c, bias=bias, out=out.array, config=in_strips(weights))
    b = dequantize(blocks, format)
    assert_product(out.get(), rounded(a) if int8_rows else a, b, c, bias=bias)


def test_each_matrix_of_a_batch_and_those_that_an_index_picks(rng):
    weights = clgemm.pack(random(rng, (3, 45, 150)), format="q8_0")
    a, b, index = random(rng, (3, 5, 45)), weights.to_numpy(), np.array([2, 0, 2], np.int32)
    assert_product(clgemm.gemm(a, weights, config=in_strips(weights)), a, b)
    assert_product(clgemm.gemm(a, weights, b_index=index, config=in_strips(weights)), a, b[index])


def plan(profile, m, n, k, format, fits=True, **options):
    info = heuristics.packing(profile, n, k, format)
    packing = Packing(info, panel_words(format, k, 4 * info.h0), format, fits_float16=fits)
    views = {"a": dense((m, k), FLOAT16, "a"), "b": View((k, n), (0, 0), 0, FLOAT32, packing, "b")}
    return plan_gemm(profile, views, GemmOptions(**options))


@pytest.mark.parametrize("gpu", ["mali-g610", "adreno-740"])
@pytest.mark.parametrize("format", ["q4_k", "q8_0_a8"])
def test_scratch_is_bounded_and_the_rows_are_reshaped_once(gpu, format):
    planned = plan(NAMED_PROFILES[gpu], 512, 32000, 4096, format)
    launches = [step for step in planned.steps if isinstance(step, Launch)]
    assert planned.scratch[STRIP] <= 1.2 * 2**25
    assert sum(step.source.entry == "expand" for step in launches) > 1
    assert sum(step.source.entry in ("reshape", "round_rows") for step in launches) <= 1


@pytest.mark.parametrize(
    ("m", "options", "body"),
    [
        (512, {}, "expanded"),
        (100, {}, "fragments"),
        (512, {"fits": False}, "fragments"),
        (512, {"out_dtype": FLOAT32}, "fragments"),
    ],
)
def test_tensor_cores_get_rounded_weights_only_where_that_is_safe(m, options, body):
    ((_, config),) = plan(NVIDIA, m, 4096, 4096, "q4_0", **options).choices
    assert config.body == body


@pytest.mark.parametrize("format", FORMATS)
def test_weights_that_are_said_to_fit_float16_do(rng, format):
    fitting = []
    for scale in (2.0**-23, 2.0**-9, 2.0**-4, 2.0**3, 2.0**12, 2.0**15):
        weights = clgemm.pack_gguf(random_blocks(rng, format, 16, 256, scale), format)
        fitting.append(weights.operand.view.packing.fits_float16)
        if fitting[-1]:
            b = weights.to_numpy()
            assert (np.abs(b.astype(np.float16) - b) <= 2.0**-11 * np.abs(b)).all()
    assert not fitting[-1] and (format == "mxfp4" or all(fitting[:2]))
