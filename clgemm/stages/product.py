"""A product as the kernels see it: sizes, and each operand's strides in elements."""

from collections.abc import Callable
from typing import NamedTuple

from clgemm.core.config import TRANSPOSED, Problem, RhsInfo
from clgemm.core.dtypes import BYTES, FLOAT32, NAMES, DType
from clgemm.layout import Blocked
from clgemm.runtime.launch import PROBLEM
from clgemm.runtime.structs import Packed


class Access(NamedTuple):
    """One operand: the fields of view_t, and what its buffer holds.

    A and B are both seen as [x, k]. Where one is packed, `row` is the stride of its packed rows.
    """

    offset: int = 0
    row: int = 0
    column: int = 0
    plane_rows: int = 0  # 0 where all rows are evenly spaced
    plane: int = 0
    outer: int = 0
    inner: int = 0
    slot: str | None = None  # the name of the buffer; None for an operand that is absent
    dtype: DType = FLOAT32
    blocked: Blocked | None = None
    format: str | None = None  # of quantized weights
    indexed: int = 0
    grouped: int = 1  # the elements that one step of its offset and strides covers

    @property
    def unit(self) -> int:
        """The bytes that its offset and strides count."""
        return self.grouped * self.dtype.itemsize

    def transposed(self) -> "Access":
        return self._replace(row=self.column, column=self.row) if self.slot else self

    def order(self) -> str:
        return "row" if self.column == 1 else "column" if self.row == 1 else "strided"


class Patches(NamedTuple):
    """A's rows are patches of an image: runs of `run` channels, `taps` to a row of the filter."""

    run: int = 0
    taps: int = 0
    tap: int = 0  # elements to the next run
    tap_row: int = 0  # and to the filter's next row


class Border(NamedTuple):
    """One side of an image whose patches reach into padding: border_t."""

    size: int = 0  # 0 where every patch lies inside the image
    outputs: int = 0
    stride: int = 0
    dilation: int = 0
    before: int = 0


class Split(NamedTuple):
    """K cut into `splits` parts of `depth`, whose outputs are `stride` apart."""

    splits: int
    depth: int
    stride: int


ABSENT = Access()


class Terms(NamedTuple):
    """What cl_kernels/shared/requantize.cl reads. Each is seen as [M, N], like the output."""

    depth: int  # K, in elements
    row_sums: Access = ABSENT
    column_sums: Access = ABSENT
    a_zero: Access = ABSENT
    b_zero: Access = ABSENT
    a_scale: Access = ABSENT
    b_scale: Access = ABSENT
    out_scale: Access = ABSENT
    out_zero: Access = ABSENT
    addend_zero: Access = ABSENT

    @property
    def accesses(self) -> dict[str, Access]:
        return {name: value for name, value in self._asdict().items() if name != "depth"}


class Product(NamedTuple):
    """out = activation(alpha * lhs rhs^T + beta * addend + bias) * gate, for each of a batch."""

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
    gate: Access = ABSENT
    matrix_index: Access = ABSENT  # picks one of `choices` matrices of the `indexed` operand
    choices: int = 0
    terms: Terms | None = None
    down: Border = Border()  # Only a body that `reads_padding` heeds these two.
    across: Border = Border()

    @property
    def is_integer(self) -> bool:
        return self.lhs.dtype in BYTES

    @property
    def batch(self) -> int:
        return self.outer * self.inner

    def with_results(self, change: Callable[[Access], Access]) -> "Product":
        """With a change to the output, and to each operand that has the output's shape."""
        terms = self.terms
        if terms:
            terms = Terms(terms.depth, *map(change, terms.accesses.values()))
        out, addend, bias, gate = map(change, (self.out, self.addend, self.bias, self.gate))
        return self._replace(out=out, addend=addend, bias=bias, gate=gate, terms=terms)

    def matrices(self, operand: Access) -> tuple[int, int]:
        """The outer and inner count of an operand's matrices. A shared one counts once."""
        if operand.indexed:
            return 1, self.choices
        return self.outer if operand.outer else 1, self.inner if operand.inner else 1

    def columns(self, first: int, count: int) -> "Product":
        """The part that gives these columns of the output. Its `rhs` is still to be replaced."""

        def moved(access: Access) -> Access:
            return access._replace(offset=access.offset + first * access.column)

        return self.with_results(moved)._replace(n=count)

    def without_epilogue(self, out: Access) -> "Product":
        """The bare sums, written to `out`."""
        return self._replace(
            out=out, addend=ABSENT, bias=ABSENT, gate=ABSENT, activation="identity", terms=None
        )

    def transposed(self) -> "Product":
        """The same product written as (B^T A^T)^T."""
        swapped = self._replace(m=self.n, n=self.m, lhs=self.rhs, rhs=self.lhs)
        return swapped.with_results(Access.transposed)

    def problem(self, packed: RhsInfo | None = None) -> Problem:
        lhs, rhs = self.lhs, self.rhs
        sizes = self.m, self.n, self.k, self.batch
        types = NAMES[lhs.dtype], rhs.format or NAMES[rhs.dtype]
        orders = lhs.order(), "row" if packed else TRANSPOSED[rhs.order()], self.out.order()
        return Problem(*sizes, *types, *orders, packed, self.half_math, self.patches.run)

    def pack(
        self, item_rows: int, item_columns: int, depth_block: int = 0, split: Split | None = None
    ) -> Packed:
        """problem_t, without its window."""
        splits, split_depth, split_stride = split or (1, self.k, 0)
        return PROBLEM.pack(
            m=self.m,
            n=self.n,
            k=self.k,
            inner_batch=self.inner,
            item_rows=item_rows,
            item_columns=item_columns,
            depth_block=depth_block,
            splits=splits,
            split_depth=split_depth,
            split_stride=split_stride,
            choices=self.choices,
            lhs=self.lhs,
            rhs=self.rhs,
            addend=self.addend,
            bias=self.bias,
            gate=self.gate,
            index=self.matrix_index,
            out=self.out,
            alpha=1,
            down=self.down,
            across=self.across,
            **self.patches._asdict(),
        )
