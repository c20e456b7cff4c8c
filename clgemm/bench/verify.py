"""Checking a product against NumPy's float64 result."""

from math import prod, sqrt
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Up to this many multiply-adds every element is checked; above it, whole rows and columns.
FULL_CHECK = 2**32
_CHUNK = 2**22  # elements of an operand held as float64 at once


def _spread(size: int, share: float) -> Array:
    """About `share` of range(size), at random, and both ends, where the ragged tiles are."""
    drawn = np.random.default_rng(size).choice(size, max(1, int(size * share)), replace=False)
    return np.union1d(drawn, [0, size - 1])


def _multiply(a: Array, b: Array) -> tuple[Array, Array]:
    """`a @ b` in float64, and the lengths of each row times those of each column."""
    k = a.shape[-1]
    step = max(64, _CHUNK * k // max(a.size, b.size))
    product: Any = 0.0
    rows: Any = 0.0
    columns: Any = 0.0
    for start in range(0, k, step):
        left = a[..., start : start + step].astype(np.float64)
        right = b[..., start : start + step, :].astype(np.float64)
        product += left @ right
        rows += np.einsum("...mk,...mk->...m", left, left)
        columns += np.einsum("...kn,...kn->...n", right, right)
    return product, np.sqrt(rows)[..., :, None] * np.sqrt(columns)[..., None, :]


class Reference:
    """The right value of `a @ b`, for non-empty operands of two or more dimensions.

    Integers must be exact. Floats may be off by (sqrt(K) + 4) * 2**-23 * |row| * |column|, plus the
    rounding to the result's type. That is the forward error bound for rounding errors that do not
    all point one way; the worst-case bound, with K for sqrt(K), lets a dropped term pass.
    """

    def __init__(self, a: Array, b: Array, half_sums: bool = False, half_b: bool = False) -> None:
        """`half_b` allows for each element of `b` being rounded to float16 first."""
        m, k, n = *a.shape[-2:], b.shape[-1]
        self.shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n)
        share = FULL_CHECK / (prod(self.shape) * k)
        self.parts: list[tuple[Any, Array, Array]]
        if share >= 1:
            self.parts = [(..., *_multiply(a, b))]
        else:
            rows, columns = _spread(m, share / 2), _spread(n, share / 2)
            self.parts = [
                ((..., rows, slice(None)), *_multiply(a[..., rows, :], b)),
                ((..., columns), *_multiply(a, b[..., columns])),
            ]
        self.growth = (sqrt(k) + 4) * 2.0**-23 + (min(1, 4 / sqrt(k)) * 2.0**-11 if half_b else 0)
        self.half_sums = half_sums

    def fault(self, result: Array, half_sums: bool | None = None) -> str | None:
        """What is wrong with `result`, if anything."""
        if result.shape != self.shape:
            return f"the result has shape {result.shape}, not {self.shape}"
        growth = rounding = tiny = 0.0
        if result.dtype.kind not in "iu":
            info = ml_dtypes.finfo(result.dtype)  # type: ignore[no-untyped-call,unused-ignore]
            rounding, tiny = float(info.eps), float(info.smallest_normal)
            # With half sums a factor of sqrt(K) would pass anything; zero-mean data needs none.
            in_half = self.half_sums if half_sums is None else half_sums
            growth = 2.0**-8 if in_half else self.growth
            result = result.astype(np.float32, copy=False)
            if count := result.size - np.count_nonzero(np.isfinite(result)):
                return f"{count} of {result.size} values are not finite"
        for index, expected, lengths in self.parts:
            error = np.abs(result[index] - expected)
            excess = error - growth * lengths
            if excess.max() > tiny:
                excess -= rounding * np.abs(expected)
                if count := np.count_nonzero(excess > tiny):
                    worst = np.unravel_index(excess.argmax(), excess.shape)
                    return (
                        f"{count} of {expected.size} values are wrong: one is "
                        f"{result[index][worst]:.7g}, not {expected[worst]:.7g}"
                    )
        return None
