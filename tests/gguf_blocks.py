"""GGUF tensors for tests, with the `gguf` package as the judge of what they mean."""

import gguf
import numpy as np

FORMATS = ("q8_0", "q4_0", "q4_k", "q6_k")
_HALVES = {"q8_0": (0,), "q4_0": (0,), "q4_k": (0, 2), "q6_k": (208,)}


def _type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(rng, format, n, k):
    """Every bit is random, but for float16 scales that are finite and of either sign."""
    depth, size = gguf.GGML_QUANT_SIZES[_type(format)]
    blocks = rng.integers(0, 256, (n, k // depth, size), np.uint8)
    for start in _HALVES[format]:
        scales = rng.normal(0, 1e-3, (n, k // depth, 1)).astype(np.float16)
        blocks[..., start : start + 2] = scales.view(np.uint8)
    return blocks.reshape(n, -1)


def dequantize(blocks, format):
    """The [..., K, N] matrix."""
    return gguf.dequantize(blocks, _type(format)).swapaxes(-1, -2)


def round_trip(matrix, format):
    """A [K, N] matrix after ggml's rounding, with K padded by zeros on the way."""
    k = len(matrix)
    rows = np.pad(matrix.T.astype(np.float32), ((0, 0), (0, -k % 32)))
    return dequantize(gguf.quantize(rows, _type(format)), format)[:k]
