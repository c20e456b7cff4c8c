"""Plain matrices."""

from dataclasses import dataclass

from clgemm.core.checks import Record
from clgemm.layout.base import Coordinate, Extent, Index, widen


@dataclass(frozen=True)
class RowMajor(Record):
    """Rows are contiguous and `stride` elements apart."""

    stride: int

    @classmethod
    def packed(cls, extent: Extent) -> "RowMajor":
        return cls(int(extent[1]))

    def __call__(self, coordinate: Coordinate) -> Index:
        row, column = map(widen, coordinate)
        return row * self.stride + column

    def inverse(self, offset: Index) -> Coordinate:
        row, column = divmod(widen(offset), self.stride)
        return row, column

    def capacity(self, extent: Extent) -> int:
        return int(extent[0]) * self.stride


@dataclass(frozen=True)
class ColumnMajor(Record):
    """Columns are contiguous and `stride` elements apart."""

    stride: int

    @classmethod
    def packed(cls, extent: Extent) -> "ColumnMajor":
        return cls(int(extent[0]))

    def __call__(self, coordinate: Coordinate) -> Index:
        return RowMajor(self.stride)((coordinate[1], coordinate[0]))

    def inverse(self, offset: Index) -> Coordinate:
        column, row = RowMajor(self.stride).inverse(offset)
        return row, column

    def capacity(self, extent: Extent) -> int:
        return int(extent[1]) * self.stride
