"""The element types, and which may be multiplied together."""

from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from clgemm.core.errors import ValidationError

DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
# Importing ml_dtypes takes longer than all the rest, so that waits until the type is asked for.
# A dtype equals its name, so the name stands for it here. BY_NAME gives the type itself.
BFLOAT16: Any = "bfloat16"
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)

FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
BYTES = (INT8, UINT8)
OPERANDS = FLOATS + BYTES
ELEMENTS = (*OPERANDS, INT32)
LIMITS = {INT8: (-128, 127), UINT8: (0, 255)}


class Words(dict[DType, str]):
    """A word for each type, in which bfloat16 is found under its name."""

    def __missing__(self, dtype: DType) -> str:
        if dtype != BFLOAT16:
            raise KeyError(dtype)
        return self.setdefault(dtype, self[BFLOAT16])


# `dtype.name` is computed on every read, which is too slow for planning.
NAMES = Words({dtype: str(dtype) for dtype in ELEMENTS})


def as_dtype(value: Any) -> DType:
    if isinstance(value, str) and value == BFLOAT16:
        value = import_module("ml_dtypes").bfloat16
    dtype: DType = np.dtype(value)
    return dtype


class _ByName(Mapping[str, DType]):
    _names = tuple(NAMES.values())

    def __getitem__(self, name: str) -> DType:
        if name not in self._names:
            raise KeyError(name)
        return as_dtype(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


BY_NAME = _ByName()


def require(field: str, value: Any, allowed: Collection[DType]) -> DType:
    """`value` as one of the allowed types, or an error that gives the cast, if one is safe."""
    try:
        dtype = as_dtype(value)
    except (TypeError, ValueError, OverflowError, SyntaxError):
        dtype = np.dtype(object)
    if dtype not in allowed:
        names = [NAMES[choice] for choice in allowed]
        shown = repr(value) if dtype.kind == "O" else dtype
        message = f"{field} has type {shown}; use {' or '.join(names)}"
        # A cast would drop the scales of 8-bit values, or the fractions and phases of others.
        if next(iter(allowed)) in FLOATS:
            castable = dtype not in BYTES and (dtype.kind in "biuf" or dtype == BFLOAT16)
        else:
            castable = dtype.kind in "biu" and INT32 in allowed
        raise ValidationError(f"{message}, as in .astype('{names[0]}')" if castable else message)
    return dtype


def require_choice(field: str, value: Any, allowed: Collection[DType]) -> DType:
    """The same for an argument that is itself a type."""
    try:
        return require(field, value, allowed)
    except ValidationError:
        names = " or ".join(NAMES[choice] for choice in allowed)
        raise ValidationError(f"{field}={value!r:.80} is not supported; use {names}") from None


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
