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


def _filter_shape(shape: Shape) -> tuple[int, int, int, int]:
    if shape.depthwise:
        height = _squarest(shape.k)
        return height, shape.k // height, 1, shape.n
    height = shape.k // shape.patches
    if height > _WIDEST_FILTER and (side := isqrt(height)) ** 2 == height:
        return side, side, shape.patches, shape.n
    # Each pixel has whole words of 8-bit channels.
    unit = height * WORD if BY_NAME[shape.dtype] in BYTES else height
    width = height if height <= _WIDEST_FILTER and shape.patches % unit == 0 else 1
    return height, width, shape.patches // width, shape.n


def _squarest(area: int) -> int:
    return next(side for side in range(isqrt(area), 0, -1) if area % side == 0)


class ConvolutionWorkload(Workload):
    """A shape does not say what the image was, so this takes the squarest that gives it.

    The batch is one of images, which share the filter.
    """

    def __init__(self, shape: Shape, queue: cl.CommandQueue) -> None:
        self.shape, self.queue, self.filter_shape = shape, queue, _filter_shape(shape)
        (m, n, k, images), (height, width, channels, _) = shape.sizes, self.filter_shape
        self.groups, rows = n if shape.depthwise else 1, _squarest(m)
        # A filter of one pixel has patches only where it skips some pixels.
        self.stride = shape.depthwise or (2 if height == 1 else 1)
        # A filter's row is several runs where the patches reach into padding.
        self.padding = (height - 1) // 2 if width > 1 and channels == shape.patches else 0
        reaches = (rows - 1) * self.stride + height, (m // rows - 1) * self.stride + width
        sides = (reach - 2 * self.padding for reach in reaches)
        rng = np.random.default_rng(shape.sizes)
        self._a = random_values(rng, (images, *sides, channels * self.groups), shape.dtype)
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
        options: dict[str, Any] = {"stride": self.stride, "groups": self.groups}
        options |= {"padding": self.padding, "config": config, "queue": queue}
        if self.a.dtype in BYTES:
            quantized_conv2d(self.a, b, out=self.out, **options)
        else:
            conv2d(self.a, b, out=self.out, mixed_precision=not self.shape.half_math, **options)

    @cached_property
    def reference(self) -> Reference:
        border = (self.padding, self.padding)
        padded = np.pad(self._a, ((0, 0), border, border, (0, 0)))
        windows = sliding_window_view(padded, self.filter_shape[:2], axis=(1, 2))
        patches = windows[:, :: self.stride, :: self.stride].transpose(0, 1, 2, 4, 5, 3)
        # One product for each group.
        a = patches.reshape(-1, self.shape.k, self.groups).transpose(2, 0, 1)
        b = self._b.reshape(self.shape.k, self.groups, -1).swapaxes(0, 1)
        return Reference(a, b, self.shape.half_math)

    def result(self) -> Array:
        self.queue.finish()
        columns = self.shape.n // self.groups
        result: Array = self._out.get().reshape(-1, self.groups, columns).swapaxes(0, 1)
        return result


def workload_for(shape: Shape, queue: cl.CommandQueue) -> Workload:
    return (ConvolutionWorkload if shape.patches or shape.depthwise else Workload)(shape, queue)
