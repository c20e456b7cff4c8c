"""Matrices and vectors over raw buffers."""

from dataclasses import dataclass, field
from typing import Any

import pyopencl as cl

from clgemm.core import dtypes
from clgemm.core.checks import range_faults, round_up
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View, element_strides, require_inside, span
from clgemm.layout import RowMajor

_MAX_BYTES = 2**62
_CACHE_LINE = 64


def _settle_counts(descriptor: Any, *names: str) -> None:
    object.__setattr__(
        descriptor, "dtype", dtypes.require_choice("dtype", descriptor.dtype, dtypes.ELEMENTS)
    )
    for name in names:
        refuse(range_faults(name, getattr(descriptor, name), 0))
        object.__setattr__(descriptor, name, int(getattr(descriptor, name)))


def _settle_pitch(descriptor: Any, name: str, default: int, least: int) -> int:
    value, size = getattr(descriptor, name), descriptor.dtype.itemsize
    value = default if value is None else value
    refuse(range_faults(name, value, 0, _MAX_BYTES))
    if value < least:
        raise ValidationError(f"{name}={value} is too small; the data needs at least {least}")
    if value % size:
        raise ValidationError(f"{name}={value} must be a multiple of the {size}-byte element")
    object.__setattr__(descriptor, name, int(value))
    return int(value)


@dataclass(frozen=True)
class MatrixDescriptor:
    """One or more row-major matrices. Pitches default to dense."""

    rows: int
    columns: int
    dtype: Any
    row_bytes: Any = None
    matrices: int = 1
    matrix_bytes: Any = None

    def __post_init__(self) -> None:
        _settle_counts(self, "rows", "columns", "matrices")
        width = self.columns * self.dtype.itemsize
        rows = RowMajor(_settle_pitch(self, "row_bytes", width, width))
        used = rows((self.rows - 1, width)) if self.rows else 0
        _settle_pitch(self, "matrix_bytes", rows.capacity((self.rows, width)), used)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.matrices, self.rows, self.columns)[self.matrices == 1 :]

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.matrix_bytes, self.row_bytes, self.dtype.itemsize)[self.matrices == 1 :]

    @staticmethod
    def best_row_bytes(columns: int, dtype: Any) -> int:
        """Whole cache lines, but no multiple of 1 KiB: such rows compete for a few cache sets."""
        width = MatrixDescriptor(1, columns, dtype).row_bytes
        pitch = round_up(width, _CACHE_LINE if width > _CACHE_LINE // 2 else 16)
        return pitch + _CACHE_LINE if pitch and pitch % 1024 == 0 else pitch


@dataclass(frozen=True)
class VectorDescriptor:
    """One or more contiguous vectors."""

    length: int
    dtype: Any
    vectors: int = 1
    vector_bytes: Any = None

    def __post_init__(self) -> None:
        _settle_counts(self, "length", "vectors")
        width = self.length * self.dtype.itemsize
        _settle_pitch(self, "vector_bytes", width, width)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.vectors, self.length)[self.vectors == 1 :]

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.vector_bytes, self.dtype.itemsize)[self.vectors == 1 :]


@dataclass(frozen=True, eq=False)
class Described:
    """A buffer, a descriptor and a byte offset, checked against each other."""

    buffer: Any
    descriptor: Any
    offset: int = 0
    view: View = field(init=False, repr=False)
    # The pending writes that clgemm itself enqueued, as on a pyopencl array.
    events: list[cl.Event] = field(init=False, repr=False, default_factory=list)

    def _settle(self, kind: type) -> None:
        buffer, descriptor = self.buffer, self.descriptor
        if not isinstance(buffer, cl.MemoryObjectHolder) or isinstance(buffer, cl.Image):
            raise ValidationError(f"buffer is a {type(buffer).__name__}; use a pyopencl buffer")
        if not isinstance(descriptor, kind):
            raise ValidationError(f"descriptor={descriptor!r}; use a {kind.__name__}")
        refuse(range_faults("offset", self.offset, 0, _MAX_BYTES))
        strides = self.descriptor.strides
        view = View(self.shape, strides, int(self.offset), self.dtype, name=type(self).__name__)
        element_strides(view)
        if 0 not in view.shape:
            require_inside(view.name, *span(view), buffer.size)
        object.__setattr__(self, "view", view)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.descriptor.shape)

    @property
    def dtype(self) -> Any:
        return self.descriptor.dtype


class Matrix(Described):
    """A MatrixDescriptor over a buffer, starting `offset` bytes in."""

    def __init__(self, buffer: Any, descriptor: MatrixDescriptor, offset: int = 0) -> None:
        super().__init__(buffer, descriptor, offset)
        self._settle(MatrixDescriptor)


class Vector(Described):
    """A VectorDescriptor over a buffer, starting `offset` bytes in."""

    def __init__(self, buffer: Any, descriptor: VectorDescriptor, offset: int = 0) -> None:
        super().__init__(buffer, descriptor, offset)
        self._settle(VectorDescriptor)
