"""How quantized weights lie on a device: the host's side of cl_kernels/shared/quantized.cl."""

from collections.abc import Iterator
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from clgemm.core.checks import ceil_div, round_up
from clgemm.weights.blocks import Blocks, weights_in
from clgemm.weights.formats import BLOCK, EVERY_BYTE, Array, Format

GROUP_DEPTH = 16  # The k0 of quantized weights: the fewest depths that share a scale.
_PIECE_WEIGHTS = 2**19  # Converted at a time, so that the temporaries stay in the cache.


class _Field(NamedTuple):
    """Some bits of a quad's four codes, and where each byte of a stored word holds them."""

    quad: int
    quad_bit: int
    word: int
    word_bit: int
    bits: int

    @property
    def mask(self) -> int:
        return ((1 << self.bits) - 1) * EVERY_BYTE


@cache
def _fields(bits: int) -> tuple[_Field, ...]:
    """The layout of the fewest quads that fill whole words.

    Each word takes as many whole quads as fit. The other quads run through the words' spare bits.
    """
    words, (whole, spare) = bits // gcd(bits, 8), divmod(8, bits)
    fields = [_Field(i, 0, i // whole, i % whole * bits, bits) for i in range(words * whole)]
    bit = 0
    while bit < words * spare:
        (quad, quad_bit), (word, word_bit) = divmod(bit, bits), divmod(bit, spare)
        width = min(bits - quad_bit, spare - word_bit)
        fields.append(_Field(words * whole + quad, quad_bit, word, whole * bits + word_bit, width))
        bit += width
    return tuple(fields)


def _squeeze(quads: Array, bits: int) -> Array:
    """Quads [count, ...] as the [count * bits / 8, ...] words that are stored."""
    quads = quads.reshape(-1, 8 // gcd(bits, 8), *quads.shape[1:])
    words = np.zeros((len(quads), bits // gcd(bits, 8), *quads.shape[2:]), np.uint32)
    for field in _fields(bits):
        part = quads[:, field.quad]
        if field.bits < bits:
            part = part >> field.quad_bit & field.mask
        words[:, field.word] |= part << field.word_bit
    return words.reshape(-1, *words.shape[2:])


def _spread(words: Array, bits: int) -> Array:
    """The inverse of `_squeeze`."""
    words = words.reshape(-1, bits // gcd(bits, 8), *words.shape[1:])
    quads = np.zeros((len(words), 8 // gcd(bits, 8), *words.shape[2:]), np.uint32)
    for field in _fields(bits):
        part = words[:, field.word] >> field.word_bit & field.mask
        quads[:, field.quad] |= part << field.quad_bit
    return quads.reshape(-1, *quads.shape[2:])


class Panels(NamedTuple):
    """An [n, k] matrix in panels of `width` columns. Every field runs across a whole panel.

    A panel is a series of runs, each of which holds one of the file's blocks from every column.
    """

    format: Format
    n: int
    k: int
    width: int

    @property
    def runs(self) -> int:
        return ceil_div(self.k, self.format.depth)

    @property
    def shape(self) -> tuple[int, int]:
        """Panels, and the 32-bit words of each."""
        return ceil_div(self.n, self.width), self.runs * self._run.itemsize // 4

    @property
    def _run(self) -> np.dtype[Any]:
        format, width = self.format, self.width
        scales = 1 if format.has_header else format.floats
        block = [("words", np.uint32, (format.bits, width)), ("scales", np.uint16, (scales, width))]
        header = "header", np.uint16, (1, format.headers, width)
        return np.dtype([header, ("blocks", np.dtype(block), (format.depth // BLOCK,))])

    def strips(self) -> Iterator[slice]:
        """Columns to convert at a time, so that no float copy of the whole matrix is made."""
        step = round_up(ceil_div(_PIECE_WEIGHTS, self.k or 1), self.width)
        for start in range(0, self.n if self.k else 0, step):
            yield slice(start, min(start + step, self.n))

    def spans(self) -> Iterator[slice]:
        """The runs of a strip to convert at a time. Only a very deep matrix has several spans."""
        step = ceil_div(2 * _PIECE_WEIGHTS, self.width * self.format.depth)
        for start in range(0, self.runs, step):
            yield slice(start, min(start + step, self.runs))

    def arrange(self, columns: Array, run: int) -> Array:
        """[columns, runs * run], padded with zeros, as [panel, run, column, run's elements]."""
        padding = [(0, -len(columns) % self.width), (0, -columns.shape[1] % run)]
        if any(after for _, after in padding):
            columns = np.pad(columns, padding)
        return columns.reshape(len(columns) // self.width, self.width, -1, run).swapaxes(1, 2)

    def _views(self, stored: Array, strip: slice, span: slice) -> list[Array]:
        """The words, scales and header, each as [block, field, panel, run, column]."""
        panels = stored[strip.start // self.width : ceil_div(strip.stop, self.width)]
        runs = panels.view(self._run)[:, span]
        fields = runs["blocks"]["words"], runs["blocks"]["scales"], runs["header"]
        return [field.transpose(2, 3, 0, 1, 4) for field in fields]

    def write(self, stored: Array, strip: slice, span: slice, blocks: Blocks) -> None:
        """`stored` is uint32 of `shape`, and the blocks are counted as `arrange` leaves them."""
        quads, floats, factors = blocks
        scales, header = (factors, floats) if self.format.has_header else (floats, factors)
        parts = _squeeze(quads, self.format.bits), scales, header
        for view, part in zip(self._views(stored, strip, span), parts, strict=True):
            view[...] = part.reshape(view.shape)

    def read(self, stored: Array, strip: slice) -> Array:
        """A strip's weights, as float32 [columns, k]."""
        panels = ceil_div(strip.stop - strip.start, self.width)
        weights = np.empty((panels, self.width, self.runs, self.format.depth), np.float32)
        for span in self.spans():
            views = self._views(stored, strip, span)
            words, scales, header = (view.reshape(-1, *view.shape[2:]) for view in views)
            floats, factors = (header, scales) if self.format.has_header else (scales, header)
            blocks = Blocks(_spread(words, self.format.bits), floats, factors)
            weights[:, :, span] = weights_in(blocks, self.format).swapaxes(1, 2)
        return weights.reshape(panels * self.width, -1)[: strip.stop - strip.start, : self.k]
