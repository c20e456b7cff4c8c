"""Random weights of any format, for checks and tuning."""

import numpy as np

from clgemm.weights.formats import Array, Format


def random_blocks(
    rng: "np.random.Generator", format: Format, n: int, k: int, scale: float = 2**-11
) -> Array:
    """A GGUF tensor for `pack_gguf`: uint8 [n, bytes per row]. `k` is whole blocks.

    Every bit is random, but for the blocks' own scales: their size is `scale` / 2 to `scale`.
    """
    blocks = rng.integers(0, 256, (n, k // format.depth, format.size), np.uint8)
    shape = (*blocks.shape[:2], format.floats)
    scales = rng.uniform(scale / 2, scale, shape)
    if format.exponent_scale:
        stored = (np.rint(np.log2(scales)) + 128).astype(np.uint8)
    else:
        stored = (scales * rng.choice((-1, 1), shape)).astype(np.float16).view(np.uint8)
    blocks[..., format.floats_at : format.floats_at + stored.shape[-1]] = stored
    return blocks.reshape(n, blocks.shape[1] * format.size)
