"""Layouts: small values that map a coordinate to an element offset, and need no device."""

from clgemm.layout.blocked import Blocked
from clgemm.layout.matrix import ColumnMajor, RowMajor

__all__ = ["Blocked", "ColumnMajor", "RowMajor"]
