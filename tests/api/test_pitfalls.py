"""The ways in which other GEMM libraries have given wrong values, on every kernel path."""

from dataclasses import fields

import numpy as np
import pytest

import clgemm
from tests.paths import gpu_fields
from tests.support import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    Guarded,
    assert_product,
    random,
    to_device,
    to_host,
)


def only_value(multiply, dtype, k, a, b, c=0, **scalars):
    """The result of a 1 x 1 x K product of constants."""
    operands = np.full((1, k), a, dtype), np.full((k, 1), b, dtype), np.full((1, 1), c, dtype)
    return float(multiply(*operands, **scalars).get()[0, 0])


def near(value):
    """Within a rounding to float16, of the result or of a quantized block's scale."""
    return pytest.approx(value, rel=1.5e-3)


def operands(multiply, rng, *shapes):
    return [random(rng, shape, multiply.dtype) for shape in shapes]


def test_old_output_is_not_read_when_beta_is_zero(multiply, rng):
    a, b = operands(multiply, rng, (37, 23), (23, 51))
    out = to_device(multiply.queue, np.full((37, 51), np.nan, multiply.dtype))
    multiply(a, b, out, alpha=2, beta=0, out=out)
    assert_product(out, a, multiply.used(b), alpha=2)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_alpha_and_beta_apply_in_every_type(multiply, dtype):
    assert only_value(multiply, dtype, 1, 1, 1, 1, alpha=2, beta=3) == near(5)


def test_a_small_beta_is_not_dropped(multiply):
    assert only_value(multiply, FLOAT32, 1, 0, 1, 1e6, beta=1e-6) == pytest.approx(1)


@pytest.mark.phone_features
def test_scalars_are_not_rounded_to_half(multiply):
    assert only_value(multiply, FLOAT16, 16, 256, 256, alpha=1e-8) == near(0.010486)


@pytest.mark.phone_features
def test_half_sums_do_not_stall(multiply):
    assert only_value(multiply, FLOAT16, 4096, 1, 1) == near(4096)


def test_half_sums_do_not_overflow(multiply):
    assert only_value(multiply, FLOAT16, 64, 100, 100, alpha=0.01) == near(6400)


def test_no_depth_gives_beta_c(multiply, rng):
    a, b, c = operands(multiply, rng, (5, 0), (0, 7), (5, 7))
    assert np.array_equal(multiply(a, b, c, beta=2).get(), 2 * c)


@pytest.mark.parametrize(
    "shapes", [((0, 3), (3, 7)), ((5, 3), (3, 0)), ((0, 5, 3), (3, 7)), ((5, 3), (0, 3, 7))]
)
def test_empty_results(multiply, rng, shapes):
    a, b = operands(multiply, rng, *shapes)
    result = multiply(a, b)
    assert (result.shape, result.dtype) == ((a @ b).shape, a.dtype)


@pytest.mark.parametrize(("m", "n", "k"), [(37, 51, 23), (17, 21, 13), (3, 1, 315)])
def test_tails_on_every_side(multiply, rng, m, n, k):
    a, b, c = operands(multiply, rng, (m, k), (k, n), (m, n))
    scalars = {"alpha": -0.75, "beta": -0.35}
    assert_product(multiply(a, b, c, **scalars), a, multiply.used(b), c, **scalars)


@pytest.mark.every_driver
def test_padding_is_not_read_and_neighbours_are_not_written(multiply, rng):
    values = operands(multiply, rng, (19, 37), (37, 21), (19, 21))
    a, b, c = (Guarded(multiply.queue, x, pad=2, margin=65).array for x in values)
    out = Guarded.empty(multiply.queue, (19, 21), multiply.dtype, pad=4, margin=67)
    multiply(a, b, c, beta=0.5, out=out.array)
    assert_product(out.get(), a, multiply.used(b), c, beta=0.5)


@pytest.mark.parametrize("odd", ["a", "b", "c", "out"])
def test_one_odd_offset_among_aligned_operands(multiply, rng, odd):
    values = dict(
        zip(("a", "b", "c", "out"), operands(multiply, rng, *[(32, 32)] * 4), strict=True)
    )
    placed = {
        name: Guarded(multiply.queue, x, margin=64 + (name == odd)) for name, x in values.items()
    }
    multiply(**{name: guarded.array for name, guarded in placed.items()})
    assert_product(placed["out"].get(), values["a"], multiply.used(values["b"]), values["c"])


@pytest.mark.parametrize("activation", [None, "relu"])
def test_nan_and_infinity_reach_exactly_their_rows(multiply, rng, activation):
    a, b = operands(multiply, rng, (37, 23), (23, 51))
    a[5, 22], a[36, 0] = np.nan, np.inf
    result = multiply(a, b, activation=activation).get()
    assert np.isnan(result[5]).all()
    assert_product(result, a, multiply.used(b), activation=activation)


@pytest.mark.parametrize(("batch", "m", "n", "k"), [(261, 1, 1, 40), (70_000, 2, 2, 2)])
def test_many_tiny_matrices(multiply, rng, batch, m, n, k):
    a, b, c = operands(multiply, rng, (batch, m, k), (batch, k, n), (batch, m, n))
    if batch > 1000 and (multiply.path.pack or multiply.path.name == "image"):
        b = b[0]  # So many matrices are slow to quantize, and too many for one image.
        a = Guarded(multiply.queue, a, pad=1).array
    assert_product(multiply(a, b, c), a, multiply.used(b), c)


@pytest.mark.parametrize("shapes", [((5, 37, 23), (23, 51)), ((37, 23), (5, 23, 51))])
def test_an_operand_shared_by_a_batch(multiply, rng, shapes):
    a, b = operands(multiply, rng, *shapes)
    assert_product(multiply(a, b), a, multiply.used(b))


def test_a_gemm_object_sees_a_changed_b(multiply, rng):
    a, b, new = operands(multiply, rng, (37, 23), (23, 51), (23, 51))
    b = to_device(multiply.queue, b)
    whole = clgemm.Gemm().configure(**multiply.arguments(a, b))
    whole.run().wait()
    used = multiply.used(b if multiply.path.pack is not None else new)  # `pack` is a snapshot
    b.set(new)
    whole.run()
    assert_product(whole.out, a, used)


def test_long_work_is_split_into_short_launches(multiply, rng, pretend, enqueued):
    a, b = operands(multiply, rng, (3, 150, 23), (3, 23, 150))
    arguments = multiply.arguments(a, b)
    expected = to_host(clgemm.gemm(**arguments))
    assert_product(expected, a, multiply.used(b))
    whole = len(enqueued)
    pretend(
        **{field.name: getattr(multiply.profile, field.name) for field in fields(multiply.profile)}
        | {"launch_work": 2**17}
    )
    assert np.array_equal(to_host(clgemm.gemm(**arguments)), expected)
    assert len(enqueued) > 2 * whole


def test_a_kernel_whose_own_work_group_limit_is_low(
    queue, rng, engine, profile, pretend, enqueued, monkeypatch
):
    pretend(**gpu_fields(profile, "valhall"))
    program = engine.program

    def limited(source):
        monkeypatch.setattr(program(source), "max_group", 4)
        return program(source)

    monkeypatch.setattr(engine, "program", limited)
    a, b = random(rng, (37, 23)), random(rng, (23, 51))
    assert_product(clgemm.gemm(a, b, queue=queue), a, b)
    assert 0 < max(np.prod(local) for _, local in enqueued) <= 4


@pytest.mark.every_driver
@pytest.mark.parametrize("format", [None, "q8_0"])
def test_a_depth_at_which_a_driver_cuts_loops_short(queue, format):
    a, b = np.ones((1, 300_000), FLOAT32), np.ones((300_000, 1), FLOAT32)
    if queue.device.platform.name == "Oclgrind":  # It has no such limit, and would take minutes.
        a, b = a[:, :3000], b[:3000]
    assert clgemm.gemm(a, clgemm.pack(b, format=format) if format else b)[0, 0] == near(a.size)


def test_what_such_a_driver_would_get_wrong_is_refused(queue, pretend, enqueued):
    pretend(family="llvmpipe", max_depth=100)
    a, b, out = (np.ones(shape, FLOAT32) for shape in ((4, 201), (201, 4), (4, 4)))
    config = clgemm.GemmConfig(body="blocked")
    assert "miscompiled" in clgemm.Gemm.validate(a, b, config=config, queue=queue).message
    # What it would cut short is split, whatever the caller's blocks.
    operands = to_device(queue, a, b, out)
    blocks = clgemm.LhsInfo(4, 4), clgemm.RhsInfo(4, 4), clgemm.GemmInfo(4, 4, 201)
    clgemm.NativeMatmulKernel().configure(*operands[:2], None, operands[2], 1, 0, *blocks).run()
    assert (operands[2].get() == 201).all() and enqueued[0][0][2] >= 3
