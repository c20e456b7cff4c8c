"""8-bit operands: exact sums from `gemm`, and `quantized_gemm` against ONNX's definition."""

from itertools import product

import numpy as np
import onnxruntime
import pyopencl as cl
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import clgemm
from clgemm import GemmConfig, ValidationError
from tests.support import Guarded, activate, assert_product, random, to_device, to_host

SIGNS = list(product((np.int8, np.uint8), repeat=2))
PLAIN = {
    "a_scale": 1.0,
    "a_zero_point": 0,
    "b_scale": 1.0,
    "b_zero_point": 0,
    "out_scale": 1.0,
    "out_zero_point": 0,
}


def run_onnx(runner, operator, inputs, out_type):
    def declare(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)

    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    graph = helper.make_graph(
        [helper.make_node(operator, list(inputs), ["y"])],
        operator,
        [declare(name, value.dtype) for name, value in inputs.items()],
        [declare("y", np.dtype(out_type))],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return runner(model.SerializeToString()).run(None, inputs)[0]


def parameters(rng, a_type, b_type, n):
    return {
        "a_scale": np.float32(0.02),
        "a_zero_point": random(rng, (), a_type) | a_type(1),
        "b_scale": rng.uniform(0.005, 0.02, n).astype(np.float32),
        "b_zero_point": random(rng, n, b_type),
        "out_scale": np.float32(0.4),
        "out_zero_point": a_type(11),
    }


def expected(a, b, bias, p):
    """ONNX's MatMulInteger, then the rounding that its QuantizeLinear specifies."""
    inputs = {"a": a, "b": b, "za": p["a_zero_point"], "zb": p["b_zero_point"]}
    sums = run_onnx(ReferenceEvaluator, "MatMulInteger", inputs, np.int32) + bias
    scaled = np.float32(sums) * np.float32(p["a_scale"] * p["b_scale"] / p["out_scale"])
    point = p["out_zero_point"]
    limits = np.iinfo(point.dtype)
    return np.clip(np.rint(scaled) + point, limits.min, limits.max).astype(point.dtype)


@pytest.mark.parametrize(("a_type", "b_type"), SIGNS)
def test_sums_are_exact_up_to_the_depth_that_is_refused(rng, a_type, b_type):
    a, b = random(rng, (37, 23), a_type), random(rng, (23, 51), b_type)
    assert_product(clgemm.gemm(a, b), a, b)
    x, y = (-128 if dtype == np.int8 else 255 for dtype in (a_type, b_type))
    k = (2**31 - 1) // abs(x * y)
    a, b = np.full((37, k + 1), x, a_type), np.full((k + 1, 51), y, b_type)
    assert (clgemm.gemm(a[:, 1:], b[1:]) == k * x * y).all()
    with pytest.raises(ValidationError, match=f"K={k + 1} could overflow int32"):
        clgemm.gemm(a, b)


@pytest.mark.every_driver
def test_equals_onnxruntime(rng):
    a, b = random(rng, (37, 64), np.uint8), random(rng, (64, 51), np.uint8)
    p = parameters(rng, np.uint8, np.uint8, 51)
    names = list(p)
    inputs = {"a": a, **{x: p[x] for x in names[:2]}, "b": b, **{x: p[x] for x in names[2:]}}
    theirs = run_onnx(onnxruntime.InferenceSession, "QLinearMatMul", inputs, np.uint8)
    assert theirs.min() == 0 and theirs.max() == 255
    np.testing.assert_array_equal(clgemm.quantized_gemm(a, b, **p), theirs, strict=True)


@pytest.mark.parametrize(("a_type", "b_type"), SIGNS[1:3])
def test_b_on_the_host_on_the_device_and_packed(queue, rng, a_type, b_type):
    a, b = random(rng, (37, 64), a_type), random(rng, (64, 51), b_type)
    bias, p = rng.integers(-9999, 9999, 51, np.int32), parameters(rng, a_type, b_type, 51)
    for weights in (b, to_device(queue, b), clgemm.pack(b)):
        out = Guarded.empty(queue, (37, 51), a_type, pad=2)
        on_device = to_device(queue, a, bias)
        clgemm.quantized_gemm(on_device[0], weights, on_device[1], out=out.array, **p)
        np.testing.assert_array_equal(out.get(), expected(a, b, bias, p))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3, 37, 64), (64, 51)),
        ((2, 1, 37, 64), (3, 64, 51)),
        ((64,), (3, 64, 51)),
        ((3, 37, 64), (64,)),
        ((37, 0), (0, 51)),
        ((0, 64), (64, 51)),
        ((37, 64), (64, 0)),
    ],
)
def test_shapes_follow_matmul(queue, rng, a_shape, b_shape):
    a, b = random(rng, a_shape, np.uint8), random(rng, b_shape, np.int8)
    n = b_shape[-1] if len(b_shape) > 1 else 1
    bias, p = rng.integers(-9999, 9999, n, np.int32), parameters(rng, np.uint8, np.int8, n)
    result = clgemm.quantized_gemm(a, to_device(queue, b), bias, **p)
    np.testing.assert_array_equal(result, expected(a, b, bias, p), strict=True)


def test_a_split_k_is_requantized_once(rng):
    a, b = random(rng, (5, 70), np.uint8), random(rng, (70, 9), np.int8)
    p = parameters(rng, np.uint8, np.int8, 9)
    result = clgemm.quantized_gemm(a, b, config=GemmConfig(split_k=3), **p)
    np.testing.assert_array_equal(result, expected(a, b, 0, p))


def test_ties_go_to_even_before_the_zero_point_and_the_rest_saturates():
    a, b = np.array([[1], [3], [5], [-1], [-3]], np.int8), np.array([[1, 127]], np.int8)
    p = PLAIN | {"b_scale": [0.5, 1e30], "out_zero_point": np.uint8(101)}
    result = clgemm.quantized_gemm(a, b, **p)
    assert result.dtype == np.uint8
    assert result.T.tolist() == [[101, 103, 103, 101, 99], [255, 255, 255, 0, 0]]


def test_terms_that_cancel_may_pass_int32_on_the_way():
    a, b = np.full((1, 33000), 255, np.uint8), np.full((33000, 2), 255, np.uint8)
    p = PLAIN | {"a_zero_point": 254, "b_zero_point": 254, "out_scale": 1000.0}
    assert clgemm.quantized_gemm(a, b, **p).tolist() == [[33, 33]]


def test_a_call_waits_for_events_without_blocking(queue, rng):
    a, b = random(rng, (37, 64), np.uint8), random(rng, (64, 51), np.int8)
    p, weights = parameters(rng, np.uint8, np.int8, 51), clgemm.pack(b)
    rows, gate = to_device(queue, np.zeros_like(a)), cl.UserEvent(queue.context)
    other = cl.CommandQueue(queue.context)
    written = cl.enqueue_copy(other, rows.data, a, wait_for=[gate], is_blocking=False)
    try:
        result = clgemm.quantized_gemm(rows, weights, wait_for=iter([written]), **p)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(to_host(result), expected(a, b, 0, p))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a_scale": 0}, "a_scale holds 0.0; use a positive"),
        ({"b_scale": [1, np.nan, 1]}, "b_scale holds nan"),
        ({"out_scale": "1"}, "out_scale='1' is not supported"),
        ({"a_scale": 1e30, "out_scale": 1e-30}, "out_scale holds inf"),
        ({"a_scale": [1.0] * 5}, r"a_scale has shape \(5,\); .* each of the rows"),
        ({"b_zero_point": [0, 0]}, "b_zero_point has shape .* each of the columns"),
        ({"a_zero_point": 128}, "a_zero_point holds 128; for int8 use -128 to 127"),
        ({"out_zero_point": 0.5}, "out_zero_point=0.5 .* use an integer"),
        ({"a_zero_point": 127, "b_zero_point": 127}, "K=40000 could overflow .* at most 33025"),
        ({"a": np.ones((2, 40000), np.float32)}, "a has type float32"),
        ({"bias": np.ones(3, np.float32)}, "bias has type float32"),
        ({"out": np.ones((2, 3), np.int32)}, "out has type int32"),
        ({"config": GemmConfig(swap_operands=True)}, "swap_operands=True"),
    ],
)
def test_refusals(change, message):
    operands = {"a": np.ones((2, 40000), np.int8), "b": np.ones((40000, 3), np.int8)}
    with pytest.raises(ValidationError, match=message):
        clgemm.quantized_gemm(**operands | PLAIN | change)


def test_zero_points_without_scales_give_matmulintegers_sums(rng):
    a, b = random(rng, (3, 3), np.uint8), random(rng, (3, 3), np.int8)
    inputs = {"a": a, "b": b, "a_zero_point": np.uint8(42), "b_zero_point": np.int8(-26)}
    theirs = run_onnx(ReferenceEvaluator, "MatMulInteger", inputs, np.int32)
    np.testing.assert_array_equal(clgemm.quantized_gemm(**inputs), theirs, strict=True)


@pytest.mark.parametrize("on_device", [False, pytest.param(True, marks=pytest.mark.every_driver)])
def test_scales_by_row_and_by_column_of_a_batch(queue, rng, on_device):
    a, b = random(rng, (2, 5, 24), np.uint8), random(rng, (2, 24, 21), np.int8)
    bias = random(rng, 21)
    p = {
        "a_scale": rng.uniform(0.01, 0.02, (2, 5, 1)).astype(np.float32),
        "a_zero_point": random(rng, 5, np.uint8),
        "b_scale": rng.uniform(0.01, 0.02, (2, 1, 21)).astype(np.float32),
        "b_zero_point": random(rng, (2, 1, 21), np.int8),
    }
    sums = (a - p["a_zero_point"][:, None].astype(int)) @ (b - p["b_zero_point"].astype(int))
    real = sums * p["a_scale"].astype(float) * p["b_scale"]
    placed = {name: to_device(queue, x) for name, x in p.items()} if on_device else p
    result = clgemm.quantized_gemm(a, clgemm.pack(b), bias, activation="gelu", **placed)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, activate(real + bias, "gelu"), rtol=1e-5, atol=1e-5)

    out = {"out_scale": np.array(0.125, np.float32), "out_zero_point": np.array(-3, np.int8)}
    placed |= {name: to_device(queue, x) for name, x in out.items()} if on_device else out
    codes = clgemm.quantized_gemm(a, b, **placed)
    assert codes.dtype == np.int8
    assert np.abs(codes - np.clip(real * 8 - 3, -128, 127)).max() < 0.501


def test_an_activation_applies_before_the_output_is_quantized(rng):
    a, b = random(rng, (5, 24), np.int8), random(rng, (24, 21), np.int8)
    p = {"a_scale": 2**-6, "b_scale": 2**-6, "out_scale": 2**-4, "out_zero_point": np.uint8(9)}
    real = np.clip(a.astype(int) @ b / 2**12, 0, 6)
    result = clgemm.quantized_gemm(a, b, activation="bounded_relu", **p)
    assert np.array_equal(result, np.rint(real * 16) + 9) and result.max() == 105
    halves = clgemm.quantized_gemm(a, b, a_scale=2**-6, b_scale=2**-6, out_dtype=np.float16)
    assert np.array_equal(halves, (a.astype(int) @ b / 2**12).astype(np.float16))


def test_changed_scales_are_seen_and_bad_ones_on_the_device_stay_in_the_output(queue):
    a, scales = np.ones((2, 4), np.int8), np.ones(2, np.float32)
    for value in 1, 3:
        scales[:] = value
        assert (clgemm.quantized_gemm(a, a.T, a_scale=1, b_scale=scales) == 4 * value).all()
    bad, out = to_device(queue, np.float32([np.nan, np.inf])), Guarded.empty(queue, (2, 2), np.int8)
    clgemm.quantized_gemm(a, a.T, a_scale=1, b_scale=bad, out_scale=1, out=out.array)
    assert out.get().tolist() == [[-128, 127]] * 2


@pytest.mark.parametrize("b_zero_point", [0, 1])
def test_a_packed_b_takes_any_depth_that_a_plain_one_does(b_zero_point):
    a, b = np.full((1, 40_000), 3, np.int8), np.full((40_000, 2), 255, np.uint8)
    result = clgemm.quantized_gemm(a, clgemm.pack(b), a_zero_point=-1, b_zero_point=b_zero_point)
    assert (result == 40_000 * 4 * (255 - b_zero_point)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a_scale": 1}, "a_scale needs b_scale"),
        ({"out_scale": 1}, "out_scale needs a_scale"),
        ({"a_scale": 1, "b_scale": 1, "out_zero_point": 0}, "out_zero_point needs out_scale"),
        ({"activation": "relu"}, "pass both operands' scales"),
        ({"out_dtype": np.float32}, "without scales, the result has type float32; use int32"),
        (PLAIN | {"bias": np.ones(2, np.float32)}, "bias has type float32; use int32"),
        (PLAIN | {"out_scale": [1, 1]}, r"out_scale has shape \(2,\); use one value"),
    ],
)
def test_scales_that_do_not_go_together(given, message, enqueued):
    with pytest.raises(ValidationError, match=message):
        clgemm.quantized_gemm(np.ones((2, 4), np.int8), np.ones((4, 2), np.int8), **given)
    assert not enqueued
