"""The one internal description of an operand's geometry."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import NamedTuple

import numpy as np

from clgemm.core.checks import MAX_INDEX, MAX_SIZE
from clgemm.core.config import RhsInfo
from clgemm.core.dtypes import DType, require
from clgemm.core.errors import ValidationError


class Packing(NamedTuple):
    """How `pack` stored a matrix."""

    info: RhsInfo
    stride: int  # elements between packed rows
    format: str | None = None
    shard_columns: int = MAX_SIZE  # in each buffer, where one cannot hold them all
    fits_float16: bool = False  # whether quantized weights keep their precision in that type


class View(NamedTuple):
    """Where an operand's elements lie in its buffer, in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: DType
    packing: Packing | None = None  # then `shape` is the matrix's, and `strides` count packed rows
    name: str = ""  # the caller's word for it, which names it in messages and in a plan


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    return tuple(strides[::-1])


def dense(shape: tuple[int, ...], dtype: DType, name: str = "") -> View:
    return View(shape, dense_strides(shape, dtype.itemsize), 0, dtype, None, name)


def sliced(view: View, parts: Sequence[slice]) -> View:
    """`view[parts]`, for slices that have a start and a stop inside the view."""
    shape = tuple(part.stop - part.start for part in parts)
    moved = sum(part.start * step for part, step in zip(parts, view.strides, strict=True))
    return view._replace(shape=shape, offset=view.offset + moved)


def require_broadcast(view: View, shape: tuple[int, ...]) -> None:
    sizes = zip(view.shape[::-1], shape[::-1], strict=False)
    if len(view.shape) > len(shape) or any(own not in (1, full) for own, full in sizes):
        raise ValidationError(
            f"{view.name} has shape {view.shape}; it must broadcast to the result's {shape}"
        )


def result_view(out: View | None, shape: tuple[int, ...], dtype: DType) -> View:
    """The caller's `out`, once it is known to fit, or else a new dense array."""
    if not out:
        return dense(shape, dtype, "out")
    require(out.name, out.dtype, (dtype,))
    if out.shape != shape:
        raise ValidationError(f"{out.name} has shape {out.shape}; the result's is {shape}")
    require_distinct_elements(out)
    return out


def span(view: View) -> tuple[int, int]:
    """The first byte that a non-empty view touches, and the one after its last."""
    low = high = view.offset
    for size, stride in zip(view.shape, view.strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high + view.dtype.itemsize


def element_strides(view: View) -> list[int]:
    """A view's strides in elements, once it is known that a kernel can address all of it.

    A dimension of one element gets a stride of zero, which is also what broadcasts it.
    """
    shape, strides, offset, dtype, packing, name = view
    if shape and max(shape) > MAX_SIZE:
        raise ValidationError(f"{name} has shape {shape}; the limit is {MAX_SIZE} a dimension")
    if 0 in shape:
        return [0] * len(shape)
    size = dtype.itemsize
    steps = [stride * (count > 1) for count, stride in zip(shape, strides, strict=True)]
    if not packing:
        if gcd(offset, *steps) % size:
            raise ValidationError(
                f"{name} has offset {offset} and strides {strides}; "
                f"each must be a multiple of its {size}-byte element"
            )
        require_indexable(name, span(view)[1] // size)
    return [step // size for step in steps]


def require_inside(name: str, low: int, high: int, capacity: int) -> None:
    if low < 0 or high > capacity:
        raise ValidationError(
            f"{name} reaches from byte {low} to {high}, but its buffer has {capacity} bytes"
        )


def require_indexable(name: str, elements: int) -> None:
    if elements > MAX_INDEX:
        raise ValidationError(
            f"{name} reaches {elements} elements into its buffer; the limit is {MAX_INDEX}"
        )


def require_allocatable(name: str, elements: int, itemsize: int, limit: int) -> None:
    require_indexable(name, elements)
    if elements * itemsize > limit:
        raise ValidationError(
            f"{name} needs {elements * itemsize} bytes; one allocation holds at most {limit}"
        )


def require_distinct_elements(view: View) -> None:
    """Refuse an output in which two coordinates could be one address."""
    reach = view.dtype.itemsize
    for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1 and stride < reach and 0 not in view.shape:
            raise ValidationError(
                f"{view.name} has strides {view.strides}, so its elements overlap; "
                "use a plain array"
            )
        reach += (size - 1) * stride


class _Phantom:
    """Lets NumPy reason about a view's addresses. Its memory is never touched."""

    def __init__(self, view: View, origin: int) -> None:
        self.__array_interface__ = {
            "shape": view.shape,
            "strides": view.strides,
            "typestr": f"|V{view.dtype.itemsize}",
            "data": (2**40 + origin + view.offset, True),
            "version": 3,
        }


def _addresses(view: View, origin: int) -> tuple[int, list[tuple[int, int, int]]]:
    axes = enumerate(zip(view.shape[::-1], view.strides[::-1], strict=True))
    return origin + view.offset, [(axis, size, step) for axis, (size, step) in axes if size != 1]


@lru_cache(maxsize=256)
def overlap(
    first: View, first_origin: int, second: View, second_origin: int, unless_equal: bool
) -> bool:
    """Whether two views of one allocation share a byte. Too hard a case counts as yes."""
    if unless_equal and _addresses(first, first_origin) == _addresses(second, second_origin):
        return False
    arrays = np.asarray(_Phantom(first, first_origin)), np.asarray(_Phantom(second, second_origin))
    return bool(np.may_share_memory(*arrays, max_work=100_000))  # type: ignore[arg-type,unused-ignore]
