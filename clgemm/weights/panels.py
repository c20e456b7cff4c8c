"""How quantized weights lie on a device: the host's side of cl_kernels/shared/quantized.cl."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clgemm.core.checks import ceil_div, round_up
from clgemm.weights.formats import BLOCK, Array, Blocks, Format

GROUP_DEPTH = 16  # Sixteen codes of any width fill whole words.
_STRIP_WEIGHTS = 2**18  # A strip's temporaries stay in the cache.
_EVERY_BYTE = 0x01010101


def _squeeze(quads: Array, bits: int) -> Array:
    """Words of four codes, [..., 4], as the [..., bits / 2] words that are stored."""
    words: Array = quads
    if bits == 4:
        words = quads[..., ::2] | quads[..., 1::2] << 4
    elif bits == 6:
        words = quads[..., :3] | quads[..., 3:] << np.array([6, 4, 2], np.uint32) & 0xC0C0C0C0
    return words


def _spread(words: Array, bits: int) -> Array:
    low: Array = words & (2**bits - 1) * _EVERY_BYTE
    if bits == 4:
        return np.stack([low, (words ^ low) >> 4], -1).reshape(*words.shape[:-1], 4)
    if bits == 6:
        last = np.bitwise_or.reduce((words ^ low) >> np.array([6, 4, 2], np.uint32), axis=-1)
        return np.concatenate([low, last[..., None]], -1)
    return low


class Panels(NamedTuple):
    """An [n, k] matrix in panels of `width` columns. Every field runs across a whole panel."""

    format: Format
    n: int
    k: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        """Panels, and the 32-bit words of each."""
        runs = ceil_div(self.k, self.format.depth)
        return ceil_div(self.n, self.width), runs * self._run.itemsize // 4

    @property
    def _run(self) -> np.dtype[Any]:
        format, width = self.format, self.width
        words = BLOCK // GROUP_DEPTH, format.bits // 2, width
        block = np.dtype([("words", np.uint32, words), ("scales", np.uint8, (width, 2))])
        header = "header", np.float16, (format.headers, width)
        return np.dtype([header, ("blocks", block, (format.depth // BLOCK,))])

    def strips(self) -> Iterator[slice]:
        """Columns to convert at a time, so that no float copy of the whole matrix is made."""
        step = round_up(ceil_div(_STRIP_WEIGHTS, self.k or 1), self.width)
        for start in range(0, self.n if self.k else 0, step):
            yield slice(start, min(start + step, self.n))

    def _views(self, stored: Array, strip: slice) -> list[Array]:
        """Views of a strip's words, scales and header, each as [panel, column, run, ...]."""
        runs = stored[strip.start // self.width : ceil_div(strip.stop, self.width)].view(self._run)
        fields = (runs["blocks"]["words"], -1), (runs["blocks"]["scales"], -2), (runs["header"], -1)
        return [np.moveaxis(field, axis, 1) for field, axis in fields]

    def write(self, stored: Array, strip: slice, blocks: Blocks) -> None:
        """`stored` is uint32 of `shape`, and starts as zeros: those are the columns past n."""
        quads = np.ascontiguousarray(blocks.codes).view(np.uint32).reshape(len(blocks.codes), -1, 4)
        parts = _squeeze(quads, self.format.bits), blocks.scales, blocks.header
        for field, part in zip(self._views(stored, strip), parts, strict=True):
            columns = part.reshape(len(part), *field.shape[2:])
            whole, rest = divmod(len(part), self.width)
            field[:whole] = columns[: whole * self.width].reshape(whole, *field.shape[1:])
            field[whole:, :rest] = columns[whole * self.width :]

    def read(self, stored: Array, strip: slice) -> Array:
        """A strip's weights, as float32 [columns, k]."""
        words, scales, header = (
            np.ascontiguousarray(np.concatenate(field)[: strip.stop - strip.start])
            for field in self._views(stored, strip)
        )
        codes = _spread(words, self.format.bits).view(np.uint8).reshape(*words.shape[:2], -1)
        return self.format.values(Blocks(codes, scales, header))[:, : self.k]
