import numpy as np
import pyopencl as cl
import pytest
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clgemm import (
    Matrix,
    MatrixDescriptor,
    MatrixMultiplication,
    MatrixVectorMultiplication,
    ValidationError,
    Vector,
    VectorDescriptor,
)
from tests.support import FLOAT16, FLOAT32, FLOATS, Guarded, assert_product, random

SCALARS = {"alpha": -0.75, "beta": -0.35}
SIZES = {"result_rows": 37, "result_columns": 51, "interior_columns": 23}


def stored(queue, values):
    """[matrices, rows, columns] as a Matrix or [vectors, length] as a Vector, and its guard."""
    guarded = Guarded(queue, values, pad=3, margin=65)
    array, (count, *sides) = guarded.array, values.shape
    if values.ndim == 2:
        descriptor = VectorDescriptor(*sides, values.dtype, count, array.strides[0])
        described = Vector(array.base_data, descriptor, array.offset)
    else:
        descriptor = MatrixDescriptor(
            *sides, values.dtype, array.strides[1], count, array.strides[0]
        )
        described = Matrix(array.base_data, descriptor, offset=array.offset)
    array.events = described.events
    return described, guarded


def turned(x, turn):
    return x.swapaxes(1, 2) if turn else x


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [(dtype, False, False) for dtype in FLOATS] + [(FLOAT32, *t) for t in ((1, 0), (0, 1), (1, 1))],
)
def test_transposes_and_types(queue, rng, dtype, left, right):
    a, b, c = (random(rng, shape, dtype) for shape in ((2, 37, 23), (1, 23, 51), (2, 37, 51)))
    flags = {"transpose_left": bool(left), "transpose_right": bool(right)}
    op, (result, guarded) = (
        MatrixMultiplication(queue.device, **SIZES, **flags, **SCALARS),
        stored(queue, c),
    )
    event = op.encode(
        queue, stored(queue, turned(a, left))[0], stored(queue, turned(b, right))[0], result
    )
    assert isinstance(event, cl.Event) and (op.device, op.label) == (
        queue.device,
        "MatrixMultiplication",
    )
    assert_product(guarded.get(), a, b, c, **SCALARS)


def test_origins_and_batch_ranges_may_change_between_encodes(queue, rng):
    a, b, c = (random(rng, (4, 60, 60)) for _ in range(3))
    op = MatrixMultiplication(queue.device, **SIZES, **SCALARS)
    left, right = stored(queue, a)[0], stored(queue, b)[0]
    for row, column, start, size in (0, 0, 0, None), (3, 5, 0, None), (3, 5, 1, None), (3, 5, 1, 2):
        result, guarded = stored(queue, c)
        op.left_origin, op.right_origin, op.result_origin = (row, 1), (2, column), (row, column)
        op.batch_start, op.batch_size = start, size
        op.encode(queue, left, right, result)
        batch = slice(start, size and start + size)
        part, after = (batch, slice(row, row + 37), slice(column, column + 51)), guarded.get()
        factors = a[batch, row : row + 37, 1:24], b[batch, 2:25, column : column + 51]
        assert_product(after[part], *factors, c[part], **SCALARS)
        after[part] = c[part]
        assert np.array_equal(after, c)


def test_two_lone_operands_fill_a_batch_after_wait_for(queue, rng, gate):
    a, b = random(rng, (1, 37, 23)), random(rng, (1, 23, 51))
    operands = [stored(queue, x) for x in (a, b, np.full((3, 37, 51), np.nan, FLOAT32))]
    op = MatrixMultiplication(queue.device, **SIZES)
    event = op.encode(queue, *(matrix for matrix, _ in operands), wait_for=[gate.event])
    assert event.command_execution_status > cl.command_execution_status.COMPLETE
    gate.open()
    assert_product(operands[2][1].get(), a.repeat(3, 0), b)


def test_pooled_buffers_and_sub_buffers(queue, rng):
    a, b, result = random(rng, (37, 23)), random(rng, (23, 51)), np.empty((37, 51), FLOAT32)
    parent = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 2**15)
    parts = parent.get_sub_region(0, b.nbytes), parent.get_sub_region(2**14, result.nbytes)
    buffers, matrices = (MemoryPool(ImmediateAllocator(queue))(a.nbytes), *parts), []
    for buffer, values in zip(buffers, (a, b, result), strict=True):
        cl.enqueue_copy(queue, buffer, values)
        matrices.append(Matrix(buffer, MatrixDescriptor(*values.shape, FLOAT32)))
    MatrixMultiplication(queue.device, **SIZES).encode(queue, *matrices)
    cl.enqueue_copy(queue, result, buffers[2])
    assert_product(result, a, b)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("matrices", "vectors"), [(1, 1), (1, 3), (3, 3), (3, 1)])
def test_matrix_by_vectors(queue, rng, transpose, matrices, vectors):
    count = max(matrices, vectors)
    w, x, y = (random(rng, shape) for shape in ((matrices, 51, 23), (vectors, 23), (count, 51)))
    op = MatrixVectorMultiplication(
        queue.device, rows=51, columns=23, transpose=transpose, **SCALARS
    )
    result, guarded = stored(queue, y)
    op.encode(queue, stored(queue, turned(w, transpose))[0], stored(queue, x)[0], result)
    assert_product(guarded.get()[..., None], w, x[..., None], y[..., None], **SCALARS)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("left_origin", (1, 0), r"left needs 37 x 23 elements from origin \(1, 0\), .* is 37 x 23"),
        ("result_origin", (0, 2), r"result needs 37 x 51 elements from origin \(0, 2\)"),
        ("right_origin", (-1, 0), r"right_origin=\(-1, 0\) is not supported"),
        ("batch_start", 3, "batch_start=3 is not supported; use an integer from 0 to 2"),
        ("batch_start", None, "batch_start=None is not supported"),
        ("batch_size", 4, "batch_start=0 and batch_size=4 reach past the 3 matrices of left"),
        ("batch_size", -1, "batch_size=-1 is not supported"),
        ("alpha", "2", "alpha='2' is not supported"),
        ("right", ((1, 23, 51), FLOAT16), "left of type float32, right has type float16"),
        ("result_rows", -1, "result_rows=-1"),
        ("transpose_left", "no", "transpose_left='no'"),
        ("right", ((2, 23, 51), FLOAT32), "reach past the 2 matrices of right"),
    ],
)
def test_refusals_name_both_values(queue, enqueued, name, value, message):
    shapes = {"left": (3, 37, 23), "right": (1, 23, 51), "result": (3, 37, 51)}
    operands = {side: stored(queue, np.ones(shape, FLOAT32))[0] for side, shape in shapes.items()}
    op = MatrixMultiplication(queue.device, **SIZES)
    if name in operands:
        operands[name] = stored(queue, np.ones(*value))[0]
    else:
        setattr(op, name, value)
    with pytest.raises(ValidationError, match=message):
        op.encode(queue, **operands)
    assert not enqueued


def test_more_refusals(queue):
    w, x, y = (stored(queue, np.ones(shape, FLOAT32))[0] for shape in ((1, 4, 4), (2, 4), (3, 4)))
    op = MatrixVectorMultiplication(queue.device, rows=4, columns=4)
    with pytest.raises(ValidationError, match="vector holds 2 vectors and result 3"):
        op.encode(queue, w, x, y)
    with pytest.raises(ValidationError, match="result overlaps vector"):
        op.encode(queue, w, x, x)
    with pytest.raises(ValidationError, match="matrix is of type ndarray"):
        op.encode(queue, np.ones((4, 4), FLOAT32), x, x)
    with pytest.raises(ValidationError, match="use vectors of 5 elements"):
        MatrixVectorMultiplication(queue.device, rows=4, columns=5).encode(queue, w, x, y)
    with pytest.raises(ValidationError, match="device='gpu' is not supported"):
        MatrixMultiplication("gpu", **SIZES)


def test_a_field_is_judged_alike_before_and_after_a_good_call(queue):
    left, right, result = (stored(queue, np.ones((1, 4, 4), FLOAT32))[0] for _ in range(3))
    op = MatrixMultiplication(queue.device, result_rows=4, result_columns=4, interior_columns=4)
    op.encode(queue, left, right, result)
    op.result_rows = 4.0
    with pytest.raises(ValidationError, match=r"result_rows=4\.0 is not supported"):
        op.encode(queue, left, right, result)
