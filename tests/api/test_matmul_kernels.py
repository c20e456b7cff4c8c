from dataclasses import replace
from itertools import product

import numpy as np
import pyopencl as cl
import pytest

import clgemm
from clgemm import GemmInfo, LhsInfo, RhsInfo, ValidationError
from clgemm import NativeMatmulKernel as Native
from clgemm import ReshapedMatmulKernel as Reshaped
from clgemm import ReshapedRhsMatmulKernel as ReshapedRhs
from tests.support import BFLOAT16, FLOAT16, FLOAT32, Guarded, assert_product, random, to_device

LHS, RHS = LhsInfo(4, 4, 2, interleave=True), RhsInfo(4, 4, 2, interleave=True)
SCALARS = {"alpha": -0.75, "beta": -0.35}
each_kind = pytest.mark.parametrize("kind", [Reshaped, ReshapedRhs, Native])


def configured(queue, kind, a, b, bias, out, info, lhs=LHS, rhs=RHS):
    """A multiply kernel, after the reshapes that it needs. Every operand lies among NaNs."""
    a, b, bias = (Guarded(queue, x, pad=2).array for x in (a, b, bias))
    if kind is Reshaped:
        planes = info.reinterpret_input_as_3d
        source, a = a, Guarded.empty(queue, lhs.packed_shape(a.shape, planes), a.dtype).array
        clgemm.ReshapeLhsKernel().configure(source, a, lhs, reinterpret_input_as_3d=planes).run(
            queue
        )
    if kind is not Native:
        source, b = b, Guarded.empty(queue, rhs.packed_shape(b.shape), b.dtype).array
        clgemm.ReshapeRhsKernel().configure(source, b, rhs).run(queue)
    return kind().configure(a, b, bias, out.array, *SCALARS.values(), lhs, rhs, info)


def check(queue, rng, kind, m, n, k, dtype=FLOAT32, **blocks):
    a, b, bias = (random(rng, shape, dtype) for shape in ((m, k), (k, n), (m, n)))
    out = Guarded.empty(queue, (m, n), dtype, pad=2)
    configured(queue, kind, a, b, bias, out, GemmInfo(m, n, k), **blocks).run(queue)
    assert_product(out.get(), a, b, bias, **SCALARS)


@each_kind
@pytest.mark.parametrize("sizes", [(37, 51, 23), (17, 21, 13), (5, 7, 0), (0, 7, 3)], ids=str)
def test_the_formula(queue, rng, kind, sizes):
    check(queue, rng, kind, *sizes)


# Each block size appears, and each of a side's four layouts. The property tests draw the rest.
@pytest.mark.parametrize(
    ("kind", "lhs", "rhs", "dtype"),
    [
        (Reshaped, LhsInfo(2, 16, 3, True, False), RhsInfo(3, 16, 1, True, False), FLOAT32),
        (Reshaped, LhsInfo(5, 3, 2, True, True), RhsInfo(8, 3, 3, False, True), FLOAT16),
        (Reshaped, LhsInfo(7, 2, 2, False, False), RhsInfo(16, 2, 2, False, False), BFLOAT16),
        (ReshapedRhs, LhsInfo(1, 4), RHS, FLOAT32),
        (ReshapedRhs, LhsInfo(6, 4), RHS, FLOAT32),
        (Native, LhsInfo(8, 8), RhsInfo(2, 8), FLOAT32),
        (Native, LhsInfo(3, 3), RhsInfo(3, 3), FLOAT32),
    ],
)
def test_block_sizes_and_layouts(queue, rng, kind, lhs, rhs, dtype):
    check(queue, rng, kind, 37, 51, 23, dtype, lhs=lhs, rhs=rhs)


@each_kind
def test_padded_planes_in_and_out_with_a_bias_row(queue, rng, kind):
    a, b, bias = (random(rng, shape) for shape in ((2, 5, 7, 13), (13, 21), (21,)))
    out = Guarded.empty(queue, (2, 5, 7, 21), pad=3)
    info = GemmInfo(35, 21, 13, 5, True, broadcast_bias=True, activation="relu")
    kernel = configured(queue, kind, a, b, bias, out, info)
    kernel.run(queue)
    assert_product(out.get(), a, b, bias, **SCALARS, activation="relu")
    for word in "35x21x13", "m0=4", "relu", "broadcast", "input3d", "output3d":
        assert word in kernel.config_id


@each_kind
@pytest.mark.parametrize("b_batch", [(), (3,)])
def test_windows_on_two_queues_give_the_bytes_of_one_run(queue, rng, kind, b_batch):
    shapes = (2, 3, 37, 23), (*b_batch, 23, 51), (2, 3, 37, 51)
    a, b, bias = (random(rng, shape) for shape in shapes)
    whole, parts = (Guarded.empty(queue, bias.shape, pad=2) for _ in range(2))
    configured(queue, kind, a, b, bias, whole, GemmInfo(37, 51, 23)).run(queue)
    assert_product(whole.get(), a, b, bias, **SCALARS)
    kernel = configured(queue, kind, a, b, bias, parts, GemmInfo(37, 51, 23))
    queues = [cl.CommandQueue(queue.context) for _ in range(2)]
    for index, window in enumerate(kernel.window.split(7)):
        kernel.run(queues[index % 2], window=window)
    assert parts.get().tobytes() == whole.get().tobytes()


def test_a_window_writes_only_its_part_and_waits_for_no_other(queue, rng, gate):
    a, b, bias = (random(rng, shape) for shape in ((37, 23), (23, 51), (37, 51)))
    out = Guarded.empty(queue, bias.shape, pad=2)
    kernel = configured(queue, Native, a, b, bias, out, GemmInfo(37, 51, 23))
    whole = kernel.window
    part = replace(whole, rows=whole.rows[1:3], columns=whole.columns[2:])
    kernel.run(queue, part)
    written = np.zeros(bias.shape, bool)
    written[part.rows.start : part.rows.stop, part.columns.start :] = True
    assert np.array_equal(~np.isnan(out.get()), written)
    first, second = whole.split(2)
    held = kernel.run(cl.CommandQueue(queue.context), first, wait_for=[gate.event])
    kernel.run(queue, second).wait()
    assert held in out.array.events
    gate.open()
    assert_product(out.get(), a, b, bias, **SCALARS)


def test_a_window_outside_the_kernels_is_refused(queue, rng, enqueued):
    a, b, bias = (random(rng, shape) for shape in ((37, 23), (23, 51), (37, 51)))
    out = Guarded.empty(queue, bias.shape, pad=2)
    kernel = configured(queue, Native, a, b, bias, out, GemmInfo(37, 51, 23))
    step = kernel.window.rows.step
    for rows in range(0, 400, step), range(-step, step, step), range(1, 9, step), range(5), (0, 4):
        with pytest.raises(ValidationError, match=r"window\.rows=.* is outside the kernel's"):
            kernel.run(queue, replace(kernel.window, rows=rows))
    with pytest.raises(ValidationError, match=r"window=\(0, 4\) is not supported"):
        kernel.run(queue, (0, 4))
    assert not enqueued


def like(*shape, dtype=FLOAT32):
    return np.empty(shape, dtype)


def arguments(lhs=LHS, rhs=RHS):
    a, b = like(*lhs.packed_shape((37, 23))), like(*rhs.packed_shape((23, 51)))
    given = {"a": a, "b": b, "bias": like(37, 51), "out": like(37, 51), **SCALARS}
    return given | {"lhs_info": lhs, "rhs_info": rhs, "info": GemmInfo(37, 51, 23)}


def test_every_documented_block_is_accepted(queue):
    sizes, flags = (2, 3, 4, 8, 16), list(product((False, True), repeat=4))
    for index, (m0, n0, k0) in enumerate(product(range(2, 9), sizes, sizes)):
        first, second, third, fourth = flags[index % 16]
        lhs, rhs = LhsInfo(m0, k0, 3, first, second), RhsInfo(n0, k0, 5, third, fourth)
        assert Reshaped.validate(**arguments(lhs, rhs), device=queue.device)


REFUSALS = [
    ({"lhs_info": LhsInfo(9, 4)}, "m0=9 is not supported; use an integer from 2 to 8"),
    ({"lhs_info": LhsInfo(1, 4)}, "m0=1 is not supported"),
    ({"lhs_info": LhsInfo(4, 5)}, "k0=5 is not supported; use one of 2, 3, 4, 8, 16"),
    ({"rhs_info": RhsInfo(6, 4)}, "n0=6 is not supported"),
    ({"rhs_info": RhsInfo(4, 4, 0)}, "h0=0 is not supported"),
    ({"rhs_info": RhsInfo(4, 8)}, "lhs_info.k0=4 must equal rhs_info.k0=8"),
    ({"rhs_info": RhsInfo(4, 3, export_to_image=True)}, "k0=3 does not fill whole pixels"),
    ({"info": GemmInfo(37, 51, -1)}, "k=-1 is not supported"),
    ({"info": GemmInfo(37, 51, 23, 5)}, "depth_output_gemm3d=5 must divide m=37"),
    ({"info": GemmInfo(37, 51, 23, broadcast_bias=True)}, "bias has shape (37, 51)"),
    ({"info": GemmInfo(37, 51, 23, activation="gleu")}, "activation='gleu' is not supported"),
    ({"a": like(37, 23)}, "a has shape (37, 23); LhsInfo"),
    ({"a": like(1, 1, 1, 5, 192)}, "use an array of 2 to 4 dimensions"),
    ({"b": like(7, 160)}, "packs to (7, 192)"),
    ({"b": like(1, 1, 7, 192)}, "use an array of 2 to 3 dimensions"),
    ({"bias": like(51)}, "bias has shape (51,); the sizes in info need (37, 51)"),
    ({"out": like(51, 37)}, "out has shape (51, 37); the sizes in info need (37, 51)"),
    ({"a": like(5, 192, dtype="float64")}, "a has type float64"),
    ({"b": like(7, 192, dtype=FLOAT16)}, "b has type float16; use float32"),
    ({"bias": like(37, 51, dtype=FLOAT16)}, "bias has type float16; use float32"),
    ({"out": None}, "out=None is not supported"),
    ({"beta": None}, "beta=None is not supported"),
]


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_configure_raises_what_validate_says(change, message):
    status = Reshaped.validate(**arguments() | change)
    assert not status and message in status.message
    with pytest.raises(ValidationError) as raised:
        Reshaped().configure(**arguments() | change)
    assert str(raised.value) == status.message


def test_a_devices_limits_count_only_when_it_is_known(queue, pretend):
    pretend(max_image=(4, 4))
    given = arguments(rhs=replace(RHS, export_to_image=True))
    assert Reshaped.validate(**given)
    assert "allows 4 x 4" in Reshaped.validate(**given, device=queue.device).message
    given["out"] = to_device(queue, given["out"])
    assert "allows 4 x 4" in Reshaped.validate(**given).message
