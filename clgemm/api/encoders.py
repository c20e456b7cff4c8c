"""Products of matrices and vectors that are described over raw buffers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import pyopencl as cl

from clgemm.api.call import Call
from clgemm.api.gemm import INPUTS, check_call
from clgemm.api.objects import require_device
from clgemm.api.operands import find_queue, require_on_device
from clgemm.api.repeat import repeat
from clgemm.core import dtypes
from clgemm.core.checks import flag_faults, is_integer, range_faults, scalar
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View
from clgemm.layout import RowMajor

Origin = tuple[int, int]
_SIDES = "left", "right", "result"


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
    if isinstance(value, (tuple, list)) and len(value) == 2:
        row, column = value
        if is_integer(row) and is_integer(column) and row >= 0 and column >= 0:
            return int(row), int(column)
    raise ValidationError(f"{name}_origin={value!r} is not supported; use (row, column) from 0 up")


class _Encoder:
    _SIZES: ClassVar[tuple[str, ...]]
    _FLAGS: ClassVar[tuple[str, ...]]

    def __init__(self, device: cl.Device, alpha: float, beta: float, label: str | None) -> None:
        self.device, self.label = require_device(device), label or type(self).__name__
        self.alpha, self.beta = scalar("alpha", alpha), scalar("beta", beta)

    def _sizes(self) -> list[int]:
        """Checked for each new plan, since the fields may be set between calls."""
        refuse(flag_faults(self, *self._FLAGS))
        for name in self._SIZES:
            refuse(range_faults(name, getattr(self, name), 0))
        return [int(getattr(self, name)) for name in self._SIZES]

    def _encode(
        self,
        queue: Any,
        values: dict[str, Any],
        options: tuple[Any, ...],
        cut: Callable[[View, View, View], Sequence[View]],
        wait_for: Any,
    ) -> cl.Event:
        """result = alpha * left @ right + beta * result, on the views that `cut` makes of them.

        `cut` may depend only on `options`.
        """
        given = tuple(values.values())
        line = find_queue(queue, given)
        scalars = scalar("alpha", self.alpha), scalar("beta", self.beta)

        def call() -> Call:
            names, operands = list(values), list(map(require_on_device, values, given))
            views = cut(*(operand.view for operand in operands))
            left, right, result = (o._replace(view=v) for o, v in zip(operands, views, strict=True))
            dtype = dtypes.require(names[0], left.view.dtype, dtypes.FLOATS)
            for name, view in zip(names, views, strict=True):
                dtypes.require(f"with {names[0]} of type {dtype}, {name}", view.dtype, (dtype,))
            if line.device != self.device:
                raise ValidationError(
                    f"queue is on {line.device.name}; {self.label} is for {self.device.name}"
                )
            count = result.view.shape[0]
            if count != 1 == left.view.shape[0] == right.view.shape[0]:
                shape, strides = (count, *left.view.shape[1:]), (0, *left.view.strides[1:])
                left = left._replace(view=left.view._replace(shape=shape, strides=strides))
            return Call((*names[:2], *INPUTS[2:]), (left, right, result, None), result, line)

        slots, key = (*given, None, given[2]), (self.device, scalars, options)
        if wait_for is not None or (
            repeat(line, slots, key, lambda: check_call(call(), *scalars)) is None
        ):
            checked = call()
            checked.run(*check_call(checked, *scalars), wait_for)
        event: cl.Event = given[2].events[-1]
        return event


class MatrixMultiplication(_Encoder):
    """result = alpha * op(left) @ op(right) + beta * result, for each matrix of a batch.

    Each origin is a (row, column) in the stored matrix. `batch_size=None` takes the rest of the
    result's matrices.
    """

    _SIZES = "result_rows", "result_columns", "interior_columns"
    _FLAGS = "transpose_left", "transpose_right"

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
        self.result_rows, self.result_columns = result_rows, result_columns
        self.interior_columns = interior_columns
        self.transpose_left, self.transpose_right = transpose_left, transpose_right
        self._sizes()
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
        sizes = self.result_rows, self.result_columns, self.interior_columns
        start, size = self.batch_start, self.batch_size
        if not is_integer(start):
            refuse(range_faults("batch_start", start, 0))
        if size is not None:
            refuse(range_faults("batch_size", size, 0))
        given = self.left_origin, self.right_origin, self.result_origin
        origins = tuple(map(_origin, _SIDES, given))
        turned = self.transpose_left, self.transpose_right, False

        def cut(*views: View) -> list[View]:
            (m, n, k), count = self._sizes(), (1, 1, 1, *views[2].shape)[-3]
            refuse(range_faults("batch_start", start, 0, max(count - (size is None), 0)))
            batch = int(start), int(count - start if size is None else size)
            sides = zip(_SIDES, views, origins, ((m, k), (k, n), (m, n)), turned, strict=True)
            return [_part(*side, *batch) for side in sides]

        values = {"left": left, "right": right, "result": result}
        return self._encode(queue, values, (sizes, start, size, origins, turned), cut, wait_for)


def _columns(name: str, view: View, length: int) -> View:
    """Vectors as a batch of matrices of one row."""
    if view.packing or len(view.shape) not in (1, 2) or view.shape[-1] < length:
        raise ValidationError(f"{name} has shape {view.shape}; use vectors of {length} elements")
    pitch, step = (0, *view.strides)[-2:]
    return view._replace(shape=((1, *view.shape)[-2], 1, length), strides=(pitch, 0, step))


class MatrixVectorMultiplication(_Encoder):
    """result = alpha * op(matrix) @ vector + beta * result, where op(matrix) is rows x columns."""

    _SIZES, _FLAGS = ("rows", "columns"), ("transpose",)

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
        self.rows, self.columns, self.transpose = rows, columns, transpose
        self._sizes()

    def encode(
        self,
        queue: cl.CommandQueue,
        matrix: Any,
        vector: Any,
        result: Any,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> cl.Event:
        options = self.rows, self.columns, self.transpose

        def cut(x: View, weights: View, y: View) -> list[View]:
            (rows, columns), turned = self._sizes(), not self.transpose
            source, target = _columns("vector", x, columns), _columns("result", y, rows)
            count = target.shape[0]
            if source.shape[0] not in (1, count):
                raise ValidationError(
                    f"vector holds {source.shape[0]} vectors and result {count}; use equal counts"
                )
            # Written as rows by the transposed matrix, several vectors read the matrix once.
            return [
                source,
                _part("matrix", weights, (0, 0), (columns, rows), turned, 0, count),
                target,
            ]

        values = {"vector": vector, "matrix": matrix, "result": result}
        return self._encode(queue, values, options, cut, wait_for)
