"""The block formats of GGUF files, read into one shape: unsigned codes and their scales."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32  # depths that share 16 bits of scale
# Ends the name of a format whose products round the rows of A to int8.
INT8_ROWS = "_a8"


class Blocks(NamedTuple):
    """Columns of B, in runs of `Format.depth` along K."""

    codes: Array  # uint8 [columns, runs, depth]
    scales: Array  # uint8 [columns, runs, depth / 32, 2]: a float16, or two factors of the header
    header: Array  # float16 [columns, runs, headers]


class Format(NamedTuple):
    name: str
    bits: int
    depth: int  # weights in one GGUF block
    size: int  # and its bytes
    headers: int
    read: Callable[[Array], Blocks]  # from uint8 [columns, runs, size]

    def values(self, blocks: Blocks) -> Array:
        """float32 [columns, K]."""
        codes, scales, header = blocks
        shape, factors = (*scales.shape[:3], -1), header[:, :, None].astype(np.float32)
        codes, middle = codes.astype(np.float32), 2 ** (self.bits - 1)
        if self.name == "q4_k":
            terms = factors * scales
            values = terms[..., :1] * codes.reshape(shape) - terms[..., 1:]
        elif self.name == "q6_k":
            values = (factors * scales.view(np.int8))[..., None] * (codes - middle).reshape(
                *shape, 16
            )
        else:
            values = scales.view(np.float16) * (codes - middle).reshape(shape)
        matrix: Array = values.reshape(len(codes), -1)
        return matrix

    def is_finite(self, blocks: Blocks) -> Array:
        """bool [columns, runs]."""
        halves = blocks.header if self.headers else blocks.scales.view(np.float16)[..., 0]
        return np.asarray(np.isfinite(halves).all(axis=2))


def _fields(data: Array, bits: int, run: int) -> Array:
    """GGUF fills the lowest field of `run` bytes first, then their next field, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = data.reshape(*data.shape[:2], -1, 1, run) >> shifts & (2**bits - 1)
    return fields.reshape(*data.shape[:2], -1)


def _one_scale(codes: Array, scale: Array) -> Blocks:
    return Blocks(codes, scale[:, :, None], np.empty((*codes.shape[:2], 0), np.float16))


def _read_q8_0(data: Array) -> Blocks:
    return _one_scale(data[..., 2:] ^ 128, data[..., :2])


def _read_q4_0(data: Array) -> Blocks:
    return _one_scale(_fields(data[..., 2:], 4, 16), data[..., :2])


def _read_q4_k(data: Array) -> Blocks:
    # Eight scales and eight minimums of 6 bits. The first four of each lie in bytes of their own,
    # whose spare bits are the tops of the other four.
    own = data[..., 4:12]
    rest = _fields(data[..., 12:16], 4, 4) | own >> 6 << 4
    factors = np.concatenate([part.reshape(*own.shape[:2], 2, 4) for part in (own & 63, rest)], 3)
    codes = _fields(data[..., 16:], 4, 32)
    return Blocks(codes, factors.swapaxes(2, 3), data[..., :4].view(np.float16))


def _read_q6_k(data: Array) -> Blocks:
    codes = _fields(data[..., :128], 4, 64) | _fields(data[..., 128:192], 2, 32) << 4
    factors = data[..., 192:208].reshape(*data.shape[:2], 8, 2)
    return Blocks(codes, factors, data[..., 208:].view(np.float16))


FORMATS = {
    format.name: format
    for format in (
        Format("q8_0", 8, 32, 34, 0, _read_q8_0),
        Format("q4_0", 4, 32, 18, 0, _read_q4_0),
        Format("q4_k", 4, 256, 144, 2, _read_q4_k),
        Format("q6_k", 6, 256, 210, 1, _read_q6_k),
    )
}
QUANTIZERS = ("q8_0", "q4_0")


def format_named(name: str) -> Format:
    return FORMATS[name.removesuffix(INT8_ROWS)]


def rounds_rows(name: str | None) -> bool:
    return name is not None and name.endswith(INT8_ROWS)


def quantize(columns: Array, format: Format) -> Blocks:
    """Round [columns, K] as ggml does. Weights that cannot be held leave a scale not finite."""
    count, k = columns.shape
    values = np.zeros((count, -(-k // BLOCK), BLOCK), np.float32)
    values.reshape(count, -1)[:, :k] = columns
    with np.errstate(all="ignore"):
        peak = np.take_along_axis(values, np.abs(values).argmax(axis=2)[..., None], axis=2)
        scale = np.abs(peak) / 127 if format.bits == 8 else peak / -8
        values *= np.nan_to_num(1 / scale, posinf=0, neginf=0)
        if format.bits == 8:
            # The float just below a half rounds ties away from zero, and nothing else with them.
            values += np.copysign(np.float32(0.49999997), values)
            codes = values.astype(np.int8).view(np.uint8) ^ 128
        else:
            codes = np.minimum(values + 8.5, 15).astype(np.uint8)
        return _one_scale(codes, scale.astype(np.float16).view(np.uint8))
