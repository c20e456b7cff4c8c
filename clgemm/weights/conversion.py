"""From the caller's weights to panels, with the refusals on the way."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from clgemm.core.checks import choice_faults
from clgemm.core.config import RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.weights.formats import FORMATS, Array, Format, quantize
from clgemm.weights.panels import GROUP_DEPTH, Panels

# Fills zeroed panels from one matrix.
Writer = Callable[[Panels, Array, Array], None]


def find_format(format: Any, allowed: Collection[str]) -> Format:
    """By its name in any letter case, or by the `gguf` package's enumeration."""
    name = getattr(format, "name", format)
    if not (isinstance(name, str) and name.lower() in allowed):
        refuse(choice_faults("format", name, allowed))
    return FORMATS[name.lower()]


def layout_faults(info: RhsInfo) -> Iterator[str]:
    yield from choice_faults("with quantized weights, n0", info.n0, (4, 8, 16))
    if info != RhsInfo(info.n0, GROUP_DEPTH, info.h0, True, True):
        yield (
            f"{info} cannot hold quantized weights; use k0={GROUP_DEPTH}, "
            "rhs_transpose=True, rhs_interleave=True and export_to_image=False"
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


def write_gguf(panels: Panels, stored: Array, rows: Array) -> None:
    format = panels.format
    for strip in panels.strips():
        data = np.ascontiguousarray(rows[strip])
        blocks = format.read(data.reshape(len(data), -1, format.size))
        if not (finite := format.is_finite(blocks)).all():
            row, block = np.argwhere(~finite)[0]
            raise ValidationError(
                f"blocks has a scale that is NaN or Inf in row {strip.start + row}, block {block}; "
                f"use finite scales, and check that the tensor is {format.name}"
            )
        panels.write(stored, strip, blocks)


def write_quantized(panels: Panels, stored: Array, matrix: Array) -> None:
    format = panels.format
    for strip in panels.strips():
        blocks = quantize(matrix[:, strip].T, format)
        if not (finite := format.is_finite(blocks)).all():
            column, block = np.argwhere(~finite)[0] * (1, format.depth) + (strip.start, 0)
            values = matrix[block : block + format.depth, column].astype(np.float32)
            row = np.abs(values).argmax()
            limit = int(np.finfo(np.float16).max) * (127 if format.bits == 8 else 8)
            raise ValidationError(
                f"b holds {values[row]} in row {block + row}, column {column}; {format.name} "
                f"takes no NaN or Inf, only finite weights of magnitude up to {limit}"
            )
        panels.write(stored, strip, blocks)
