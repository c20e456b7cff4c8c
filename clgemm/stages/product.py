"""A product as the kernels see it: sizes, and each operand's strides in elements."""

import struct
from typing import NamedTuple

from clgemm.core.config import Problem, RhsInfo
from clgemm.core.dtypes import BYTES, FLOAT32, NAMES, DType
from clgemm.layout import Blocked
from clgemm.runtime.launch import NOTHING


class Access(NamedTuple):
    """One operand. The first seven fields are view_t in cl_kernels/shared/common.cl.

    A and B are both seen as [x, k]. Where one is packed, `row` is the stride of its packed rows.
    """

    offset: int = 0
    row: int = 0
    column: int = 0
    plane_rows: int = 0  # 0 where all rows are evenly spaced
    plane: int = 0
    outer: int = 0
    inner: int = 0
    slot: int = NOTHING
    dtype: DType = FLOAT32
    blocked: Blocked | None = None
    format: str | None = None  # of quantized weights

    def transposed(self) -> "Access":
        return Access(self.offset, self.column, self.row, *self[3:])

    def order(self) -> str:
        return "row" if self.column == 1 else "column" if self.row == 1 else "strided"


class Patches(NamedTuple):
    """A's rows are patches of an image: runs of `run` channels, `taps` to a row of the filter."""

    run: int = 0
    taps: int = 0
    tap: int = 0  # elements to the next run
    tap_row: int = 0  # and to the filter's next row


class Split(NamedTuple):
    """K cut into `splits` parts of `depth`, whose outputs are `stride` apart."""

    splits: int
    depth: int
    stride: int


ABSENT = Access()
_TURNED = {"row": "column", "column": "row", "strided": "strided"}


class Product(NamedTuple):
    """out = activation(alpha * lhs rhs^T + beta * addend + bias), over a batch of two levels."""

    m: int
    n: int
    k: int
    outer: int
    inner: int
    lhs: Access
    rhs: Access
    out: Access
    addend: Access = ABSENT
    bias: Access = ABSENT
    activation: str = "identity"
    half_math: bool = False
    patches: Patches = Patches()
    requantize: bool = False

    @property
    def is_integer(self) -> bool:
        return self.lhs.dtype in BYTES

    def transposed(self) -> "Product":
        """The same product written as (B^T A^T)^T."""
        m, n, k, outer, inner, lhs, rhs, out, addend, bias = self[:10]
        out, addend, bias = out.transposed(), addend.transposed(), bias.transposed()
        return Product(n, m, k, outer, inner, rhs, lhs, out, addend, bias, *self[10:])

    def problem(self, packed: RhsInfo | None = None) -> Problem:
        m, n, k, outer, inner, lhs, rhs, out = self[:8]
        types = NAMES[lhs.dtype], rhs.format or NAMES[rhs.dtype]
        orders = lhs.order(), "row" if packed else _TURNED[rhs.order()], out.order()
        return Problem(
            m, n, k, outer * inner, *types, *orders, packed, self.half_math, self.patches.run
        )


_pack_window = struct.Struct("6i").pack
_pack_rest = struct.Struct("49i").pack


def encode_window(columns: range, rows: range, slices: range) -> bytes:
    """The start of problem_t."""
    return _pack_window(
        columns.start, columns.stop, rows.start, rows.stop, slices.start, slices.stop
    )


def encode(product: Product, item: tuple[int, int, int], split: Split) -> bytes:
    """problem_t between its window and its scalars. `item` is its rows, columns and depth."""
    m, n, k, _, inner, lhs, rhs, out, addend, bias = product[:10]
    views = *lhs[:7], *rhs[:7], *addend[:7], *bias[:7], *out[:7]
    return _pack_rest(m, n, k, inner, *item, *split, *product.patches, *views)
