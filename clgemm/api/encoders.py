"""Products of matrices and vectors that are described over raw buffers."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl

from clgemm import dtypes
from clgemm.api.call import Call
from clgemm.api.gemm import INPUTS, make_request, prepare
from clgemm.api.objects import require_device
from clgemm.api.operands import Operand, require_on_device
from clgemm.checks import flag_faults, is_integer, range_faults, scalar
from clgemm.errors import ValidationError, refuse
from clgemm.layout import RowMajor
from clgemm.views import View

Origin = tuple[int, int]


@lru_cache(maxsize=1024)
def _part(
    name: str, view: View, origin: Origin, extent: Origin, turned: bool, start: int, size: int
) -> View:
    """`size` matrices from `start`, cut to `extent` at `origin`. A lone input is shared."""
    if view.packing or len(view.shape) not in (2, 3):
        raise ValidationError(f"{name} has shape {view.shape}; use a clgemm.Matrix")
    count, rows, columns = (1, *view.shape)[-3:]
    pitch, row, column = (0, *view.strides)[-3:]
    height, width = extent[::-1] if turned else extent
    if origin[0] + height > rows or origin[1] + width > columns:
        raise ValidationError(
            f"{name} needs {height} x {width} elements from origin {origin}, "
            f"but its matrix is {rows} x {columns}"
        )
    if count == 1 and name != "result":
        start, size = 0, 1
    if start + size > count:
        raise ValidationError(
            f"batch_start={start} and batch_size={size} reach past the {count} matrices of {name}"
        )
    offset = view.offset + start * pitch + RowMajor(row)((origin[0], origin[1] * column))
    strides = (pitch, column, row) if turned else (pitch, row, column)
    return View((size, *extent), strides, offset, view.dtype, view.capacity)


def _origin(name: str, value: Any) -> Origin:
    if isinstance(value, tuple | list) and len(value) == 2:
        row, column = value
        if is_integer(row) and is_integer(column) and row >= 0 and column >= 0:
            return int(row), int(column)
    raise ValidationError(f"{name}_origin={value!r} is not supported; use (row, column) from 0 up")


class _Encoder:
    def __init__(self, device: cl.Device, alpha: float, beta: float, label: str | None) -> None:
        self.device, self.label = require_device(device), label or type(self).__name__
        self.alpha, self.beta = scalar("alpha", alpha), scalar("beta", beta)

    def _encode(
        self, queue: Any, names: Sequence[str], operands: Sequence[Operand], wait_for: Any
    ) -> cl.Event:
        """result = alpha * left @ right + beta * result"""
        left, right, result = operands
        dtype = left.view.dtype
        if not (dtype in dtypes.FLOATS and dtype == right.view.dtype == result.view.dtype):
            dtypes.require(names[0], dtype, dtypes.FLOATS)
            for name, operand in zip(names, operands, strict=True):
                dtypes.require(
                    f"with {names[0]} of type {dtype}, {name}", operand.view.dtype, (dtype,)
                )
        call = Call((*names[:2], *INPUTS[2:]), (left, right, result, None), result, queue)
        if call.engine.device != self.device:
            raise ValidationError(
                f"queue is on {call.engine.device.name}; {self.label} is for {self.device.name}"
            )
        count = result.view.shape[0]
        if count != 1 == left.view.shape[0] == right.view.shape[0]:
            shape, strides = (count, *left.view.shape[1:]), (0, *left.view.strides[1:])
            call.views[0] = left.view._replace(shape=shape, strides=strides)
        request, scalars = make_request(call.views, self.alpha, self.beta)
        call.run(prepare(call.engine, request), scalars, wait_for)
        return result.events[-1]


class MatrixMultiplication(_Encoder):
    """result = alpha * op(left) @ op(right) + beta * result, for each matrix of a batch.

    Each origin is a (row, column) in the stored matrix. `batch_size=None` takes the rest of the
    result's matrices.
    """

    def __init__(
        self,
        device: cl.Device,
        *,
        result_rows: int,
        result_columns: int,
        interior_columns: int,
        transpose_left: bool = False,
        transpose_right: bool = False,
        alpha: float = 1.0,
        beta: float = 0.0,
        label: str | None = None,
    ) -> None:
        super().__init__(device, alpha, beta, label)
        refuse(range_faults("result_rows", result_rows, 0))
        refuse(range_faults("result_columns", result_columns, 0))
        refuse(range_faults("interior_columns", interior_columns, 0))
        self.result_rows, self.result_columns = int(result_rows), int(result_columns)
        self.interior_columns = int(interior_columns)
        self.transpose_left, self.transpose_right = transpose_left, transpose_right
        refuse(flag_faults(self, "transpose_left", "transpose_right"))
        self.left_origin = self.right_origin = self.result_origin = (0, 0)
        self.batch_start = 0
        self.batch_size: int | None = None

    def encode(
        self,
        queue: cl.CommandQueue,
        left: Any,
        right: Any,
        result: Any,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        m, n, k = self.result_rows, self.result_columns, self.interior_columns
        start, size = self.batch_start, self.batch_size
        count = (1, 1, 1, *require_on_device("result", result).view.shape)[-3]
        refuse(range_faults("batch_start", start, 0, max(count - (size is None), 0)))
        size = count - start if size is None else size
        refuse(range_faults("batch_size", size, 0))
        parts = []
        for name, value, origin, extent, turned in (
            ("left", left, self.left_origin, (m, k), self.transpose_left),
            ("right", right, self.right_origin, (k, n), self.transpose_right),
            ("result", result, self.result_origin, (m, n), False),
        ):
            view, *rest = require_on_device(name, value)
            part = _part(name, view, _origin(name, origin), extent, turned, int(start), int(size))
            parts.append(Operand(part, *rest))
        return self._encode(queue, ("left", "right", "result"), parts, wait_for)


def _columns(name: str, view: View, length: int) -> View:
    """Vectors as a batch of matrices of one row."""
    if view.packing or len(view.shape) not in (1, 2) or view.shape[-1] < length:
        raise ValidationError(f"{name} has shape {view.shape}; use vectors of {length} elements")
    pitch, step = (0, *view.strides)[-2:]
    return view._replace(shape=((1, *view.shape)[-2], 1, length), strides=(pitch, 0, step))


class MatrixVectorMultiplication(_Encoder):
    """result = alpha * op(matrix) @ vector + beta * result, where op(matrix) is rows x columns."""

    def __init__(
        self,
        device: cl.Device,
        *,
        rows: int,
        columns: int,
        transpose: bool = False,
        alpha: float = 1.0,
        beta: float = 0.0,
        label: str | None = None,
    ) -> None:
        super().__init__(device, alpha, beta, label)
        refuse(range_faults("rows", rows, 0))
        refuse(range_faults("columns", columns, 0))
        self.rows, self.columns, self.transpose = int(rows), int(columns), transpose
        refuse(flag_faults(self, "transpose"))

    def encode(
        self,
        queue: cl.CommandQueue,
        matrix: Any,
        vector: Any,
        result: Any,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        names = "vector", "matrix", "result"
        x, weights, y = map(require_on_device, names, (vector, matrix, result))
        source, target = (
            _columns("vector", x.view, self.columns),
            _columns("result", y.view, self.rows),
        )
        count = target.shape[0]
        if source.shape[0] not in (1, count):
            raise ValidationError(
                f"vector holds {source.shape[0]} vectors and result {count}; use equal counts"
            )
        # Written as rows by the transposed matrix, several vectors read the matrix once.
        extent = self.columns, self.rows
        turned = _part("matrix", weights.view, (0, 0), extent, not self.transpose, 0, count)
        parts = x._replace(view=source), weights._replace(view=turned), y._replace(view=target)
        return self._encode(queue, names, parts, wait_for)
