"""`gemm` and `pack`, as their documentation describes them."""

import json
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl.tools import SVMAllocator

import clgemm
from clgemm import Activation, GemmConfig, ValidationError, gemm, pack
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    Guarded,
    assert_product,
    random,
    to_device,
    to_host,
)

# It builds quickly, and has few variants.
SMALL = GemmConfig(m0=2, n0=2, k0=2)
PACKED = replace(SMALL, kernel="reshaped_rhs")


def ones(*shape, dtype=FLOAT32):
    return np.ones(shape, dtype)


@pytest.fixture(params=["numpy", "device"])
def place(request, queue):
    return (lambda x: x) if request.param == "numpy" else (lambda x: to_device(queue, x))


@pytest.mark.parametrize(
    "shapes",
    [
        ((23,), (23,)),
        ((23,), (23, 51)),
        ((37, 23), (23,)),
        ((23,), (2, 23, 51)),
        ((2, 37, 23), (23,)),
        ((2, 1, 37, 23), (3, 23, 51)),
        ((2, 1, 3, 1, 7, 23), (2, 1, 2, 23, 51)),
        ((37, 0), (0, 51)),
        ((0,), (0,)),
        ((1, 0, 23), (4, 23, 51)),
    ],
    ids=str,
)
def test_shapes_follow_numpy_matmul(place, rng, shapes):
    a, b = (random(rng, shape) for shape in shapes)
    result = gemm(place(a), place(b))
    assert isinstance(result, type(place(a)))
    assert_product(result, a, b)


@pytest.mark.parametrize("shape", [(), (51,), (37, 1), (37, 51), (2, 1, 1), (2, 37, 51)], ids=str)
def test_c_broadcasts_and_beta_defaults_to_one(place, rng, shape):
    a, b, c = random(rng, (2, 37, 23)), random(rng, (23, 51)), np.asarray(random(rng, shape))
    assert_product(gemm(*map(place, (a, b, c))), a, b, c, beta=1)


@pytest.mark.every_driver
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_whole_formula_in_every_type(rng, dtype):
    a, b, c = (random(rng, shape, dtype) for shape in ((17, 13), (13, 21), (17, 21)))
    options = {"alpha": -0.75, "beta": -0.35, "bias": random(rng, 21), "activation": "gelu"}
    result = gemm(a, b, c, **options)
    assert result.dtype == dtype
    assert_product(result, a, b, c, **options)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_narrow_weights_do_not_round_a(rng, dtype):
    a, b = random(rng, (37, 23)), random(rng, (23, 51), dtype)
    result = gemm(a, b)
    assert result.dtype == FLOAT32
    assert_product(result, a, b)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_narrow_value_is_read_and_rounded_as_numpy_does(dtype):
    a = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 1)
    with np.errstate(all="ignore"):
        expected = (a.astype(np.float32) * 1.5).astype(dtype).astype(np.float32)
    result = gemm(a, ones(1, 1, dtype=dtype), alpha=1.5, config=SMALL).astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2.0**-125)  # GPUs may flush less


@pytest.mark.phone_features
def test_half_arithmetic_is_permitted(rng):
    a, b = random(rng, (37, 23), FLOAT16), random(rng, (23, 51), FLOAT16)
    assert_product(gemm(a, b, mixed_precision=False), a, b, half_sums=True)


VIEWS = {
    "transposed": lambda x: x.T,
    "corner": lambda x: x[3:27, 5:29],
    "every other row": lambda x: x[::2],
    "reversed": lambda x: x[::-1],
    "reversed columns": lambda x: x[:, ::-2],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_work_as_they_are(place, rng, view):
    x = random(rng, (48, 48))
    rows, columns = view(x).shape
    left, right = random(rng, (37, rows)), random(rng, (columns, 51))
    assert_product(gemm(view(place(x)), place(right)), view(x), right)
    assert_product(gemm(place(left), view(place(x))), left, view(x))
    a, b, whole = random(rng, (rows, 23)), random(rng, (23, columns)), place(x.copy())
    gemm(place(a), place(b), out=view(whole))
    view(x)[...] = view(to_host(whole))
    assert_product(view(x), a, b)
    assert np.array_equal(to_host(whole), x)


def test_awkward_numpy_arrays(rng):
    a, b = random(rng, (37, 23)), random(rng, (23, 51))
    unaligned = np.frombuffer(b"." + a.tobytes(), np.float32, offset=1).reshape(a.shape)
    field = np.zeros(a.shape, [("flag", "u1"), ("value", "f4")])["value"]
    field[...] = a
    for left in unaligned, field, np.asfortranarray(a), np.broadcast_to(a[0], a.shape):
        assert_product(gemm(left, b), left, b)
    assert_product(gemm(a.T, a), a.T, a)


def test_the_result_lives_where_a_lives(queue, rng):
    a, b = random(rng, (37, 23)), random(rng, (23, 51))
    left, right = to_device(queue, a, b)
    matrix = clgemm.Matrix(left.data, clgemm.MatrixDescriptor(37, 23, "float32"))
    for first, second, kind in (
        (a, right, np.ndarray),
        (left, b, cl_array.Array),
        (matrix, right, cl_array.Array),
        (left.with_queue(None), right.with_queue(None), cl_array.Array),
    ):
        result = gemm(first, second)
        assert type(result) is kind
        assert_product(result, a, b)


def test_a_numpy_b_may_change_as_soon_as_the_call_returns(queue, rng, gate):
    a, b = random(rng, (37, 23)), random(rng, (23, 51))
    result = gemm(to_device(queue, a), changing := b.copy(), wait_for=[gate.event])
    changing[...] = 0
    gate.open()
    assert_product(result, a, b)


def test_out_may_be_c(place, rng):
    a, b, c = (random(rng, shape) for shape in ((37, 23), (23, 51), (37, 51)))
    out = place(c.copy())
    assert gemm(place(a), place(b), out, beta=2, out=out) is out
    assert_product(out, a, b, c, beta=2)


def test_a_numpy_out_may_overlap_the_operands(rng):
    x = random(rng, (51, 51))
    out = x.copy()
    assert_product(gemm(out, out, out[::-1], out=out), x, x, x[::-1])


def test_overlap_on_the_device_is_refused_even_after_a_like_call_without_it(queue, rng):
    x = random(rng, (2, 64, 64))
    first, second = to_device(queue, x, x)
    gemm(first[0], first[0], first[0], out=second[0])
    for name, operands in {
        "a": (second[0], first[0], first[0]),
        "b": (first[0], second[0], first[0]),
        "c": (first[0], first[0], second[0, :1]),
    }.items():
        with pytest.raises(ValidationError, match=f"out overlaps {name}"):
            gemm(*operands, out=second[0])
    part = cl_array.Array(queue, (64, 64), FLOAT32, data=first.data.get_sub_region(4096, 2**14))
    with pytest.raises(ValidationError, match="out overlaps a"):
        gemm(first[0], second[0], out=part)


def test_interleaved_views_of_one_buffer_do_not_overlap(queue, rng):
    x, b = random(rng, (37, 74)), random(rng, (23, 51))
    both = to_device(queue, x)
    gemm(both[:, :23], to_device(queue, b), out=both[:, 23:])
    assert_product(both[:, 23:], x[:, :23], b)


def test_a_repeated_call_sees_every_change(queue, rng):
    a, b, c = to_device(queue, *(random(rng, (40, 40)) for _ in range(3)))
    for operands, options in 2 * [
        ((a, b), {}),
        ((b, a), {}),
        ((a, b), {"alpha": 2}),
        ((a, b, c), {}),
        ((a, b, c), {"beta": 0}),
        ((a, b, c[0]), {"beta": 3}),
        ((a[:39], b), {}),
        ((a[1:], b), {}),
        ((a, b.T), {}),
    ]:
        assert_product(gemm(*operands, **options), *operands, **options)
    small = cl_array.Array(queue, a.shape, a.dtype, data=cl.Buffer(queue.context, 0, 64))
    with pytest.raises(ValidationError, match="to 6400, but its buffer has 64 bytes"):
        gemm(small, b)


def test_sizes_that_are_numpy_integers_do_not_wrap(queue):
    size, data = np.int16(200), to_device(queue, ones(200, 200)).data
    a = cl_array.Array(
        queue, (size, size), FLOAT32, data=data, strides=(np.int16(800), np.int16(4))
    )
    assert (gemm(a, a).get() == 200).all()


def test_a_config_survives_json(rng):
    config = replace(SMALL, work_group=(2, 4), split_k=3)
    text = json.dumps({"config": config.to_dict(), "source": "tuned"})
    assert (
        GemmConfig.from_dict(json.loads(text)) == GemmConfig.from_dict(config.to_dict()) == config
    )
    with pytest.raises(ValidationError, match="config field='m1' is not supported"):
        GemmConfig.from_dict({"m1": 4})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pack_takes_a_snapshot(place, rng, dtype):
    b = random(rng, (2, 23, 51), dtype)
    source = place(b.copy())
    weights = pack(source)
    source[...] = np.zeros_like(b)
    assert (weights.shape, weights.dtype) == (b.shape, dtype)
    assert weights.nbytes >= b.nbytes
    assert weights.to_numpy().tobytes() == b.tobytes()


def test_packed_weights_serve_any_number_of_rows_without_repacking(rng):
    b = random(rng, (23, 51))
    weights = pack(b.T.copy().T)
    stored = weights.shards[0].get()
    for rows in 1, 2, 7, 17, 300:
        a = random(rng, (rows, 23))
        assert_product(gemm(a, weights), a, b)
    assert np.array_equal(weights.shards[0].get(), stored)


def test_a_config_must_agree_with_the_packed_layout():
    weights = pack(ones(3, 4), config=PACKED)
    assert (gemm(ones(2, 3), weights, config=replace(PACKED, m0=1)) == 3).all()
    with pytest.raises(ValidationError, match="h0=2 conflicts with b, packed with h0=1"):
        gemm(ones(2, 3), weights, config=replace(PACKED, h0=2))
    with pytest.raises(ValidationError, match="'native' reads a plain B, but b is packed"):
        gemm(ones(2, 3), weights, config=SMALL)
    with pytest.raises(ValidationError, match="as only b may be"):
        gemm(weights, ones(4, 2))


BYTES = {"a": ones(2, 3, dtype="int8"), "b": ones(3, 4, dtype="uint8")}
REFUSALS = [
    ({"a": None}, "a=None is not supported"),
    ({"b": [[1.0] * 4] * 3}, "b is of type list; use a NumPy array"),
    ({"a": np.ma.masked_array(ones(2, 3))}, "a is of type MaskedArray"),
    ({"a": ones()}, r"a has shape \(\).*at least 1 dimension"),
    ({"b": ones(5, 4)}, r"\(2, 3\) and b has \(5, 4\); a's 3 columns must equal b's 5 rows"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, "batch dimensions must be equal or 1"),
    ({"a": np.ones((2, 3))}, r"a has type float64.*\.astype\('float32'\)"),
    ({"a": ones(2, 3, dtype=">f4")}, "a has type >f4"),
    ({"b": np.ones((3, 4))}, r"b has type float64.*\.astype\('float32'\)"),
    ({"a": ones(2, 3, dtype=FLOAT16)}, r"b has type float32.*\.astype\('float16'\)"),
    ({"b": BYTES["b"]}, "b has type uint8; use float32"),
    ({"c": ones(2, 4, dtype=FLOAT16)}, "c has type float16; use float32"),
    ({"c": ones(3, 4)}, r"c has shape \(3, 4\); it must broadcast to the result's \(2, 4\)"),
    ({"c": ones(2, 2, 4)}, "must broadcast"),
    ({"bias": ones(2, 4)}, r"bias has shape \(2, 4\); use a row of shape \(4,\)"),
    ({"bias": np.ones(4)}, "bias has type float64"),
    ({"out": ones(4, 2)}, r"out has shape \(4, 2\); the result's is \(2, 4\)"),
    ({"out": ones(2, 4, dtype=np.int32)}, "out has type int32; use float32"),
    ({"out": np.broadcast_to(ones(4), (2, 4))}, "out is a ndarray that cannot be written"),
    ({"beta": 0.5}, "beta=0.5 scales c, which is missing"),
    ({"alpha": "2"}, "alpha='2' is not supported; use a finite float32"),
    ({"alpha": 1e39}, "alpha=1e.39 is not supported"),
    ({"alpha": float("nan")}, "alpha=nan is not supported"),
    ({"alpha": 1j}, "alpha=1j is not supported"),
    ({"activation": "relu6"}, "activation='relu6' is not supported; use one of .*bounded_relu"),
    ({"activation": Activation("lu_bounded_relu", 1, 2)}, "activation.a=1.0 is the upper bound"),
    ({"activation": Activation("elu", "x")}, "activation.a='x' is not supported"),
    ({"mixed_precision": "no"}, "mixed_precision='no'; use True or False"),
    ({"config": {"m0": 4}}, "use a clgemm.GemmConfig"),
    ({"config": GemmConfig(n0=5)}, "n0=5 is not supported; use one of 2, 3, 4, 8, 16"),
    ({"config": GemmConfig(body="tile -DX")}, "body='tile -DX' is not supported; use one of tile"),
    ({"queue": "gpu"}, "queue='gpu' is not supported"),
    ({"wait_for": [1]}, r"wait_for=\[1\] is not supported"),
    (BYTES | {"alpha": 2}, "not supported for int8"),
    (BYTES | {"activation": "relu"}, "not supported for int8"),
    (BYTES | {"bias": ones(4)}, "bias has type float32; use int32"),
]


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_a_refusal_names_the_cause_and_enqueues_nothing(enqueued, change, message):
    with pytest.raises(ValidationError, match=message):
        gemm(**{"a": ones(2, 3), "b": ones(3, 4)} | change)
    assert not enqueued


def test_bad_device_operands_are_refused(queue, foreign):
    a, b = to_device(queue, ones(2, 3), ones(3, 4))
    crooked = cl_array.Array(queue, (2, 3), FLOAT32, data=b.data, offset=2)
    before = cl_array.Array(queue, (2, 3), FLOAT32, data=b.data, strides=(-12, 4))
    for change, message in (
        ({"b": to_device(foreign, ones(3, 4))}, "b is in another context"),
        ({"wait_for": [cl.enqueue_marker(foreign)]}, "events in the same context"),
        ({"a": crooked}, "offset 2 .* multiple of its 4-byte element"),
        ({"a": before}, "from byte -12"),
        ({"out": Guarded(queue, ones(2, 4), strides=(0, 1)).array}, "its elements overlap"),
    ):
        with pytest.raises(ValidationError, match=message):
            gemm(**{"a": a, "b": b} | change)


def test_bad_weights_are_refused():
    for b, options, message in (
        (ones(3), {}, r"b has shape \(3,\)"),
        (np.ones((3, 4)), {}, "b has type float64"),
        (ones(32, 4), {"format": "q5_0"}, "format='q5_0' is not supported; use one of q8_0, q4_0"),
    ):
        with pytest.raises(ValidationError, match=message):
            pack(b, **options)


def test_errors_are_also_the_built_in_kinds():
    assert {clgemm.Error, ValueError} < set(ValidationError.__mro__)
    assert {clgemm.Error, RuntimeError} < set(clgemm.DeviceError.__mro__)


def test_arrays_in_shared_virtual_memory(queue, rng):
    if (
        not queue.device.version.startswith(("OpenCL 2", "OpenCL 3"))
        or not queue.device.svm_capabilities
    ):
        pytest.skip("the device has no shared virtual memory")
    a, b, allocator = (
        random(rng, (37, 23)),
        random(rng, (23, 51)),
        SVMAllocator(queue.context, queue=queue),
    )
    left, right = (cl_array.to_device(queue, x, allocator) for x in (a, b))
    assert_product(gemm(left, right).get(), a, b)
    with pytest.raises(ValidationError, match="out overlaps b"):
        gemm(left[:23], right, out=right)


@pytest.mark.every_driver
@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("int8")], ids=str)
def test_the_widest_vectors_are_packed_loaded_and_stored_whole(rng, dtype):
    a, b = random(rng, (2, 37), dtype), random(rng, (37, 21), dtype)
    assert_product(gemm(a, b, config=GemmConfig("reshaped_rhs", m0=1, n0=16, k0=16)), a, b)
