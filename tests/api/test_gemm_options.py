"""`gate`, `out_dtype`, `b_index`, offsets that change, DLPack, shared operands and deep sums."""

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig, ValidationError
from clgemm.core.views import dense
from clgemm.plan import products
from clgemm.plan.matmul import GemmOptions, plan_gemm
from tests.paths import gpu_fields
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    Guarded,
    activate,
    assert_product,
    random,
    to_device,
    to_host,
)


def whole_numbers(rng, shape, dtype=FLOAT32):
    """Their sums are exact in float32."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.every_driver
def test_gate_index_and_out_dtype_together(multiply, rng):
    dtype, queue = multiply.dtype, multiply.queue
    a, b = random(rng, (4, 5, 40), dtype), random(rng, (3, 40, 21), dtype)
    gate, index = random(rng, (4, 1, 21), dtype), np.array([2, 0, 2, 1], np.int32)
    out, on_device = Guarded.empty(queue, (4, 5, 21), FLOAT16, pad=3), to_device(queue, index)
    arguments = multiply.arguments(a, b, gate=gate, activation="silu", out=out.array)
    exact = a.astype(float) @ multiply.used(b).astype(float)[index]
    expected = activate(exact, "silu") * gate.astype(float)
    clgemm.gemm(**arguments, b_index=on_device)
    np.testing.assert_allclose(out.get(), expected, rtol=2e-3, atol=1e-4)
    on_device.set(np.array([3, 0, -1, 2**31 - 1], np.int32))
    clgemm.gemm(**arguments, b_index=on_device)
    assert np.isnan(out.get()[[0, 2, 3]]).all()
    np.testing.assert_allclose(out.get()[1], expected[1], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("a_shape", "index_shape"),
    [((40,), (3,)), ((2, 1, 1, 40), (2, 3)), ((3, 2, 40), ()), ((2, 40), (0,))],
)
def test_an_index_broadcasts_with_the_batch(rng, a_shape, index_shape):
    a, b = random(rng, a_shape), random(rng, (4, 40, 21))
    index = np.asarray(rng.integers(0, 4, index_shape))
    assert_product(clgemm.gemm(a, b, b_index=index), a, b[index])


def test_an_index_picks_8_bit_matrices(queue, rng):
    a, b = random(rng, (3, 2, 41), np.uint8), random(rng, (4, 41, 21), np.int8)
    result = clgemm.gemm(a, b, b_index=to_device(queue, np.array([3, 1, 4], np.int32)))
    assert_product(result[:2], a[:2], b[[3, 1]])
    assert not result[2].any()


@pytest.mark.parametrize("family", ["valhall", "adreno7"])
def test_an_index_never_copies_a_plain_b(queue, profile, pretend, family):
    views = {"a": dense((2, 512, 512), FLOAT32, "a"), "b": dense((2, 512, 512), FLOAT32, "b")}
    gpu = pretend(**gpu_fields(profile, family))
    assert plan_gemm(gpu, views, GemmOptions()).scratch
    views["b_index"] = dense((2,), np.dtype(np.int32), "b_index")
    assert not plan_gemm(gpu, views, GemmOptions()).scratch


@pytest.mark.parametrize(("dtype", "out_dtype"), [(BFLOAT16, FLOAT32), (FLOAT32, BFLOAT16)])
def test_sums_are_rounded_once_to_the_results_type(rng, dtype, out_dtype):
    a, b = (rng.integers(-99, 100, shape).astype(dtype) for shape in ((7, 40), (40, 21)))
    c, gate = whole_numbers(rng, (7, 21), out_dtype), whole_numbers(rng, (21,), dtype)
    expected = ((a.astype(float) @ b.astype(float) + c.astype(float)) * gate.astype(float)).astype(
        out_dtype
    )
    for options in {"out_dtype": out_dtype}, {"out": np.empty((7, 21), out_dtype)}:
        result = clgemm.gemm(a, b, c, gate=gate, **options)
        assert result.dtype == out_dtype and np.array_equal(result, expected)


def test_out_may_be_the_gate(queue, rng):
    a, b, gate = (whole_numbers(rng, shape) for shape in ((7, 40), (40, 21), (7, 21)))
    left, right, out = to_device(queue, a, b, gate)
    assert np.array_equal(clgemm.gemm(left, right, gate=out, out=out).get(), a @ b * gate)


def ones(*shape, dtype=FLOAT32):
    return np.ones(shape, dtype)


BYTES = {"a": ones(2, 3, dtype=np.int8), "b": ones(3, 4, dtype=np.int8)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gate": ones(3, 4)}, r"gate has shape \(3, 4\); it must broadcast"),
        ({"gate": ones(4, dtype=FLOAT16)}, "gate has type float16; use float32"),
        ({"out_dtype": "float64"}, "out_dtype='float64' is not supported"),
        ({"out_dtype": np.int32}, "out_dtype=.* is not supported; use float32 or float16"),
        ({"out_dtype": FLOAT16, "out": ones(2, 4)}, "out has type float32; use float16"),
        ({"b_index": np.int32(0)}, r"with b_index use \[matrices, K, N\]"),
        ({"b": ones(2, 3, 4), "b_index": np.array([0, 2])}, "b_index holds 2; .* use 0 to 1"),
        ({"b": ones(2, 3, 4), "b_index": np.array([-1])}, "b_index holds -1"),
        ({"b": ones(2, 3, 4), "b_index": np.array([2**32])}, f"b_index holds {2**32}"),
        ({"b": ones(2, 3, 4), "b_index": ones(2)}, "b_index has type float32; use int32$"),
        ({"a": ones(3, 2, 3), "b": ones(2, 3, 4), "b_index": ones(2, dtype=int)}, "must broadcast"),
        (BYTES | {"gate": ones(4)}, "^gate is not supported for int8"),
        (BYTES | {"activation": "relu"}, "^activation is not supported for int8"),
        ({"b": BYTES["b"]}, "b has type int8; use float32 or float16 or bfloat16$"),
        ({"a": BYTES["a"]}, "b has type float32; use int8 or uint8$"),
        ({"a": ones(2, 3, dtype=complex)[::-1]}, "a has type complex128"),
        ({"a": ones(2, 3, dtype=object)[::-1]}, "a has type"),
        ({"config": GemmConfig(stage_rhs=1.0)}, "stage_rhs=1.0 is not supported"),
    ],
)
def test_refusals(enqueued, change, words):
    with pytest.raises(ValidationError, match=words):
        clgemm.gemm(**{"a": ones(2, 3), "b": ones(3, 4)} | change)
    assert not enqueued


def test_a_view_at_a_new_offset_reuses_its_plan(multiply, rng, engine):
    dtype = multiply.dtype
    a, b, c = (random(rng, shape, dtype) for shape in ((40, 24), (24, 21), (40, 21)))
    arguments, out = (
        multiply.arguments(a, b, c),
        Guarded.empty(multiply.queue, c.shape, dtype, pad=3),
    )
    engine.plans.clear()
    for row in range(40):
        parts = {"a": arguments["a"], "c": arguments["c"], "out": out.array}
        clgemm.gemm(**arguments | {name: x[row : row + 1] for name, x in parts.items()})
    assert len(engine.plans) <= 64 // dtype.itemsize
    assert_product(out.get(), a, multiply.used(b), c)


def test_a_moved_view_is_checked_though_its_plan_is_known(queue):
    x, w = to_device(queue, ones(8, 16), ones(16, 16))
    clgemm.gemm(x[:2], w, out=x[2:4])
    with pytest.raises(ValidationError, match="out overlaps a"):
        clgemm.gemm(x[:2], w, out=x[1:3])
    outside = type(x)(queue, (2, 16), FLOAT32, data=x.data, offset=7 * 64)
    with pytest.raises(ValidationError, match=r"out reaches from byte 448 to 576, but .* has 512"):
        clgemm.gemm(x[:2], w, out=outside)


class Exported:
    """Offers DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, *arguments, **options):
        return self.array.__dlpack__(*arguments, **options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_anything_with_dlpack_is_a_host_operand(rng):
    a, b, bias = random(rng, (7, 40)), random(rng, (21, 40)).T, random(rng, 21)
    assert_product(clgemm.gemm(Exported(a), Exported(b), bias=Exported(bias)), a, b, bias=bias)
    assert np.array_equal(clgemm.pack(Exported(b)).to_numpy(), b)
    with pytest.raises(ValidationError, match="a is of type Exported, which NumPy cannot read"):
        clgemm.gemm(Exported(a.astype(object)), b)


@pytest.mark.parametrize("columns", [1, 2])
def test_a_shared_a_makes_one_wider_product(queue, rng, columns):
    a, c = random(rng, (2, 1, 3, 3)), random(rng, (2, 500, columns, 3)).swapaxes(2, 3)
    b = random(rng, (2, 500, columns, 3)).swapaxes(2, 3)
    left, right, out = (Guarded(queue, x, strides=[s // 4 for s in x.strides]) for x in (a, b, c))
    whole = clgemm.Gemm().configure(left.array, right.array, out.array, out=out.array)
    whole.run()
    assert f"_3x{500 * columns}x3x2" in whole.config_id
    assert_product(out.get(), a, b, c)


def drift(result, k, term):
    return np.abs(to_host(result).astype(float) / (k * float(term)) - 1).max()


# The second term is among the worst: each addition in the last binade drops almost half an ulp.
@pytest.mark.parametrize(("k", "term"), [(2**18 + 5, 0.1), (16384, 1 + 0.499 * 2**-10)])
def test_deep_sums_do_not_drift(multiply, k, term):
    if multiply.dtype != FLOAT32:
        pytest.skip("the result's own rounding would hide it")
    if multiply.path.name == "image":
        k = min(k, multiply.profile.max_image[0] // 2)
    a, b = np.full((2, k), term, FLOAT32), np.ones((k, 4), FLOAT32)
    assert drift(multiply(a, b), k, a[0, 0] * multiply.used(b[:32])[0, 0]) < 2e-4


def test_forty_million_ones():
    x = np.broadcast_to(np.float32(1), 40_000_000)
    assert clgemm.gemm(x, x) == pytest.approx(4e7, rel=2e-4)


def test_deep_sums_on_windows_and_in_strips(queue, monkeypatch, engine):
    monkeypatch.setattr(products, "PARTS_BYTES", 2000)
    monkeypatch.setattr(engine, "plans", {})
    k, rows = 40_001, np.arange(1, 10, dtype=FLOAT32)[:, None]
    a, b = to_device(queue, np.full((9, k), 0.1, FLOAT32) * rows, np.ones((k, 14), FLOAT32))
    out = Guarded.empty(queue, (9, 14), pad=1)
    blocks = clgemm.LhsInfo(2, 4), clgemm.RhsInfo(3, 4), clgemm.GemmInfo(9, 14, k)
    kernel = clgemm.NativeMatmulKernel().configure(a, b, None, out.array, 1, 0, *blocks)
    first, second = kernel.window.cut("columns", 2)
    kernel.run(queue, first)
    assert np.isnan(out.get()[:, second.columns.start :]).all()
    kernel.run(queue, second)
    assert drift(out.get() / rows, k, 0.1) < 2e-4
