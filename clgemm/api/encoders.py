"""Products of matrices and vectors that are described over raw buffers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.objects import Queue, require_device
from clgemm.api.operands import Operand, flush_for, require_on_device
from clgemm.core.checks import MAX_SIZE, flag_faults, is_integer, range_faults, scalar
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View
from clgemm.plan.matmul import plan_encode
from clgemm.runtime.launch import pack_scalars

Origin = tuple[int, int]
_SIDES = "left", "right", "result"


def _part(
    name: str, view: View, origin: Origin, extent: Origin, transposed: bool, start: int, size: int
) -> View:
    """`size` matrices from `start`, cut to `extent` at `origin`. A lone input is shared."""
    if view.packing or len(view.shape) not in (2, 3):
        raise ValidationError(f"{name} has shape {view.shape}; use a clgemm.Matrix")
    count, rows, columns = (1, *view.shape)[-3:]
    pitch, row, column = (0, *view.strides)[-3:]
    height, width = extent[::-1] if transposed else extent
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
    offset = view.offset + start * int(pitch) + origin[0] * int(row) + origin[1] * int(column)
    strides = (pitch, column, row) if transposed else (pitch, row, column)
    return View((size, *extent), strides, offset, view.dtype)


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
        """Checked on each call, since the fields may be set between calls."""
        sizes = [getattr(self, name) for name in self._SIZES]
        for name in self._FLAGS:
            if type(getattr(self, name)) is not bool:
                refuse(flag_faults(self, name))
        for name, size in zip(self._SIZES, sizes, strict=True):
            if type(size) is not int or not 0 <= size <= MAX_SIZE:
                refuse(range_faults(name, size, 0))
        return list(map(int, sizes))

    def _encode(
        self, queue: Queue, values: dict[str, Any], cut: Callable[..., list[View]], wait_for: Any
    ) -> Any:
        """result = alpha * left @ right + beta * result, on the views that `cut` makes of them."""
        target = queue_of(queue, values.values())
        if target.device != self.device:
            raise ValidationError(
                f"queue is on {target.device.name}; {self.label} is for {self.device.name}"
            )
        alpha, beta = scalar("alpha", self.alpha), scalar("beta", self.beta)
        whole = [require_on_device(name, value) for name, value in values.items()]
        views = cut(*(operand.view for operand in whole))
        parts = {
            name: Operand(view, operand.buffer, operand.events, operand.context)
            for name, view, operand in zip(values, views, whole, strict=True)
        }
        recorded = isinstance(queue, CommandBuffer)
        scalars = pack_scalars(alpha, beta, 0, 0)
        run(plan_encode, beta != 0, parts, queue if recorded else target, wait_for, scalars)
        if recorded:
            return None
        flush_for(values["result"], target)
        return parts["result"].events[-1]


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
        queue: Queue,
        left: Any,
        right: Any,
        result: Any,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> Any:
        """Returns the event. On a CommandBuffer it is recorded, and has none."""
        start, size = self.batch_start, self.batch_size
        if size is not None:
            refuse(range_faults("batch_size", size, 0))
        given = self.left_origin, self.right_origin, self.result_origin
        origins = tuple(map(_origin, _SIDES, given))
        transposed = self.transpose_left, self.transpose_right, False

        def cut(*views: View) -> list[View]:
            (m, n, k), count = self._sizes(), (1, 1, 1, *views[2].shape)[-3]
            refuse(range_faults("batch_start", start, 0, max(count - (size is None), 0)))
            batch = int(start), int(count - start if size is None else size)
            sides = zip(_SIDES, views, origins, ((m, k), (k, n), (m, n)), transposed, strict=True)
            return [_part(*side, *batch) for side in sides]

        values = {"left": left, "right": right, "result": result}
        return self._encode(queue, values, cut, wait_for)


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
        queue: Queue,
        matrix: Any,
        vector: Any,
        result: Any,
        wait_for: Sequence[cl.Event] | None = None,
    ) -> Any:
        """Returns the event. On a CommandBuffer it is recorded, and has none."""

        def cut(x: View, weights: View, y: View) -> list[View]:
            (rows, columns), transposed = self._sizes(), not self.transpose
            source, target = _columns("vector", x, columns), _columns("result", y, rows)
            count = target.shape[0]
            if source.shape[0] not in (1, count):
                raise ValidationError(
                    f"vector holds {source.shape[0]} vectors and result {count}; use equal counts"
                )
            # Written as rows by the transposed matrix, several vectors read the matrix once.
            return [
                source,
                _part("matrix", weights, (0, 0), (columns, rows), transposed, 0, count),
                target,
            ]

        values = {"vector": vector, "matrix": matrix, "result": result}
        return self._encode(queue, values, cut, wait_for)
