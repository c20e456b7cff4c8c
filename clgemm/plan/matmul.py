"""From the caller's views to products: numpy.matmul's rules, checked in the caller's terms."""

from typing import NamedTuple

import numpy as np

from clgemm.core import dtypes
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, dense, element_strides, require_distinct_elements
from clgemm.plan.batches import merge_levels, two_levels
from clgemm.runtime.launch import BIAS, OUT, A, B, C
from clgemm.stages.product import ABSENT, Access, Product

_NAMES, _SLOTS = ("a", "b", "out", "c", "bias"), (A, B, OUT, C, BIAS)


class Request(NamedTuple):
    """All that a plan depends on, and so the key it is cached under."""

    a: View
    b: View
    c: View | None = None
    bias: View | None = None
    out: View | None = None
    activation: str = "identity"
    reads_c: bool = False
    mixed_precision: bool = True
    config: GemmConfig | None = None


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not (a and b):
        raise ValidationError(f"a has shape {a} and b has {b}; each needs at least 1 dimension")
    if a[-1] != b[-2:][0]:
        raise ValidationError(
            f"a has shape {a} and b has {b}; a's {a[-1]} columns must equal b's {b[-2:][0]} rows"
        )
    batch = a[:-2]
    if len(b) > 2 and b[:-2] != batch:
        try:
            batch = np.broadcast_shapes(batch, b[:-2])
        except ValueError:
            raise ValidationError(
                f"a has shape {a} and b has {b}; their batch dimensions must be equal or 1"
            ) from None
    return batch + a[-2:-1] + b[1:][-1:]


def _check_types(request: Request, out_type: dtypes.DType | None) -> dtypes.DType:
    a, b, c, bias, out = request[:5]
    quantized = b.packing and b.packing.format
    dtype = (
        dtypes.require("with quantized weights, a", a.dtype, dtypes.FLOATS)
        if quantized
        else (dtypes.result_type(a.dtype, b.dtype))
    )
    if bias:
        wide = dtype in (dtypes.INT32, dtypes.FLOAT32)
        dtypes.require("bias", bias.dtype, (dtype,) if wide else (dtype, dtypes.FLOAT32))
    if c:
        dtypes.require("c", c.dtype, (dtype,))
    if out:
        dtypes.require("out", out.dtype, (out_type or dtype,))
    if dtype == dtypes.INT32 and a.shape[-1] > (
        limit := dtypes.max_integer_depth(a.dtype, b.dtype)
    ):
        raise ValidationError(
            f"K={a.shape[-1]} could overflow int32 sums of {a.dtype} by {b.dtype}; "
            f"use at most {limit}"
        )
    return dtype if out_type is None else out_type


def result_of(request: Request, out_type: dtypes.DType | None = None) -> View:
    """The view that the result will have, once every shape and type has been checked."""
    a, b, c, bias, out = request[:5]
    shape = _result_shape(a.shape, b.shape)
    dtype = _check_types(request, out_type)
    if c and not (
        len(c.shape) <= len(shape)
        and all(size in (1, full) for size, full in zip(c.shape[::-1], shape[::-1], strict=False))
    ):
        raise ValidationError(f"c has shape {c.shape}; it must broadcast to the result's {shape}")
    n = b.shape[-1] if len(b.shape) > 1 else 1
    if bias and bias.shape not in ((n,), (1, n)):
        raise ValidationError(
            f"bias has shape {bias.shape}; use a row of shape {(n,)}, or pass it as c"
        )
    if not out:
        return dense(shape, dtype)
    if out.shape != shape:
        raise ValidationError(f"out has shape {out.shape}; the result's is {shape}")
    require_distinct_elements("out", out)
    return out


def matrix_strides(rows: int, columns: int, row: int, column: int) -> tuple[int, int]:
    """A side of one element is as contiguous as any, and calling it so saves a program."""
    if columns == 1 and (row != 1 or rows == 1):
        return row, 1
    return (1 if rows == 1 and column != 1 else row), column


def matrix_access(
    view: View, strides: list[int], slot: int, planes: bool, turned: bool
) -> tuple[int, int, Access]:
    """The rows, the columns and the strides of a view's first matrix, transposed if `turned`.

    With `planes`, its last three dimensions are read as one matrix.
    """
    (rows, columns), (row, column), plane_rows, plane = view.shape[-2:], strides[-2:], 0, 0
    if planes:
        if rows == 1:
            row = strides[-3]
        elif view.shape[-3] > 1 and strides[-3] != rows * row:
            plane_rows, plane = rows, strides[-3]
        rows *= view.shape[-3]
    if turned:
        rows, columns, row, column = columns, rows, column, row
    sides = matrix_strides(rows, columns, row, column)
    offset = view.offset // view.dtype.itemsize
    return rows, columns, Access(offset, *sides, plane_rows, plane, 0, 0, slot, view.dtype)


def products_of(request: Request, out: View) -> list[Product]:
    """The work of a checked request. More than one product differ only in their offsets."""
    a, b, c, bias = request[:4]
    c = c if request.reads_c else None
    views = a, b, out, c, bias
    strides = [
        element_strides(name, view) if view else []
        for name, view in zip(_NAMES, views, strict=True)
    ]
    if 0 in out.shape:
        return []
    m = a.shape[-2] if len(a.shape) > 1 else 1
    k, n = b.shape[-2:] if len(b.shape) > 1 else (b.shape[0], 1)
    rank = max(len(a.shape), len(b.shape), 2)
    # Give back the axes that 1-D operands drop.
    if len(b.shape) == 1:
        for index in (1, 2, 3):
            strides[index].append(0)
    if len(a.shape) == 1:
        for index in (2, 3):
            strides[index].insert(-1, 0)
    strides = [[0] * (rank - len(steps)) + steps for steps in strides]
    rows = [steps[-2] for steps in strides]
    levels = merge_levels(out.shape[: rank - 2], strides) if rank > 2 else []
    # Matrices that share B and follow each other in memory are one taller matrix.
    while levels and not levels[-1][1][1]:
        size, steps = levels[-1]
        if m == 1:
            rows = [steps[0], rows[1], *steps[2:]]
        elif any(steps[i] != m * rows[i] for i in (0, 2, 3)):
            break
        m *= size
        levels.pop()
    sides = (
        matrix_strides(m, k, rows[0], strides[0][-1]),
        matrix_strides(n, k, strides[1][-1], rows[1]),
        matrix_strides(m, n, rows[2], strides[2][-1]),
        (rows[3], strides[3][-1]),
        (0, strides[4][-1]),
    )
    half_math = not request.mixed_precision and a.dtype == dtypes.FLOAT16
    products = []
    for offsets, (outer, outers), (inner, inners) in two_levels(levels, len(views)):
        accesses = [ABSENT] * len(views)
        for i, view in enumerate(views):
            if view:
                (row, column), dtype = sides[i], view.dtype
                offset = view.offset // dtype.itemsize + offsets[i]
                accesses[i] = Access(
                    offset, row, column, 0, 0, outers[i], inners[i], _SLOTS[i], dtype
                )
        lhs, rhs, result, addend, added_row = accesses
        if b.packing:
            info, stride, name = b.packing
            rhs = rhs._replace(row=stride, column=0, blocked=info.layout(n, k), format=name)
        products.append(
            Product(
                m,
                n,
                k,
                outer,
                inner,
                lhs,
                rhs,
                result,
                addend,
                added_row,
                request.activation,
                half_math,
            )
        )
    return products
