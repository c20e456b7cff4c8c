"""How a layout falls on the banks of a GPU's local memory."""

from collections import Counter
from collections.abc import Iterable
from colorsys import hls_to_rgb
from typing import TYPE_CHECKING

from clgemm.core.checks import choice_faults, range_faults
from clgemm.core.errors import refuse
from clgemm.layout.base import Coordinate, Extent, Layout
from clgemm.layout.swizzled import ELEMENT_BITS

if TYPE_CHECKING:
    from rich.text import Text

BANKS = 32
BANK_BITS = 32
ACCESS_BITS = (8, 16, 32, 64, 128)
MAX_DRAWN_SIDE = 256


def _width_faults(element_bits: int, access_bits: int) -> Iterable[str]:
    yield from choice_faults("element_bits", element_bits, ELEMENT_BITS)
    yield from choice_faults("access_bits", access_bits, ACCESS_BITS)


def bank_conflicts(
    layout: Layout, accesses: Iterable[Coordinate], element_bits: int, access_bits: int = 128
) -> int:
    """The extra passes that local memory needs when work-item i reads at `accesses[i]`.

    One pass serves 32 work-items, or fewer where they read more than 32 bits each. It is repeated
    while a bank still owes a word; work-items that read the same word share it.
    """
    refuse(_width_faults(element_bits, access_bits))
    width = max(1, access_bits // BANK_BITS)
    starts = [int(layout(access)) * element_bits // BANK_BITS for access in accesses]
    together, conflicts = BANKS // width, 0
    for first in range(0, len(starts), together):
        words = {start + i for start in starts[first : first + together] for i in range(width)}
        conflicts += max(Counter(word % BANKS for word in words).values()) - 1
    return conflicts


def draw(layout: Layout, extent: Extent, element_bits: int = 32, access_bits: int = 128) -> "Text":
    """A grid of offsets, with the first coordinate running down. Show it with `rich.print`.

    Cells of one colour lie in the same banks, for accesses of `access_bits`.
    """
    from rich.text import Text  # here, to keep `import clgemm` quick

    refuse(_width_faults(element_bits, access_bits))
    for side in extent:
        refuse(range_faults("extent", side, 1, MAX_DRAWN_SIDE))
    unit = max(access_bits, BANK_BITS)
    hues = BANKS * BANK_BITS // unit
    colours = (hls_to_rgb(hue / hues, 0.75, 0.8) for hue in range(hues))
    styles = ["black on #" + bytes(int(255 * part) for part in rgb).hex() for rgb in colours]
    rows = [[int(layout((i, j))) for j in range(extent[1])] for i in range(extent[0])]
    digits = max(len(str(offset)) for row in rows for offset in row)
    cells = (
        [(f" {offset:{digits}}", styles[offset * element_bits // unit % hues]) for offset in row]
        for row in rows
    )
    return Text("\n", no_wrap=True).join(Text.assemble(*row) for row in cells)
