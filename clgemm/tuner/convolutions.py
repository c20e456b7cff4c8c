"""A convolution that runs as a given shape, with random operands and their right result."""

from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import sliding_window_view

from clgemm.api.conv2d import conv2d
from clgemm.api.filters import PackedFilter
from clgemm.api.pack import pack
from clgemm.api.quantized_conv2d import quantized_conv2d
from clgemm.bench.verify import Array, Reference
from clgemm.bench.workload import Workload, random_values
from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import BY_NAME, BYTES
from clgemm.selection.shape import Shape
from clgemm.stages.storage import WORD

_WIDEST_FILTER = 7


class ConvolutionWorkload(Workload):
    """A shape does not say what the image was, so this takes the squarest that gives it.

    The batch is one of images, which share the filter.
    """

    def __init__(self, shape: Shape, queue: cl.CommandQueue) -> None:
        self.shape, self.queue = shape, queue
        m, n, k, images = shape.sizes
        height = k // shape.patches
        # Each pixel has whole words of 8-bit channels.
        unit = height * WORD if BY_NAME[shape.dtype] in BYTES else height
        width = height if height <= _WIDEST_FILTER and shape.patches % unit == 0 else 1
        self.filter_shape = height, width, shape.patches // width, n
        rows = next(rows for rows in range(isqrt(m), 0, -1) if m % rows == 0)
        # A filter of one pixel has patches only where it skips some pixels.
        self.stride = 2 if height == 1 else 1
        sides = (rows - 1) * self.stride + height, (m // rows - 1) * self.stride + width
        rng = np.random.default_rng(shape.sizes)
        self._a = random_values(rng, (images, *sides, shape.patches // width), shape.dtype)
        self._b = random_values(rng, (k, n), shape.weights)
        self.a = self._upload(self._a)
        self._allocate_out((images, rows, m // rows, n))
        self.out = self._out

    def new_b(self, config: GemmConfig | None = None) -> Any:
        if not self.shape.packed:
            return self._upload(self._b.reshape(self.filter_shape))
        matrices = pack(self._b[None], config=config, queue=self.queue)
        return PackedFilter(matrices, self.filter_shape, 1)

    def multiply(self, b: Any, config: GemmConfig | None, queue: Any) -> None:
        options: dict[str, Any] = {"stride": self.stride, "config": config, "queue": queue}
        if self.a.dtype in BYTES:
            quantized_conv2d(self.a, b, out=self.out, **options)
        else:
            conv2d(self.a, b, out=self.out, mixed_precision=not self.shape.half_math, **options)

    @cached_property
    def reference(self) -> Reference:
        windows = sliding_window_view(self._a, self.filter_shape[:2], axis=(1, 2))
        patches = windows[:, :: self.stride, :: self.stride].transpose(0, 1, 2, 4, 5, 3)
        return Reference(patches.reshape(-1, self.shape.k), self._b, self.shape.half_math)

    def result(self) -> Array:
        self.queue.finish()
        result: Array = self._out.get().reshape(-1, self.shape.n)
        return result
