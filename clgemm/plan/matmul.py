"""From the caller's views to products: numpy.matmul's rules, checked in the caller's terms."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from clgemm.core import dtypes
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.core.views import (
    View,
    element_strides,
    require_broadcast,
    require_distinct_elements,
    result_view,
)
from clgemm.device.profiles import Profile
from clgemm.plan.batches import Level, merge_levels, two_levels
from clgemm.plan.builder import Builder
from clgemm.plan.products import add_products
from clgemm.runtime.plans import Plan, Views
from clgemm.stages.product import Access, Product, Terms


class GemmOptions(NamedTuple):
    activation: str = "identity"
    reads_c: bool = False
    mixed_precision: bool = True
    config: GemmConfig | None = None
    out_dtype: dtypes.DType | None = None
    scaled: bool = False  # whether alpha is not 1


def require_operands(views: Views, left: str, right: str) -> tuple[View, View]:
    """The two sides of a product, of which only the right one may be packed."""
    for name in left, right:
        if name not in views:
            raise ValidationError(f"{name}=None is not supported; use an array")
    for name, view in views.items():
        if view.packing and name != right:
            raise ValidationError(f"{name} is packed, as only {right} may be; use its to_numpy()")
    return views[left], views[right]


def result_shape(a: View, b: View, index: View | None = None) -> tuple[int, ...]:
    def refused(rule: str) -> ValidationError:
        return ValidationError(f"{a.name} has shape {a.shape} and {b.name} has {b.shape}; {rule}")

    if not (a.shape and b.shape):
        raise refused("each needs at least 1 dimension")
    columns, rows = a.shape[-1], b.shape[-2:][0]
    if columns != rows:
        raise refused(f"{a.name}'s {columns} columns must equal {b.name}'s {rows} rows")
    batch, other = a.shape[:-2], index.shape if index else b.shape[:-2]
    if other and other != batch:
        try:
            batch = np.broadcast_shapes(batch, other)
        except ValueError:
            if index:
                raise refused(f"{index.name}, {other}, must broadcast with {batch}") from None
            raise refused("their batch dimensions must be equal or 1") from None
    return batch + a.shape[-2:-1] + b.shape[1:][-1:]


def as_matrices(view: View, has_rows: bool, has_columns: bool) -> View:
    """A view of the result's shape, with the axes back that 1-D operands drop."""
    shape, strides = view.shape, view.strides
    if not has_columns:
        shape, strides = (*shape, 1), (*strides, 0)
    if not has_rows:
        shape, strides = (*shape[:-1], 1, *shape[-1:]), (*strides[:-1], 0, *strides[-1:])
    return view if has_rows and has_columns else view._replace(shape=shape, strides=strides)


def require_bias_row(bias: View, b: View) -> None:
    n = b.shape[-1] if len(b.shape) > 1 else 1
    if bias.shape not in ((n,), (1, n)):
        raise ValidationError(f"bias has shape {bias.shape}; use a row of shape {(n,)}")


def matrix_strides(rows: int, columns: int, row: int, column: int) -> tuple[int, int]:
    """A side of one element is as contiguous as any, and calling it so saves a program."""
    if columns == 1 and (row != 1 or rows == 1):
        return row, 1
    return (1 if rows == 1 and column != 1 else row), column


def matrix_access(view: View, planes: bool, transposed: bool) -> tuple[int, int, Access]:
    """The rows, the columns and the strides of a view's first matrix.

    With `planes`, its last three dimensions are read as one matrix.
    """
    strides = element_strides(view)
    (rows, columns), (row, column), plane_rows, plane = view.shape[-2:], strides[-2:], 0, 0
    if planes:
        if rows == 1:
            row = strides[-3]
        elif view.shape[-3] > 1 and strides[-3] != rows * row:
            plane_rows, plane = rows, strides[-3]
        rows *= view.shape[-3]
    if transposed:
        rows, columns, row, column = columns, rows, column, row
    sides = matrix_strides(rows, columns, row, column)
    offset = view.offset // view.dtype.itemsize
    return rows, columns, Access(offset, *sides, plane_rows, plane, 0, 0, view.name, view.dtype)


def packed_access(view: View, access: Access) -> Access:
    """`access` with the layout of a packed B."""
    assert view.packing
    layout = view.packing.info.layout(view.shape[-1], view.shape[-2])
    return access._replace(
        row=view.packing.stride, column=0, blocked=layout, format=view.packing.format
    )


def _fold(levels: list[Level], size: int, steps: list[int], moving: list[int], still: int) -> int:
    """Join the last levels to one side of the matrices, while one operand stays `still`.

    `steps` are each operand's along that side, and `moving` lists those that have the side.
    """
    while levels and not levels[-1][1][still]:
        count, level = levels[-1]
        if size == 1:
            for operand in moving:
                steps[operand] = level[operand]
        elif any(level[operand] != size * steps[operand] for operand in moving):
            break
        size *= count
        levels.pop()
    return size


def products_of(
    a: View, b: View, out: View, others: Mapping[str, View], **fields: Any
) -> list[Product]:
    """The work of checked views. More than one product differ only in their offsets.

    `others` are by their field of Product or Terms, and broadcast to the result as matrices.
    """
    has_rows, has_columns, index = len(a.shape) > 1, len(b.shape) > 1, others.get("matrix_index")
    a, b = as_matrices(a, has_rows, True), as_matrices(b, True, has_columns)
    out = as_matrices(out, has_rows, has_columns)
    views = {"lhs": a, "rhs": b, "out": out, **others}
    rank = len(out.shape)
    strides = [([0] * rank + element_strides(view))[-rank:] for view in views.values()]
    if 0 in out.shape:
        return []
    indexed = 0
    if index:
        indexed = element_strides(b)[0]
        strides[1][:-2] = [0] * (rank - 2)
        fields["choices"] = b.shape[0]
    (m, k), n = a.shape[-2:], b.shape[-1]
    rows, columns = [steps[-2] for steps in strides], [steps[-1] for steps in strides]
    levels = merge_levels(out.shape[:-2], strides) if rank > 2 else []
    if levels:
        # Matrices that share B and follow each other in memory are one taller matrix, and those
        # that share A one wider matrix. An index has no rows or columns to vary along.
        results = [i for i, name in enumerate(views) if i > 1 and name != "matrix_index"]
        picking = list(views).index("matrix_index") if index else None
        if picking is None or not any(steps[picking] for _, steps in levels):
            m = _fold(levels, m, rows, [0, *results], still=1)
        if not (index or b.packing):
            n = _fold(levels, n, columns, [1, *results], still=0)
    sides = [
        matrix_strides(m, k, rows[0], columns[0]),
        matrix_strides(n, k, columns[1], rows[1]),
        matrix_strides(m, n, rows[2], columns[2]),
        *zip(rows[3:], columns[3:], strict=True),
    ]
    products = []
    for offsets, (outer, outers), (inner, inners) in two_levels(levels, len(views)):
        accesses: dict[str, Any] = {}
        for i, (field, view) in enumerate(views.items()):
            offset = view.offset // view.dtype.itemsize + offsets[i]
            batch = outers[i], inners[i]
            accesses[field] = Access(offset, *sides[i], 0, 0, *batch, view.name, view.dtype)
        if indexed:
            accesses["rhs"] = accesses["rhs"]._replace(indexed=indexed)
        if b.packing:
            accesses["rhs"] = packed_access(b, accesses["rhs"])
        if terms := accesses.keys() & Terms._fields:
            accesses["terms"] = Terms(k, **{field: accesses.pop(field) for field in terms})
        products.append(Product(m, n, k, outer, inner, **accesses, **fields))
    return products


def _float_result(views: Views, wanted: dtypes.DType | None) -> dtypes.DType:
    own, out = views["a"].dtype, views.get("out")
    if wanted is not None:
        dtype = dtypes.require_choice("out_dtype", wanted, dtypes.FLOATS)
    else:
        dtype = dtypes.require("out", out.dtype, dtypes.FLOATS) if out else own
    for name, allowed in (
        ("c", (own, dtype)),
        ("gate", (own, dtype)),
        ("bias", (own, dtype, dtypes.FLOAT32)),
    ):
        if name in views:
            dtypes.require(name, views[name].dtype, dict.fromkeys(allowed))
    return dtype


def _integer_result(views: Views, options: GemmOptions) -> dtypes.DType:
    a, b = views["a"], views["b"]
    given = {
        "alpha": options.scaled,
        "c": "c" in views,
        "gate": "gate" in views,
        "activation": options.activation != "identity",
        "out_dtype": options.out_dtype not in (None, dtypes.INT32),
    }
    for name in filter(given.get, given):
        raise ValidationError(
            f"{name} is not supported for {a.dtype}; use bias alone, or quantized_gemm"
        )
    if "bias" in views:
        dtypes.require("bias", views["bias"].dtype, (dtypes.INT32,))
    if a.shape[-1] > (limit := dtypes.max_integer_depth(a.dtype, b.dtype)):
        raise ValidationError(
            f"K={a.shape[-1]} could overflow int32 sums of {a.dtype} by {b.dtype}; "
            f"use at most {limit}"
        )
    return dtypes.INT32


def _index(index: View, b: View) -> View:
    """As a batch of matrices of one element."""
    dtypes.require(index.name, index.dtype, (dtypes.INT32,))
    if len(b.shape) != 3 or not (b.shape[0] or 0 in index.shape):
        raise ValidationError(f"b has shape {b.shape}; with b_index use [matrices, K, N]")
    return as_matrices(index, False, False)


def plan_gemm(profile: Profile, views: Views, options: GemmOptions) -> Plan:
    a, b = require_operands(views, "a", "b")
    others = {"matrix_index": _index(views["b_index"], b)} if "b_index" in views else {}
    shape = result_shape(a, b, views.get("b_index"))
    if b.packing and b.packing.format:
        dtypes.require("with quantized weights, a", a.dtype, dtypes.FLOATS)
    else:
        dtypes.result_type(a.dtype, b.dtype)
    integer = a.dtype in dtypes.BYTES
    dtype = _integer_result(views, options) if integer else _float_result(views, options.out_dtype)
    for name, field in ("c", "addend"), ("gate", "gate"):
        if view := views.get(name):
            require_broadcast(view, shape)
            if name == "gate" or options.reads_c:
                others[field] = as_matrices(view, len(a.shape) > 1, len(b.shape) > 1)
    if bias := views.get("bias"):
        require_bias_row(bias, b)
        others["bias"] = bias
    out = result_view(views.get("out"), shape, dtype)
    half_math = not options.mixed_precision and a.dtype == dtypes.FLOAT16
    products = products_of(a, b, out, others, activation=options.activation, half_math=half_math)
    builder = Builder(profile)
    add_products(builder, products, b.packing, options.config)
    return builder.plan(out, in_place=("c", "gate"))


def plan_encode(profile: Profile, views: Views, accumulates: bool) -> Plan:
    """An encoder's two inputs and its result, as batches. An input of one matrix is shared."""
    left, right, result = views.values()
    dtype = dtypes.require(left.name, left.dtype, dtypes.FLOATS)
    for view in right, result:
        dtypes.require(f"with {left.name} of type {dtype}, {view.name}", view.dtype, (dtype,))
    require_distinct_elements(result)
    builder = Builder(profile)
    add_products(
        builder, products_of(left, right, result, {"addend": result} if accumulates else {})
    )
    return builder.plan(result)
