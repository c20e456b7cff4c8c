"""Products of 8-bit operands with zero points and scales: see cl_kernels/shared/requantize.cl."""

from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, dense, require_broadcast, result_view
from clgemm.device.profiles import Profile
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import (
    as_matrices,
    products_of,
    require_bias_row,
    require_operands,
    result_shape,
)
from clgemm.plan.products import add_products
from clgemm.runtime.plans import Plan, Views

ONES, ROW_SUMS, COLUMN_SUMS = "ones", "the sums of the rows", "the sums of the columns"
_ZERO_TYPES = (*dtypes.BYTES, dtypes.INT32)


class Quantization(NamedTuple):
    """The scales and zero points of a call, without their values."""

    names: tuple[tuple[str, str], ...]  # of each term's buffer, by its field of Terms
    constants: tuple[View, ...]  # the terms that were given on the host
    spans: tuple[tuple[str, int, int], ...]  # the least and the most of each such zero point
    has_scales: bool
    has_out_scale: bool
    out_dtype: dtypes.DType | None  # as `out_dtype` or the output's zero point gives it

    def terms(self, views: Views) -> dict[str, View]:
        """By their field of Terms, in the shapes that the caller gave."""
        known = {**views, **{view.name: view for view in self.constants}}
        terms = {field: known[name] for field, name in self.names if name in known}
        for field, view in terms.items():
            allowed = (dtypes.FLOAT32,) if field.endswith("scale") else _ZERO_TYPES
            dtypes.require(view.name, view.dtype, allowed)
            if field.startswith(("out", "addend")):
                if prod(view.shape) != 1:
                    raise ValidationError(f"{view.name} has shape {view.shape}; use one value")
                terms[field] = view._replace(shape=(), strides=())
        return terms

    def without_zeros(self, terms: dict[str, View]) -> dict[str, View]:
        """Zero points that are all zero need no work."""
        zeros = {name for name, least, most in self.spans if least == most == 0}
        return {field: view for field, view in terms.items() if view.name not in zeros}

    def reach(self, field: str, dtype: dtypes.DType, views: Views) -> int:
        """The farthest that a value can be from its zero point, which must be one of its values."""
        name, (low, high) = dict(self.names)[field], dtypes.LIMITS[dtype]
        if name in views:
            return high - low
        least, most = next((span for own, *span in self.spans if own == name), (0, 0))
        if least < low or most > high:
            value = least if least < low else most
            raise ValidationError(f"{name} holds {value}; for {dtype} use {low} to {high}")
        return max(high - least, most - low)

    def result_type(self, a: View, b: View, k: int, views: Views) -> dtypes.DType:
        """Checks all the types, and that sums of `k` products fit in int32."""
        for view in a, b:
            if view.packing and view.packing.format:
                raise ValidationError(f"{view.name} is {view.packing.format}; use int8 or uint8")
            dtypes.require(view.name, view.dtype, dtypes.BYTES)
        reach = self.reach("a_zero", a.dtype, views) * self.reach("b_zero", b.dtype, views)
        if k > (limit := (2**31 - 1) // reach):
            raise ValidationError(
                f"K={k} could overflow int32 sums with these zero points; use at most {limit}"
            )
        out, dtype = views.get("out"), self.out_dtype
        if self.has_out_scale:
            zero = views.get(dict(self.names)["out_zero"])
            given = (view.dtype for view in (zero, out) if view and view.dtype in dtypes.BYTES)
            dtype = next(given, a.dtype) if dtype is None else dtype
            dtypes.require("with out_scale, the result", dtype, dtypes.BYTES)
            self.reach("out_zero", dtype, views)
        elif self.has_scales:
            dtype = (out.dtype if out else dtypes.FLOAT32) if dtype is None else dtype
            dtypes.require("without out_scale, the result", dtype, dtypes.FLOATS)
        else:
            wanted = dtypes.INT32 if dtype is None else dtype
            dtype = dtypes.require("without scales, the result", wanted, (dtypes.INT32,))
        if bias := views.get("bias"):
            floats = dict.fromkeys((dtypes.FLOAT32, dtype)) if dtype in dtypes.FLOATS else ()
            dtypes.require("bias", bias.dtype, (dtypes.INT32, *floats))
        return dtype


def ones(builder: Builder, shape: tuple[int, ...]) -> View:
    """Sums of rows and of columns are products with these."""
    builder.constants[ONES] = max(b"\1" * (prod(shape) or 1), builder.constants.get(ONES, b""))
    return dense(shape, dtypes.INT8, ONES)


def reserve_sums(builder: Builder, name: str, shape: tuple[int, ...]) -> View:
    builder.reserve(name, prod(shape), dtypes.INT32)
    return dense(shape, dtypes.INT32, name)


def _add_column_sums(builder: Builder, b: View, out: View) -> None:
    add_products(builder, products_of(ones(builder, (1, b.shape[-2])), b, out, {}), b.packing)


def plan_column_sums(profile: Profile, views: Views, options: None) -> Plan:
    """What a packed matrix keeps, so that no product with it has to add them up."""
    builder = Builder(profile)
    _add_column_sums(builder, views["b"], views["out"])
    return builder.plan(views["out"])


def column_sums(builder: Builder, b: View) -> View:
    """[..., 1, N], of matrices [..., K, N]."""
    shape = (*b.shape[:-2], 1, b.shape[-1])
    if b.packing:
        return dense(shape, dtypes.INT32, f"{b.name}.sums")
    sums = reserve_sums(builder, COLUMN_SUMS, shape)
    _add_column_sums(builder, b, sums)
    return sums


def _along(view: View, axis: int, shape: tuple[int, ...]) -> View:
    """A term that has one value, or one for each row (axis -2) or column (-1) of `shape`."""
    if prod(view.shape) == 1:
        return view._replace(shape=(), strides=())
    given, size = view.shape, shape[axis]
    if len(given) == 1:
        view = as_matrices(view, axis == -2, axis == -1)
    if view.shape[axis] not in (1, size) or view.shape[-3 - axis] != 1:
        each = (
            f"({size},), or (..., {size}, 1)" if axis == -2 else f"({size},), or (..., 1, {size})"
        )
        side = "rows" if axis == -2 else "columns"
        raise ValidationError(
            f"{view.name} has shape {given}; use one value, or one for each of the {side}: {each}"
        )
    require_broadcast(view, shape)
    return view


class QuantizedOptions(NamedTuple):
    quantization: Quantization
    activation: str
    config: GemmConfig | None


def plan_quantized_gemm(profile: Profile, views: Views, options: QuantizedOptions) -> Plan:
    quantization, (a, b) = options.quantization, require_operands(views, "a", "b")
    shape, has_rows, has_columns = result_shape(a, b), len(a.shape) > 1, len(b.shape) > 1
    k = a.shape[-1]
    out = result_view(views.get("out"), shape, quantization.result_type(a, b, k, views))
    a, b = as_matrices(a, has_rows, True), as_matrices(b, True, has_columns)
    matrices = as_matrices(out, has_rows, has_columns)
    others = quantization.terms(views)
    for field in others.keys() - {"out_scale", "out_zero"}:
        others[field] = _along(others[field], -2 if field.startswith("a_") else -1, matrices.shape)
    others = quantization.without_zeros(others)
    if bias := views.get("bias"):
        require_bias_row(bias, b)
        others["bias"] = bias
    builder = Builder(profile)
    if "b_zero" in others and 0 not in shape:
        others["row_sums"] = sums = reserve_sums(builder, ROW_SUMS, (*a.shape[:-1], 1))
        add_products(builder, products_of(a, ones(builder, (k, 1)), sums, {}))
    if "a_zero" in others and 0 not in shape:
        others["column_sums"] = column_sums(builder, b)
    products = products_of(a, b, matrices, others, activation=options.activation)
    add_products(builder, products, b.packing, options.config)
    return builder.plan(out)
