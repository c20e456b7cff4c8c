"""How an operand is stored, as the build options that cl_kernels/shared/operand.cl reads."""

from math import gcd
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.stages.product import Access, Patches

STORAGE = dtypes.Words(
    {
        dtypes.FLOAT32: "F32",
        dtypes.FLOAT16: "F16",
        dtypes.BFLOAT16: "BF16",
        dtypes.INT32: "BITS32",
        dtypes.INT8: "BITS8",
        dtypes.UINT8: "BITS8",
    }
)
WORD = 4  # 8-bit operands are multiplied in words of four along K.


class Format(NamedTuple):
    """format_t. A plain operand has no group, and a step of 0 where it is not contiguous."""

    type: str
    group: int
    group_step: int
    x_step: int
    block_step: int
    k_step: int
    alignment: int
    planes: bool
    patches: bool

    def options(self, side: str) -> dict[str, int | str]:
        return {f"{side}_{name.upper()}": value for name, value in self._asdict().items()}


def alignment(access: Access, width: int, *distances: int) -> int:
    """`width` if it is a vector's and divides every stride, else 1.

    There is nothing in between, so that changing shapes build few programs.
    """
    stride = access.row if access.column == 1 or access.blocked else access.column
    batch = access.outer, access.inner, access.indexed
    aligned = gcd(access.offset, stride, access.plane, *batch, *distances) % width == 0
    return width if aligned and width in (2, 4, 8, 16) else 1


def format_of(
    access: Access,
    storage: str,
    across: bool,
    width: int,
    extent: int = 0,
    patches: Patches | None = None,
) -> Format:
    """`across` reads a plain operand along x, in blocks that slide back from `extent`.

    `width` is the length of the vectors that the kernel reads.
    """
    layout = access.blocked
    if layout:
        return Format(storage, layout.group, *layout.steps, alignment(access, width), False, False)
    along = not across and access.column == 1
    distances = (patches.run, patches.tap, patches.tap_row) if patches else (extent * across,)
    aligned = alignment(access, width, *distances) if width > 1 and (across or along) else 1
    return Format(storage, 0, 0, across, 0, along, aligned, access.plane_rows > 0, bool(patches))


def is_across(access: Access, block: int, extent: int) -> bool:
    """Whether whole blocks along x are contiguous."""
    if access.blocked:
        return access.blocked.transpose
    return access.row == 1 and access.column != 1 and extent >= block and not access.plane_rows


def holds_words(access: Access, k: int) -> bool:
    """Whether a plain 8-bit operand can be read in words where it lies."""
    return access.column == 1 and alignment(access, WORD, k) == WORD
