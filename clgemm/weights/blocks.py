"""Blocks of any format in one shape, read from a file's bytes or rounded from floats."""

from typing import NamedTuple

import numpy as np

from clgemm.weights.formats import BLOCK, EVERY_BYTE, Array, Format, Plane, split_bytes, take

_SIGN = 0x8000  # of a float16


class Blocks(NamedTuple):
    """The fields of some blocks. The first axis runs through a block, and the rest count them."""

    quads: Array  # uint32 [depth / 4, ...]: four codes, a byte each
    floats: Array  # uint16 [Format.floats, ...]: float16, or bfloat16 for an exponent
    factors: Array  # uint16 [depth / 32, ...], or [0, ...] in a format without them


def _read_plane(data: Array, plane: Plane, depth: int) -> Array:
    words = take(data, plane.start, depth * plane.bits // 32, np.uint32)
    if plane.run == 1:
        # Bit i belongs to code i. The product copies a quad's four bits to the foot of each byte.
        nibbles = np.concatenate([words >> shift & 15 for shift in range(0, 32, 4)])
        return nibbles * 0x00204081 & EVERY_BYTE
    quads = split_bytes(words, plane.bits, plane.run // 4)
    return quads ^ np.uint32(0x80 * EVERY_BYTE) if plane.signed else quads


def _read_floats(data: Array, format: Format) -> Array:
    if format.exponent_scale:
        # 2 ** (exponent - 128), which for the two least exponents is subnormal.
        exponent = take(data, format.floats_at, 1).astype(np.uint16)
        return np.where(exponent < 2, 0x20 << exponent, exponent - 1 << 7)
    floats = take(data, format.floats_at, format.floats, np.uint16)
    if format.offset_sign < 0:
        floats[1] ^= _SIGN
    return floats


def read_blocks(data: Array, format: Format) -> Blocks:
    """From a file's blocks, uint8 [..., size]."""
    low, *rest = format.planes
    quads = _read_plane(data, low, format.depth)
    for plane in rest:
        quads |= _read_plane(data, plane, format.depth) << low.bits
    floats = _read_floats(data, format)
    return Blocks(quads, floats, format.read_factors(data) if format.read_factors else floats[:0])


def round_blocks(values: Array, format: Format) -> Blocks:
    """Round [..., 32] to Q8_0 or Q4_0 as ggml does. What they cannot hold is left not finite."""
    values = values.astype(np.float32, order="C")
    with np.errstate(all="ignore"):
        peak = np.take_along_axis(values, np.abs(values).argmax(axis=-1)[..., None], axis=-1)
        scale = np.abs(peak) / 127 if format.bits == 8 else peak / -8
        values *= np.nan_to_num(1 / scale, posinf=0, neginf=0)
        if format.bits == 8:
            # The float just below a half rounds ties away from zero, and nothing else with them.
            values += np.copysign(np.float32(0.49999997), values)
            codes = values.astype(np.int8).view(np.uint8) ^ 128
        else:
            codes = np.minimum(values + 8.5, 15).astype(np.uint8)
        floats = take(scale.astype(np.float16).view(np.uint8), 0, 1, np.uint16)
    return Blocks(take(codes, 0, BLOCK // 4, np.uint32), floats, floats[:0])


def _widen(floats: Array, format: Format) -> Array:
    if format.exponent_scale:
        return (floats.astype(np.uint32) << 16).view(np.float32)
    return floats.view(np.float16).astype(np.float32)


def are_finite(blocks: Blocks, format: Format) -> Array:
    """bool [...]: whether every code has a finite weight under each block's scales."""
    if format.exponent_scale:
        return _widen(blocks.floats[0], format) <= np.finfo(np.float32).max / max(format.levels)
    return np.asarray((blocks.floats & (_SIGN - 1) < 0x7C00).all(axis=0))


def fit_float16(blocks: Blocks, format: Format) -> bool:
    """Whether no weight can move by more than 2**-11 of itself, if it is rounded to float16.

    Weights under float16 scales are multiples of 2**-24, so only a large one can.
    """
    if format.exponent_scale:
        return False
    factor = 2**format.factor_bits if format.has_header else 1
    largest = np.uint16((blocks.floats & (_SIGN - 1)).max()).view(np.float16)
    return bool(float(largest) * factor * 2**format.code_bits <= float(np.finfo(np.float16).max))


def weights_in(blocks: Blocks, format: Format) -> Array:
    """float32 [..., depth]."""
    quads, floats, factors = (np.moveaxis(field, 0, -1).copy() for field in blocks)
    codes, count = quads.view(np.uint8), quads.shape[:-1]
    if format.levels:
        codes = np.frombuffer(format.table, np.uint8)[codes]
    terms = _widen(floats, format)[..., None, :]  # [..., part, scale or offset]
    if format.has_header:
        bits = format.factor_bits
        fields: Array = factors[..., None] << np.arange(16 - bits, -1, -bits, dtype=np.uint16)
        fields = (fields if format.has_offset else fields.view(np.int16)) >> 16 - bits
        terms = terms * fields.reshape(*count, -1, format.floats)
    levels = codes.reshape(*terms.shape[:-1], -1).astype(np.float32) - format.zero_code
    weights: Array = levels * terms[..., :1]
    if format.has_offset:
        weights += terms[..., 1:]
    return weights.reshape(*count, -1)
