"""The element types, and which may be multiplied together."""

from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

from clgemm.errors import ValidationError

DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)

FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
BYTES = (INT8, UINT8)
OPERANDS = FLOATS + BYTES
# `dtype.name` is computed on every read, which is too slow for planning.
NAMES = {dtype: dtype.name for dtype in (*OPERANDS, INT32)}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}


def require(field: str, value: Any, allowed: Collection[DType]) -> DType:
    """`value` as one of the allowed types, or an error that gives the cast to use."""
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    if dtype not in allowed:
        names = [NAMES[choice] for choice in allowed]
        shown = repr(value) if dtype.kind == "O" else dtype
        raise ValidationError(
            f"{field} has type {shown}; use {' or '.join(names)}, as in .astype('{names[0]}')"
        )
    return dtype


def result_type(a: DType, b: DType) -> DType:
    """The type of `a @ b`. Pairs that would need a silent rounding are refused."""
    require("a", a, OPERANDS)
    partners = BYTES if a in BYTES else FLOATS if a == FLOAT32 else (a,)
    require(f"with a of type {NAMES[a]}, b", b, partners)
    return INT32 if a in BYTES else a


def max_integer_depth(a: DType, b: DType) -> int:
    """The largest K at which no int32 sum of these bytes can overflow."""
    largest = {INT8: 128, UINT8: 255}
    return (2**31 - 1) // (largest[a] * largest[b])
