"""`quantized_gemm`: 8-bit operands to an 8-bit result, as ONNX's QLinearMatMul defines it.

(a - za)(b - zb) = ab - zb rowsums(a) - za columnsums(b) + K za zb, so the kernels multiply the
bytes as they are and the epilogue adds the rest. Both kinds of sums are products with ones.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clgemm.api.call import Call, Ready
from clgemm.api.gemm import INPUTS, gemm, make_request, prepare
from clgemm.api.operands import event_list, new_array, on_device, require_apart
from clgemm.api.packed import PackedMatrix
from clgemm.core import dtypes
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.plan import Request, plan_products, products_of, result_of
from clgemm.runtime.launch import pack_scalars

_column_sums: WeakKeyDictionary[PackedMatrix, NDArray[np.int32]] = WeakKeyDictionary()


def _parameter(name: str, value: Any, kinds: str, columns: int) -> NDArray[Any]:
    """A host value as a vector of one number, or of one for each of `columns`."""
    plain = isinstance(value, int | float | np.generic | np.ndarray | list | tuple)
    try:
        array = np.asarray(value if plain else None)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in kinds:
        kind = "a number" if "f" in kinds else "an integer"
        raise ValidationError(f"{name}={value!r:.80} is not supported; use {kind} on the host")
    if array.size != 1 and array.shape not in ((columns,), (1, columns)):
        each = f", or one for each of b's {columns} columns" * (columns != 1)
        raise ValidationError(f"{name} has shape {array.shape}; use one value{each}")
    return array.reshape(-1)


def _scale(name: str, value: Any, columns: int = 1) -> NDArray[np.float32]:
    scale = _parameter(name, value, "fiu", columns).astype(np.float32)
    if not (good := (scale > 0) & (scale < np.inf)).all():
        raise ValidationError(f"{name} holds {scale[~good][0]}; use a positive, finite float32")
    return scale


def _multipliers(a_scale: Any, b_scale: Any, out_scale: Any, n: int) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        sum_scale = _scale("a_scale", a_scale) * _scale("b_scale", b_scale, n)
        return _scale(
            "a_scale * b_scale / out_scale", sum_scale / _scale("out_scale", out_scale), n
        )


def _zero_point(name: str, value: Any, dtype: dtypes.DType, columns: int = 1) -> NDArray[np.int32]:
    point, (low, high) = _parameter(name, value, "iu", columns), _limits(dtype)
    if (bad := (point < low) | (point > high)).any():
        raise ValidationError(f"{name} holds {point[bad][0]}; for {dtype} use {low} to {high}")
    return point.astype(np.int32)


def _limits(dtype: dtypes.DType) -> tuple[int, int]:
    return (-128, 127) if dtype == dtypes.INT8 else (0, 255)


def _reach(dtype: dtypes.DType, points: NDArray[np.int32]) -> int:
    """The farthest that a value can be from its zero point."""
    low, high = _limits(dtype)
    return int(np.maximum(high - points, points - low).max(initial=1))


def _known_sums(b: Any, k: int) -> NDArray[np.int32] | None:
    """The column sums of one matrix that is on the host or cannot change."""
    if isinstance(b, PackedMatrix) and len(b.shape) == 2:
        if b not in _column_sums:
            # On a queue of its own, this waits for nothing but the packing.
            queue = cl.CommandQueue(b.queue.context, b.queue.device)
            _column_sums[b] = gemm(np.ones(k, np.uint8), b, queue=queue)
        return _column_sums[b]
    return None if on_device(b) or b.ndim > 2 else np.asarray(b.sum(axis=0, dtype=np.int32))


def _sums(call: Call, a: Any, b: Any, bias: Any, factor: int, wait_for: Any) -> Any:
    """factor * (a @ b) + bias in int32, left on the device."""
    inner = Call(INPUTS, (a, b, None, bias), None, call.queue)
    ready = prepare(call.engine, make_request(inner.views)[0])
    inner.out = new_array(call.queue, call.context, ready.result)
    inner.target = on_device(inner.out)
    return inner.run(ready, pack_scalars(factor, 0, 0, 0), wait_for)


def _out_type(a: dtypes.DType, zero_point: Any, out: Any) -> dtypes.DType:
    """ONNX takes it from the zero point. A plain integer leaves it to `out`, or else to `a`."""
    given = (getattr(value, "dtype", None) for value in (zero_point, out))
    return next((dtype for wanted in given for dtype in dtypes.BYTES if dtype == wanted), a)


def quantized_gemm(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    a_scale: Any,
    a_zero_point: Any,
    b_scale: Any,
    b_zero_point: Any,
    out_scale: Any,
    out_zero_point: Any,
    out: Any = None,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """`saturate(round(sums * a_scale * b_scale / out_scale) + out_zero_point)`, ties to even.

    The sums are `(a - a_zero_point) @ (b - b_zero_point) + bias`, exactly. Operands are as in
    `gemm`. Scales and zero points are on the host, and b's may have a value for each column.
    """
    call = Call(INPUTS, (a, b, None, bias), out, queue)
    request, engine = make_request(call.views, config=config)[0], call.engine
    a_type, b_type = (dtypes.require(INPUTS[i], call.views[i].dtype, dtypes.BYTES) for i in (0, 1))
    out_type = _out_type(a_type, out_zero_point, request.out)
    result = result_of(request, out_type)
    k, n = (*request.b.shape[-2:], 1)[:2]
    a_point = _zero_point("a_zero_point", a_zero_point, a_type)
    b_points = _zero_point("b_zero_point", b_zero_point, b_type, n)
    out_point = _zero_point("out_zero_point", out_zero_point, out_type)
    if k > (limit := (2**31 - 1) // (_reach(a_type, a_point) * _reach(b_type, b_points))):
        raise ValidationError(
            f"K={k} could overflow int32 sums with these zero points; use at most {limit}"
        )
    table = np.zeros((3, n), np.int32)  # See REQUANTIZE in cl_kernels/shared/epilogue.cl.
    table[0], table[1] = b_points, _multipliers(a_scale, b_scale, out_scale, n).view(np.int32)

    def prepared(request: Request) -> Ready:
        def make() -> Ready:
            products = [p._replace(requantize=True) for p in products_of(request, result)]
            info = request.b.packing and request.b.packing.info
            return Ready.of(engine, result, plan_products(engine.profile, products, info, config))

        return engine.remember((request, out_type), make)

    # The sums are launches of their own, so whatever can be refused is refused first.
    wait_for, shift = event_list(wait_for, call.context), int(a_point[0])
    if call.target:
        require_apart(call.target, zip(INPUTS, call.inputs, strict=True), "")
    if config is not None:
        prepared(request)
    row_sums = None
    if b_points.any():
        ones = np.ones((k, 1)[: len(request.b.shape)], np.int8)
        row_sums = _sums(call, a, ones, None, 1, wait_for)
        table[2] = k * shift * b_points
    if shift and (known := _known_sums(b, k)) is not None:
        table[2] -= shift * known
    elif shift:
        bias = _sums(call, np.ones((1, k), np.int8), b, bias, -shift, wait_for)
    call = Call((*INPUTS, "out", "scales"), (a, b, row_sums, bias, None, table), out, call.queue)
    request = request._replace(c=call.views[2], bias=call.views[3], reads_c=row_sums is not None)
    low, high = _limits(out_type)
    return call.run(prepared(request), pack_scalars(1, out_point[0], high, low), wait_for)
