"""Layouts: small values that map a coordinate to an element offset, and need no device."""

from clgemm.layout.banks import bank_conflicts, draw
from clgemm.layout.blocked import Blocked
from clgemm.layout.matrix import ColumnMajor, RowMajor
from clgemm.layout.swizzled import (
    ColumnMajorTensorOpMultiplicandCongruous,
    ColumnMajorTensorOpMultiplicandCrosswise,
    RowMajorTensorOpMultiplicandCongruous,
    RowMajorTensorOpMultiplicandCrosswise,
    TensorOpMultiplicand,
    TensorOpMultiplicandColumnMajorInterleaved,
    TensorOpMultiplicandCongruous,
    TensorOpMultiplicandCrosswise,
    TensorOpMultiplicandRowMajorInterleaved,
)
from clgemm.layout.tensor import Tensor4DCoord, TensorNHWC

__all__ = [
    "Blocked",
    "ColumnMajor",
    "ColumnMajorTensorOpMultiplicandCongruous",
    "ColumnMajorTensorOpMultiplicandCrosswise",
    "RowMajor",
    "RowMajorTensorOpMultiplicandCongruous",
    "RowMajorTensorOpMultiplicandCrosswise",
    "Tensor4DCoord",
    "TensorNHWC",
    "TensorOpMultiplicand",
    "TensorOpMultiplicandColumnMajorInterleaved",
    "TensorOpMultiplicandCongruous",
    "TensorOpMultiplicandCrosswise",
    "TensorOpMultiplicandRowMajorInterleaved",
    "bank_conflicts",
    "draw",
]
