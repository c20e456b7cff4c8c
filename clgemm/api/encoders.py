"""Products of matrices and vectors that are described over raw buffers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.objects import Queue, require_device
from clgemm.api.operands import Operand, flush_for, make, require_on_device
from clgemm.core.checks import flag_faults, is_integer, range_faults, scalar
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View
from clgemm.plan.matmul import plan_encode
from clgemm.runtime.launch import pack_scalars

Origin = tuple[int, int]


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


class _Checked(NamedTuple):
    """What an encoder's fields made of its latest operands."""

    target: cl.CommandQueue
    views: list[View]
    parts: list[View]
    accumulates: bool
    scalars: bytes


class _Encoder(ABC):
    _last: _Checked | None
    _SIZES: ClassVar[tuple[str, ...]]
    _FLAGS: ClassVar[tuple[str, ...]]

    def __init__(self, device: cl.Device, alpha: float, beta: float, label: str | None) -> None:
        self.device, self.label = require_device(device), label or type(self).__name__
        self.alpha, self.beta = scalar("alpha", alpha), scalar("beta", beta)

    def __setattr__(self, name: str, value: object) -> None:
        """Fields may be set between calls, and are then checked again."""
        self.__dict__.update({name: value, "_last": None})

    def _sizes(self) -> list[int]:
        refuse(flag_faults(self, *self._FLAGS))
        for name in self._SIZES:
            refuse(range_faults(name, getattr(self, name), 0))
        return [int(getattr(self, name)) for name in self._SIZES]

    @abstractmethod
    def _cut(self, left: View, right: View, result: View) -> list[View]:
        """The parts that are multiplied, as batches of matrices."""

    def _encode(self, queue: Queue, values: dict[str, Any], wait_for: Any, *origins: Any) -> Any:
        """result = alpha * left @ right + beta * result. An origin may be a list, and change."""
        target = queue_of(queue, values.values())
        whole = [require_on_device(name, value) for name, value in values.items()]
        views = [operand.view for operand in whole]
        last = self._last
        if (
            last is None
            or last.target is not target
            or last.views != views
            or list in map(type, origins)
        ):
            if target.device != self.device:
                raise ValidationError(
                    f"queue is on {target.device.name}; {self.label} is for {self.device.name}"
                )
            alpha, beta = scalar("alpha", self.alpha), scalar("beta", self.beta)
            last = _Checked(
                target, views, self._cut(*views), beta != 0, pack_scalars(alpha, beta, 0, 0)
            )
            self.__dict__["_last"] = last
        parts = {
            name: make(Operand, (view, operand.buffer, operand.events, operand.context, ()))
            for name, view, operand in zip(values, last.parts, whole, strict=True)
        }
        recorded = isinstance(queue, CommandBuffer)
        run(
            plan_encode,
            last.accumulates,
            parts,
            queue if recorded else target,
            wait_for,
            last.scalars,
        )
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
        values = {"left": left, "right": right, "result": result}
        origins = self.left_origin, self.right_origin, self.result_origin
        return self._encode(queue, values, wait_for, *origins)

    def _cut(self, left: View, right: View, result: View) -> list[View]:
        (m, n, k), count = self._sizes(), (1, 1, 1, *result.shape)[-3]
        start, size = self.batch_start, self.batch_size
        if size is not None:
            refuse(range_faults("batch_size", size, 0))
        refuse(range_faults("batch_start", start, 0, max(count - (size is None), 0)))
        batch = int(start), int(count - start if size is None else size)
        sides = (
            ("left", left, self.left_origin, (m, k), self.transpose_left),
            ("right", right, self.right_origin, (k, n), self.transpose_right),
            ("result", result, self.result_origin, (m, n), False),
        )
        return [
            _part(name, view, _origin(name, origin), extent, transposed, *batch)
            for name, view, origin, extent, transposed in sides
        ]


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
        values = {"vector": vector, "matrix": matrix, "result": result}
        return self._encode(queue, values, wait_for)

    def _cut(self, left: View, right: View, result: View) -> list[View]:
        """Written as rows by the transposed matrix, several vectors read the matrix once."""
        rows, columns = self._sizes()
        source, target = _columns("vector", left, columns), _columns("result", result, rows)
        count = target.shape[0]
        if source.shape[0] not in (1, count):
            raise ValidationError(
                f"vector holds {source.shape[0]} vectors and result {count}; use equal counts"
            )
        matrix = _part("matrix", right, (0, 0), (columns, rows), not self.transpose, 0, count)
        return [source, matrix, target]
