"""Tiles in local memory, swizzled so that tensor cores read them without bank conflicts.

Local memory serves one line of 128 bytes at a time, as eight slots of 16. A swizzle moves each slot
within its line, so that the same slot of neighbouring rows lies in different banks. The offsets
equal those of CUTLASS's layouts of the same names.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from clgemm.core.checks import Record, choice_faults
from clgemm.core.errors import refuse
from clgemm.layout.base import Coordinate, Extent, Index, widen

SLOT_BITS = 128
LINE_SLOTS = 8
ELEMENT_BITS = (1, 2, 4, 8, 16, 32, 64)

_Swizzled = TypeVar("_Swizzled", bound="TensorOpMultiplicand")
_Interleaved = TypeVar("_Interleaved", bound="TensorOpMultiplicandColumnMajorInterleaved")


@dataclass(frozen=True)
class TensorOpMultiplicand(Record):
    """Maps (contiguous, strided). `crosswise` elements of one strided index stay in one line."""

    stride: int
    element_bits: int
    crosswise: int

    _order: ClassVar[int] = 1  # -1 where the strided coordinate comes first

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse(choice_faults("element_bits", self.element_bits, ELEMENT_BITS))
        widths = [slots * self._slot for slots in (1, 2, 4, LINE_SLOTS)]
        refuse(choice_faults("crosswise", self.crosswise, widths))

    @classmethod
    def packed(
        cls: type[_Swizzled], extent: Extent, element_bits: int, crosswise: int
    ) -> _Swizzled:
        return cls(int(extent[:: cls._order][0]), element_bits, crosswise)

    @property
    def _slot(self) -> int:
        return SLOT_BITS // self.element_bits

    @property
    def _line(self) -> tuple[int, int]:
        """How many strided indices share a line, and how many slots each has."""
        slots = self.crosswise // self._slot
        return LINE_SLOTS // slots, slots

    def _mask(self, line: Index) -> Index:
        return line % max(self._line[1], 4)

    def __call__(self, coordinate: Coordinate) -> Index:
        contiguous, strided = map(widen, coordinate[:: self._order])
        rows, slots = self._line
        vector, element = divmod(contiguous, self._slot)
        line, row = divmod(strided, rows)
        slot = (row * slots + vector % slots) ^ self._mask(line)
        vector = vector // slots * LINE_SLOTS + slot
        return line * rows * self.stride + vector * self._slot + element

    def inverse(self, offset: Index) -> Coordinate:
        rows, slots = self._line
        line, in_line = divmod(widen(offset), rows * self.stride)
        vector, element = divmod(in_line, self._slot)
        row, slot = divmod((vector % LINE_SLOTS) ^ self._mask(line), slots)
        contiguous = (vector // LINE_SLOTS * slots + slot) * self._slot + element
        first, second = (contiguous, line * rows + row)[:: self._order]
        return first, second

    def capacity(self, extent: Extent) -> int:
        return int(extent[:: self._order][1]) * self.stride


class TensorOpMultiplicandCrosswise(TensorOpMultiplicand):
    """For an operand that is contiguous along K."""


class TensorOpMultiplicandCongruous(TensorOpMultiplicand):
    """For an operand that is contiguous across K.

    32-bit elements cannot be transposed as they load. They are read as four rows of two slots, so
    they move in pairs of slots, whatever `crosswise` is.
    """

    @property
    def _line(self) -> tuple[int, int]:
        return (1, LINE_SLOTS) if self.element_bits == 32 else super()._line

    def _mask(self, line: Index) -> Index:
        return line % 4 * 2 if self.element_bits == 32 else super()._mask(line)


class ColumnMajorTensorOpMultiplicandCrosswise(TensorOpMultiplicandCrosswise):
    """Maps (row, column); columns are contiguous."""


class ColumnMajorTensorOpMultiplicandCongruous(TensorOpMultiplicandCongruous):
    """Maps (row, column); columns are contiguous."""


class RowMajorTensorOpMultiplicandCrosswise(TensorOpMultiplicandCrosswise):
    """Maps (row, column); rows are contiguous."""

    _order = -1


class RowMajorTensorOpMultiplicandCongruous(TensorOpMultiplicandCongruous):
    """Maps (row, column); rows are contiguous."""

    _order = -1


@dataclass(frozen=True)
class TensorOpMultiplicandColumnMajorInterleaved(Record):
    """Maps (contiguous, strided) to the start of its 16-element access, so it has no inverse."""

    stride: int
    element_bits: int
    interleave: int

    _order: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse(choice_faults("element_bits", self.element_bits, ELEMENT_BITS))
        refuse(choice_faults("interleave", self.interleave, [2**power for power in range(8)]))

    @classmethod
    def packed(
        cls: type[_Interleaved], extent: Extent, element_bits: int, interleave: int
    ) -> _Interleaved:
        return cls(int(extent[:: cls._order][0]) * int(interleave), element_bits, interleave)

    def __call__(self, coordinate: Coordinate) -> Index:
        contiguous, strided = map(widen, coordinate)
        line, row = divmod(strided, 128 // self.interleave)
        access = (row * self.interleave + contiguous) // 16
        return line * 128 + (access ^ (line & 1)) * 16

    def capacity(self, extent: Extent) -> int:
        return int(extent[:: self._order][1]) // self.interleave * self.stride


class TensorOpMultiplicandRowMajorInterleaved(TensorOpMultiplicandColumnMajorInterleaved):
    """The same offsets, with the two extents swapped in `stride` and `capacity`."""

    _order = -1
