"""The arguments that say how a filter slides, in any of the forms that callers may give them."""

from functools import lru_cache
from typing import Any

from clgemm.core.checks import MAX_SIZE, is_integer, range_faults
from clgemm.core.errors import ValidationError, refuse
from clgemm.plan.convolution import Pair, Sliding

MAX_STEP = 2**20  # Keeps the coordinates of a tile that hangs over the edge within 32 bits.


def _pair(value: Any, low: int, high: int) -> Pair | None:
    if type(value) is int:
        return (value, value) if low <= value <= high else None
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) == 2 and all(is_integer(size) and low <= size <= high for size in pair):
        return int(pair[0]), int(pair[1])
    return None


def read_pair(name: str, value: Any, low: int = 1) -> Pair:
    if pair := _pair(value, low, MAX_STEP):
        return pair
    raise ValidationError(
        f"{name}={value!r:.80} is not supported; use an integer from {low} to {MAX_STEP}, "
        "or a pair for height and width"
    )


def _padding(value: Any) -> tuple[Pair, Pair]:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) == 2:
        down, across = _pair(sides[0], 0, MAX_SIZE), _pair(sides[1], 0, MAX_SIZE)
        if down and across:
            return down, across
    raise ValidationError(
        f"padding={value!r:.80} is not supported; use an integer from 0 to {MAX_SIZE}, "
        "(vertical, horizontal) or ((top, bottom), (left, right))"
    )


def read_groups(value: Any) -> int:
    if not (type(value) is int and 1 <= value <= MAX_SIZE):
        refuse(range_faults("groups", value, 1))
    return int(value)


def _sliding(stride: Any, padding: Any, dilation: Any, groups: int) -> Sliding:
    return Sliding(
        read_pair("stride", stride), _padding(padding), read_pair("dilation", dilation), groups
    )


_sliding_of_integers = lru_cache(maxsize=256)(_sliding)


def read_sliding(stride: Any, padding: Any, dilation: Any, groups: int) -> Sliding:
    """Only plain integers are remembered, since a cache would take (1.0, 1) for (1, 1)."""
    if type(stride) is type(padding) is type(dilation) is int:
        return _sliding_of_integers(stride, padding, dilation, groups)
    return _sliding(stride, padding, dilation, groups)
