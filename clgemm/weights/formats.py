"""The quantized formats of GGUF files, one row each.

In every format a weight is `scale * (code - zero_code) + offset`. The formats differ in the width
of a code, in how many weights share a scale, and in where a file's block keeps these fields.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32  # The depths that kernels decode at a time.
# Ends the name of a format whose products round the rows of A to int8.
INT8_ROWS = "_a8"
# Comes before that, where a plan has expanded the weights to codes of 8 bits and float32 scales.
EXPANDED = "_x8"
EVERY_BYTE = 0x01010101


class Plane(NamedTuple):
    """Some bits of every code. They fill the lowest field of `run` bytes, then the next field."""

    start: int  # the first byte, in the file's block
    bits: int
    run: int
    signed: bool = False


class Format(NamedTuple):
    name: str
    depth: int  # weights in one of the file's blocks
    size: int  # and its bytes
    planes: tuple[Plane, ...]  # from a code's lowest bits to its highest
    floats_at: int = 0  # the byte of the float16 scale, which the offset's float16 follows
    offset_sign: int = 0  # whether that second float is added or subtracted; 0 if there is none
    # In blocks of 256, small integers multiply the two floats. This reads them as 16 bits for each
    # 32 weights: each part's scale factor, then its offset's, from the lowest bits up.
    read_factors: Callable[[Array], Array] | None = None
    parts: int = 1  # of 32 weights, with a scale each
    levels: tuple[int, ...] = ()  # what the stored codes stand for, if they index a table
    exponent_scale: bool = False  # The scale is not a float16 but one byte, a power of two.

    @property
    def bits(self) -> int:
        """Of a code, as it is stored."""
        return sum(plane.bits for plane in self.planes)

    @property
    def has_offset(self) -> bool:
        return self.offset_sign != 0

    @property
    def has_header(self) -> bool:
        """Whether the floats head a run of blocks, and each block has factors of them."""
        return self.read_factors is not None

    @property
    def floats(self) -> int:
        return 2 if self.has_offset else 1

    @property
    def headers(self) -> int:
        return self.floats if self.has_header else 0

    @property
    def block_bytes(self) -> int:
        """Of 32 weights on a device, without their share of a header."""
        return 4 * self.bits + (2 if self.has_header else 2 * self.floats)

    @property
    def expanded_words(self) -> int:
        """Of 32 weights, once they are expanded to 8 bits."""
        return BLOCK // 4 + self.parts * self.floats

    @property
    def factor_bits(self) -> int:
        """A factor has a sign, unless the format has offsets."""
        return 16 // (self.parts * self.floats)

    @property
    def code_bits(self) -> int:
        """Of a code, once it is looked up."""
        return max(map(abs, self.levels)).bit_length() + 1 if self.levels else self.bits

    @property
    def zero_code(self) -> int:
        return 0 if self.has_offset else 1 << self.code_bits - 1

    @property
    def table(self) -> bytes:
        """The code that each stored code is looked up as."""
        return bytes(level + self.zero_code for level in self.levels)


def take(blocks: Array, start: int, count: int, dtype: type = np.uint8) -> Array:
    """`count` numbers from byte `start` of uint8 blocks [..., size], as [count, ...].

    With the blocks on the last axes, NumPy's inner loops are long.
    """
    numbers: Array = blocks[..., start : start + count * np.dtype(dtype).itemsize].view(dtype)
    return np.moveaxis(numbers, -1, 0).copy()


def split_bytes(numbers: Array, bits: int, run: int) -> Array:
    """The fields of every byte of [count, ...], in a plane's order. `run` counts numbers."""
    runs = numbers.reshape(-1, 1, run, *numbers.shape[1:])
    shifts = np.arange(0, 8, bits, dtype=numbers.dtype).reshape(-1, *[1] * numbers.ndim)
    fields: Array = runs >> shifts
    fields &= int.from_bytes(bytes([2**bits - 1]) * numbers.itemsize, "little")
    return fields.reshape(-1, *numbers.shape[1:])


def _pairs(low: Array, high: Array) -> Array:
    pairs: Array = low | high.astype(np.uint16) << 8
    return pairs


def _q2_k_factors(blocks: Array) -> Array:
    return take(blocks, 0, 8, np.uint16)


def _q3_k_factors(blocks: Array) -> Array:
    low, high = split_bytes(take(blocks, 96, 8), 4, 8), split_bytes(take(blocks, 104, 4), 2, 4)
    factors = (low | high << 4) - np.uint8(32)
    return _pairs(factors[::2], factors[1::2])


def _q4_k_factors(blocks: Array) -> Array:
    # Eight scales and eight minimums of 6 bits. The first four of each lie in bytes of their own,
    # whose spare bits are the tops of the other four.
    own = take(blocks, 4, 8)
    rest = split_bytes(take(blocks, 12, 4), 4, 4) | own >> 6 << 4
    return np.concatenate([_pairs(part[:4], part[4:]) for part in (own & 63, rest)])


def _q6_k_factors(blocks: Array) -> Array:
    return take(blocks, 192, 8, np.uint16)


def _iq4_xs_factors(blocks: Array) -> Array:
    low, high = split_bytes(take(blocks, 4, 4), 4, 1), split_bytes(take(blocks, 2, 2), 2, 1)
    factors: Array = (low | high << 4).astype(np.uint16) - np.uint16(32)
    return factors


_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # twice E2M1's values

FORMATS = {
    format.name: format
    for format in (
        Format("q4_0", 32, 18, (Plane(2, 4, 16),)),
        Format("q4_1", 32, 20, (Plane(4, 4, 16),), offset_sign=1),
        Format("q5_0", 32, 22, (Plane(6, 4, 16), Plane(2, 1, 1))),
        Format("q5_1", 32, 24, (Plane(8, 4, 16), Plane(4, 1, 1)), offset_sign=1),
        Format("q8_0", 32, 34, (Plane(2, 8, 32, signed=True),)),
        Format("q2_k", 256, 84, (Plane(16, 2, 32),), 80, -1, _q2_k_factors, parts=2),
        Format("q3_k", 256, 110, (Plane(32, 2, 32), Plane(0, 1, 32)), 108, 0, _q3_k_factors, 2),
        Format("q4_k", 256, 144, (Plane(16, 4, 32),), 0, -1, _q4_k_factors),
        Format("q5_k", 256, 176, (Plane(48, 4, 32), Plane(16, 1, 32)), 0, -1, _q4_k_factors),
        Format("q6_k", 256, 210, (Plane(0, 4, 64), Plane(128, 2, 32)), 208, 0, _q6_k_factors, 2),
        Format("iq4_nl", 32, 18, (Plane(2, 4, 16),), levels=_IQ4_LEVELS),
        Format("iq4_xs", 256, 136, (Plane(8, 4, 16),), 0, 0, _iq4_xs_factors, levels=_IQ4_LEVELS),
        Format("mxfp4", 32, 17, (Plane(1, 4, 16),), levels=_FP4_LEVELS, exponent_scale=True),
    )
}
QUANTIZERS = ("q8_0", "q4_0")  # The formats that `pack` rounds floats to.


def format_named(name: str) -> Format:
    return FORMATS[name.removesuffix(INT8_ROWS).removesuffix(EXPANDED)]


def rounds_rows(name: str | None) -> bool:
    return name is not None and name.endswith(INT8_ROWS)


def is_expanded(name: str) -> bool:
    return name.endswith(EXPANDED + INT8_ROWS)
