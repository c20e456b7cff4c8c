"""From the caller's weights to panels, with the refusals on the way."""

from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import Any

import numpy as np

from clgemm.core.checks import choice_faults
from clgemm.core.config import RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.weights.blocks import Blocks, are_finite, fit_float16, read_blocks, round_blocks
from clgemm.weights.formats import BLOCK, FORMATS, Array, Format
from clgemm.weights.panels import GROUP_DEPTH, Panels

# Fills panels from one matrix, and says whether its weights fit float16. The number is where the
# panels start in the caller's matrix, for messages.
Writer = Callable[[Panels, Array, Array, int], bool]


def find_format(format: Any, allowed: Collection[str]) -> Format:
    """By its name in any letter case, or by the `gguf` package's enumeration."""
    name = getattr(format, "name", format)
    if not (isinstance(name, str) and name.lower() in allowed):
        refuse(choice_faults("format", name, allowed))
    return FORMATS[name.lower()]


def layout_faults(info: RhsInfo) -> Iterator[str]:
    yield from choice_faults("with quantized weights, n0", info.n0, (4, 8, 16))
    if info != RhsInfo(info.n0, GROUP_DEPTH, info.h0, True, True, info.export_to_image):
        yield (
            f"{info} cannot hold quantized weights; use k0={GROUP_DEPTH}, "
            "rhs_transpose=True and rhs_interleave=True"
        )


def gguf_shape(blocks: Any, format: Format) -> tuple[int, ...]:
    """The [..., K, N] that a tensor's blocks stand for."""
    if not isinstance(blocks, np.ndarray) or blocks.dtype != np.uint8 or blocks.ndim < 2:
        shown = type(blocks).__name__
        if isinstance(blocks, np.ndarray):
            shown = f"{blocks.dtype} of shape {blocks.shape}"
        raise ValidationError(f"blocks is {shown}; use a NumPy uint8 array [N, bytes per row]")
    *batch, n, size = blocks.shape
    if size % format.size:
        raise ValidationError(
            f"blocks has {size} bytes a row, which is no whole number of {format.name} blocks; "
            f"use a multiple of {format.size}"
        )
    return (*batch, size // format.size * format.depth, n)


def _first_not_finite(
    panels: Panels, strip: slice, span: slice, blocks: Blocks
) -> tuple[int, int] | None:
    """The column and the run of a block that cannot be stored."""
    finite = are_finite(blocks, panels.format)
    if finite.all():
        return None
    panel, column, run = np.argwhere(~finite.swapaxes(1, 2))[0]
    return strip.start + panel * panels.width + column, span.start + run


def write_gguf(panels: Panels, stored: Array, rows: Array, first_column: int) -> bool:
    format, fit = panels.format, True
    for strip, span in product(panels.strips(), panels.spans()):
        data = np.ascontiguousarray(rows[strip, span.start * format.size : span.stop * format.size])
        blocks = read_blocks(panels.arrange(data, format.size), format)
        if found := _first_not_finite(panels, strip, span, blocks):
            row, block = first_column + found[0], found[1]
            raise ValidationError(
                f"blocks has a scale that makes weights NaN or Inf in row {row}, block {block}; "
                f"use finite scales, and check that the tensor is {format.name}"
            )
        panels.write(stored, strip, span, blocks)
        fit = fit and fit_float16(blocks, format)
    return fit


def write_quantized(panels: Panels, stored: Array, matrix: Array, first_column: int) -> bool:
    format, fit = panels.format, True
    for strip, span in product(panels.strips(), panels.spans()):
        columns = matrix[span.start * BLOCK : span.stop * BLOCK, strip].T
        blocks = round_blocks(panels.arrange(columns, BLOCK), format)
        if found := _first_not_finite(panels, strip, span, blocks):
            column, first = found[0], found[1] * BLOCK
            values = matrix[first : first + BLOCK, column].astype(np.float32)
            row = np.abs(values).argmax()
            limit = int(np.finfo(np.float16).max) * (127 if format.bits == 8 else 8)
            raise ValidationError(
                f"b holds {values[row]} in row {first + row}, column {first_column + column}; "
                f"{format.name} takes no NaN or Inf, only finite weights of magnitude up to {limit}"
            )
        panels.write(stored, strip, span, blocks)
        fit = fit and fit_float16(blocks, format)
    return fit
