"""A 3x3 filter's values at the points of cl_kernels/convolution/winograd.cl."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

# F(4, 3) is usually evaluated at 1 and 2. These cost the same, are exact in float32 up to their
# fourth powers, and give a fifth of the error.
NEAR, FAR = 5 / 8, 13 / 8
_FINITE_POINTS = {2: (0, 1, -1), 4: (0, NEAR, -NEAR, FAR, -FAR)}
TILES = tuple(_FINITE_POINTS)


def transform_filter(w: NDArray[Any], tile: int) -> NDArray[np.float32]:
    """[points, channels, outputs] from HWIO weights, rounded once."""
    points = _FINITE_POINTS[tile]
    # The filter carries the denominators of Lagrange's interpolation, so the kernels never divide.
    rows = [np.power(p, [0, 1, 2]) / prod(p - q for q in points if q != p) for p in points]
    side = np.array([*rows, (0, 0, 1)])
    with np.errstate(all="ignore"):
        return np.tensordot(np.kron(side, side), w.reshape(9, *w.shape[2:]), 1).astype(np.float32)
