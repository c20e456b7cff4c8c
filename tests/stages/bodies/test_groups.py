"""Products with quantized weights, through the body for them and through the CPU's."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig, ValidationError
from clgemm.core.config import Problem
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.runtime.images import image_stride
from clgemm.selection import heuristics
from clgemm.stages.decoding import panel_words
from clgemm.stages.limits import config_faults
from tests.gguf_blocks import FORMATS, dequantize, random_blocks
from tests.support import BFLOAT16, FLOAT16, Guarded, assert_product, random, to_device

SIDE_BY_SIDE = GemmConfig(
    "reshaped_rhs", 2, 4, 16, h0=2, rhs_interleave=True, body="groups", work_group=(4, 2), split_k=2
)


def rounded(a):
    """Each run of 32 values, at the nearest of 255 even steps that reach its largest."""
    runs = np.pad(a.astype(np.float32), [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % 32)])
    runs = runs.reshape(*a.shape[:-1], -1, 32)
    step = np.abs(runs).max(axis=-1, keepdims=True) / np.float32(127)
    return (np.rint(runs / step) * step).reshape(*a.shape[:-1], -1)[..., : a.shape[-1]]


@pytest.mark.parametrize(
    ("format", "m"), [(format, 1) for format in FORMATS] + [("q3_k", 70), ("q4_k", 70)]
)
def test_rows_by_gguf_weights(queue, rng, format, m):
    blocks, a = random_blocks(rng, format, 77, 768), random(rng, (m, 768))
    out = Guarded.empty(queue, (m, 77), pad=1)
    clgemm.gemm(Guarded(queue, a, pad=1).array, clgemm.pack_gguf(blocks, format), out=out.array)
    assert_product(out.get(), a, dequantize(blocks, format))


@pytest.mark.parametrize("format", FORMATS)
def test_int8_rows_are_the_only_rounding(rng, format):
    blocks, a = random_blocks(rng, format, 77, 768), random(rng, (1, 768))
    weights = clgemm.pack_gguf(blocks, format, int8_rows=True)
    assert_product(clgemm.gemm(a, weights), rounded(a), dequantize(blocks, format))
    assert_product(clgemm.gemm(a, weights.with_int8_rows(False)), a, dequantize(blocks, format))


@pytest.mark.phone_features
@pytest.mark.parametrize("family", [None, "adreno7"])
def test_every_scale_loads_exactly_beside_float16_rows(rng, pretend, family):
    if family:
        pretend(family=family)
    scales = np.arange(2**16, dtype=np.uint16).view(np.float16)
    scales = scales[np.isfinite(scales)]
    blocks = np.ones((len(scales), 34), np.uint8)
    blocks[:, :2] = scales[:, None].view(np.uint8)
    result = clgemm.gemm(np.eye(1, 32, dtype=np.float16), clgemm.pack_gguf(blocks, "q8_0"))
    np.testing.assert_array_equal(result[0], scales)


@pytest.mark.parametrize(("m", "int8_rows"), [(1, False), (1, True), (9, False)])
@pytest.mark.parametrize("k", [1, 31, 33, 50, 600])
def test_nothing_past_k_is_read(queue, rng, m, int8_rows, k):
    weights = clgemm.pack(random(rng, (k, 21)), format="q4_0", int8_rows=int8_rows)
    a = random(rng, (m, k))
    result = clgemm.gemm(Guarded(queue, a, pad=40).array, weights)
    assert_product(result, rounded(a) if int8_rows else a, weights.to_numpy())


@pytest.mark.parametrize(
    ("m", "dtype", "order", "int8_rows"),
    [
        (3, FLOAT16, "C", False),
        (9, FLOAT16, "C", False),
        (2, BFLOAT16, "F", False),
        (11, FLOAT16, "F", True),
    ],
)
def test_a_whole_layer(queue, profile, rng, m, dtype, order, int8_rows):
    weights = clgemm.pack(random(rng, (100, 37)), format="q8_0", int8_rows=int8_rows)
    a, c, bias = random(rng, (m, 100), dtype), random(rng, (m, 37), dtype), random(rng, 37)
    terms = {"alpha": 0.5, "beta": 2.0, "bias": bias, "activation": "relu"}
    result = clgemm.gemm(Guarded(queue, a, pad=3, order=order).array, weights, c, **terms)
    assert result.dtype == dtype
    rounds = int8_rows and not profile.has_tensor_cores
    assert_product(result, rounded(a) if rounds else a, weights.to_numpy(), c, **terms)


@pytest.mark.parametrize("int8_rows", [False, True])
@pytest.mark.parametrize(("a_batch", "b_batch"), [((3,), (3,)), ((), (2,)), ((2, 1), (3,))])
def test_batches(rng, int8_rows, a_batch, b_batch):
    a = random(rng, (*a_batch, 1, 70))
    weights = clgemm.pack(random(rng, (*b_batch, 70, 9)), format="q4_0", int8_rows=int8_rows)
    assert_product(clgemm.gemm(a, weights), rounded(a) if int8_rows else a, weights.to_numpy())


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 32), (2, 0, 32), (2, 3, 0)])
def test_empty_products(m, n, k):
    weights = clgemm.pack(np.ones((k, n), np.float32), format="q8_0")
    result = clgemm.gemm(np.ones((m, k), np.float32), weights)
    np.testing.assert_array_equal(result, np.zeros((m, n), np.float32), strict=True)
    assert weights.to_numpy().shape == (k, n)


@pytest.mark.parametrize("int8_rows", [False, True])
def test_special_rows_spoil_only_themselves(rng, int8_rows):
    weights = clgemm.pack(random(rng, (64, 20)), format="q4_0", int8_rows=int8_rows)
    a = random(rng, (4, 64))
    a[0, 40], a[1, 3], a[2] = np.nan, np.inf, 0
    a[3] *= 1e-30
    result = clgemm.gemm(a, weights)
    assert np.isnan(result[0]).all() and not np.isfinite(result[1]).any() and not result[2].any()
    assert_product(result[3:], rounded(a[3:]) if int8_rows else a[3:], weights.to_numpy())
    if not int8_rows:
        assert_product(result, a, weights.to_numpy())


@pytest.mark.parametrize(("family", "largest"), [(None, 3e38), ("valhall", 2.0**100)])
def test_the_largest_rows_do_not_overflow_before_they_are_scaled(pretend, profile, family, largest):
    if family:
        pretend(family=family)
    elif not profile.is_cpu:
        pytest.skip("only a CPU takes every finite row")
    weights = clgemm.pack(np.full((64, 20), 1e-3, np.float32), format="q8_0")
    a = np.full((1, 64), largest, np.float32)
    assert_product(clgemm.gemm(a, weights), a, weights.to_numpy())


@pytest.mark.phone_features
@pytest.mark.parametrize(("format", "k", "int8_rows"), [("q4_k", 512, True), ("q4_0", 77, False)])
def test_weights_in_an_image(queue, profile, rng, pretend, format, k, int8_rows):
    if not profile.max_image[0]:
        pytest.skip("the device has no images")
    pretend(family="adreno7")
    config, a = replace(SIDE_BY_SIDE, export_to_image=True), random(rng, (2, 3, k))
    if format == "q4_0":
        weights = clgemm.pack(random(rng, (2, k, 37)), format=format, config=config)
        b = weights.to_numpy()
    else:
        blocks = random_blocks(rng, format, 2 * 37, k).reshape(2, 37, -1)
        weights = clgemm.pack_gguf(blocks, format, int8_rows=True, config=config)
        np.testing.assert_array_equal(weights.to_numpy(), b := dequantize(blocks, format))
    result = clgemm.gemm(to_device(queue, a), weights, config=config)
    assert_product(result, rounded(a) if int8_rows else a, b)


@pytest.mark.parametrize("format", FORMATS)
def test_adreno_reads_usual_weights_through_an_image_of_their_size(format):
    adreno = NAMED_PROFILES["adreno-740"]
    for n, k in (4096, 4096), (4096, 14336), (151936, 2048), (1536, 768):
        info = heuristics.packing(adreno, n, k, format)
        words = image_stride(panel_words(format, k, 4 * info.h0), adreno) / (4 * info.h0)
        depth, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
        assert info.export_to_image or k == 768
        assert not info.export_to_image or 4 * words <= 1.1 * k / depth * size


def test_a_gemm_object_rounds_its_current_rows(queue, rng):
    weights = clgemm.pack(random(rng, (64, 20)), format="q4_0", int8_rows=True)
    rows, a = to_device(queue, np.ones((1, 64), np.float32)), random(rng, (1, 64))
    operation = clgemm.Gemm().configure(rows, weights)
    operation.run(queue).wait()
    rows.set(a)
    operation.run(queue)
    assert_product(operation.out, rounded(a), weights.to_numpy())


@pytest.mark.parametrize(
    ("format", "int8_rows"), [("q4_k", False), ("q6_k", False), ("iq4_nl", True)]
)
def test_the_kernels_of_a_mobile_gpu(queue, rng, pretend, format, int8_rows):
    pretend(family="valhall", driver="rusticl")
    blocks, a = random_blocks(rng, format, 37, 768), random(rng, (3, 768))
    config = replace(SIDE_BY_SIDE, m0=2 if int8_rows else 1)
    weights = clgemm.pack_gguf(blocks, format, int8_rows=int8_rows, config=config)
    result = clgemm.gemm(to_device(queue, a), weights, config=config)
    assert_product(result, rounded(a) if int8_rows else a, dequantize(blocks, format))


@pytest.mark.parametrize("format", ["q8_0", "q6_k"])
def test_the_largest_codes_do_not_saturate_without_a_dot_instruction(pretend, format):
    pretend(dot="none")
    blocks = np.full((16, 34 * 8 if format == "q8_0" else 210), 0x7F, np.uint8)
    if format == "q8_0":
        blocks[:, 1::34] = 0x3C
    else:
        blocks[:, :192], blocks[:, 209] = 0xFF, 0x3C
    a = np.full((1, 256), -127, np.float32)
    result = clgemm.gemm(a, clgemm.pack_gguf(blocks, format, int8_rows=True))
    assert_product(result, a, dequantize(blocks, format))


@pytest.mark.every_driver
@pytest.mark.parametrize(
    ("m", "int8_rows", "config"),
    [(1, False, None), (1, True, None), (9, False, None), (3, False, SIDE_BY_SIDE)],
)
def test_a_tiny_product(queue, rng, m, int8_rows, config):
    weights = clgemm.pack(random(rng, (141, 21)), format="q4_0", int8_rows=int8_rows, config=config)
    a = random(rng, (m, 141))
    result = clgemm.gemm(to_device(queue, a), weights, config=config)
    assert_product(result, rounded(a) if int8_rows else a, weights.to_numpy())


def test_every_device_gets_a_valid_config(profile):
    sizes = [(1, 1, 1), (1, 151936, 896), (3, 64, 2**20), (17, 300, 45), (5000, 4096, 4096)]
    for device in (profile, replace(profile, family="desktop"), *NAMED_PROFILES.values()):
        for name in ("q4_k", "q8_0_a8"):
            for m, n, k in sizes:
                layout = heuristics.packing(device, n, k, name)
                problem = Problem(m, n, k, 1, "float16", name, packed=layout)
                config = heuristics.choose(device, problem)
                assert next(config_faults(device, problem, config), None) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"body": "tile"}, "with q8_0 weights, body='tile'"),
        ({"body": "blocked"}, "stage_rhs=False"),
        ({"kernel": "reshaped"}, "needs a plain a"),
        ({"work_group": (3, 1)}, "work_group's size=3"),
        ({"h0": 4}, "h0=4 conflicts"),
    ],
)
def test_configs_that_cannot_read_the_weights(change, message):
    b = np.ones((32, 32), np.float32)
    weights = clgemm.pack(b, format="q8_0", config=SIDE_BY_SIDE)
    with pytest.raises(ValidationError, match=message):
        clgemm.gemm(b, weights, config=replace(SIDE_BY_SIDE, **change))
