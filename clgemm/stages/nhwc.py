"""Images as the kernels see them."""

from typing import NamedTuple

from clgemm.core.dtypes import DType
from clgemm.core.views import View, dense_strides, element_strides
from clgemm.runtime.structs import Struct
from clgemm.stages.product import ABSENT, Access

AXES = Struct("pixels", "axes_t")


class Axis(NamedTuple):
    """How a filter slides along one side of an image: axis_t."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # pixels of padding in front, or if negative, of the image that are skipped

    def reach(self, outputs: int) -> int:
        """The pixels, padding included, that this many outputs cover."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def meets_padding(self, outputs: int) -> bool:
        return self.before > 0 or self.reach(outputs) - self.before > self.size


class Tensor(NamedTuple):
    """Four dimensions in a buffer, counted in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    slot: str
    dtype: DType

    @classmethod
    def of(cls, view: View, shape: tuple[int, ...] | None = None) -> "Tensor":
        """With `shape`, the view is broadcast to it."""
        strides = (0, 0, 0, 0, *element_strides(view))[-4:]
        if view.shape[-1:] == (1,) and not shape:
            strides = (*strides[:3], 1)
        offset = view.offset // view.dtype.itemsize
        return cls(shape or view.shape, strides, offset, view.name, view.dtype)

    @classmethod
    def dense(cls, shape: tuple[int, ...], slot: str, dtype: DType) -> "Tensor":
        return cls(shape, dense_strides(shape, 1), 0, slot, dtype)

    def part(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        """Up to `count` of the elements at start, start + step, and so on."""
        count = min(count, len(range(start, self.shape[axis] if step > 0 else -1, step)))
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step if count > 1 else 0
        offset = self.offset + start * self.strides[axis]
        return self._replace(shape=tuple(shape), strides=tuple(strides), offset=offset)


def by_output_rows(tensor: Tensor | None) -> Access:
    """A result or its addend, as cl_kernels/convolution/pixels.cl sees it."""
    if tensor is None:
        return ABSENT
    image, row, pixel, channel = tensor.strides
    return Access(tensor.offset, pixel, channel, 0, 0, image, row, tensor.slot, tensor.dtype)


def by_planes(tensor: Tensor) -> Access:
    """An input, whose `plane` steps down one row."""
    return by_output_rows(tensor)._replace(plane=tensor.strides[1], inner=0)
