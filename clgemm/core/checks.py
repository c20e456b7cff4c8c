"""Checks on plain arguments, worded the same way everywhere."""

from collections.abc import Collection, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from clgemm.core.errors import ValidationError

# Kernels index with 32-bit integers and need some room to step past the last element.
MAX_SIZE = 2**30
MAX_INDEX = 2**31 - 2**20
_PYTHON = frozenset([int, bool, str, tuple, type(None)])
_FLOAT32_MAX = 3.4028234663852886e38


class Record:
    """The base of a dataclass whose NumPy scalars become Python's: narrow ones would wrap."""

    def __post_init__(self) -> None:
        fields = vars(self)
        if not _PYTHON.issuperset(map(type, fields.values())):
            fields.update({k: v.item() for k, v in fields.items() if isinstance(v, np.generic)})


def is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def range_faults(name: str, value: Any, low: int, high: int = MAX_SIZE) -> Iterator[str]:
    if not (is_integer(value) and low <= value <= high):
        yield f"{name}={value!r} is not supported; use an integer from {low} to {high}"


def choice_faults(name: str, value: object, choices: Collection[object]) -> Iterator[str]:
    if not ((is_integer(value) or isinstance(value, str)) and value in choices):
        yield f"{name}={value!r} is not supported; use one of {', '.join(map(str, choices))}"


def flag_faults(record: object, *names: str) -> Iterator[str]:
    for name in names:
        value = getattr(record, name)
        if not (isinstance(value, Integral | np.bool_) and value in (False, True)):
            yield f"{name}={value!r} is not supported; use True or False"


def require_bool(name: str, value: object) -> None:
    if value is not True and value is not False:
        raise ValidationError(f"{name}={value!r}; use True or False")


def record_faults(name: str, value: Any, kind: type, *arguments: object) -> Iterator[str]:
    """The faults of a value that should be one of our records."""
    if not isinstance(value, kind):
        yield f"{name}={value!r:.80} is not supported; use a clgemm.{kind.__name__}"
    record: Any = value
    yield from record.faults(*arguments)


def scalar(name: str, value: Any) -> float:
    """A real number that float32 can hold, as a Python float."""
    if type(value) is not float:
        on_host = getattr(value, "shape", None) == () and hasattr(value, "item")
        value = value.item() if on_host and not hasattr(value, "queue") else value
    is_real = type(value) is float or isinstance(value, Real)
    if not (is_real and abs(value) <= _FLOAT32_MAX):
        raise ValidationError(f"{name}={value!r} is not supported; use a finite float32 number")
    return float(value)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return -(-count // size) * size
