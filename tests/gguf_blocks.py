"""GGUF tensors for tests, with the `gguf` package as the judge of what they mean."""

import gguf
import numpy as np

from clgemm.weights import formats, samples

FORMATS = tuple(formats.FORMATS)


def _type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(rng, format, n, k, scale=2**-10):
    return samples.random_blocks(rng, formats.FORMATS[format], n, k, scale)


def dequantize(blocks, format):
    """The [..., K, N] matrix."""
    return gguf.dequantize(blocks, _type(format)).swapaxes(-1, -2)


def round_trip(matrix, format):
    """A [K, N] matrix after ggml's rounding, with K padded by zeros on the way."""
    k = len(matrix)
    rows = np.pad(matrix.T.astype(np.float32), ((0, 0), (0, -k % 32)))
    return dequantize(gguf.quantize(rows, _type(format)), format)[:k]
