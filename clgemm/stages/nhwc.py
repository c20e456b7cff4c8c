"""Images as the kernels see them."""

from typing import NamedTuple

from clgemm.core.dtypes import DType


class Axis(NamedTuple):
    """How a filter slides along one side of an image: axis_t."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # zeros in front

    def reach(self, outputs: int) -> int:
        """The pixels, padding included, that this many outputs cover."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


class Tensor(NamedTuple):
    """Four dimensions in a buffer, counted in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    slot: str
    dtype: DType

    def part(self, axis: int, start: int, count: int) -> "Tensor":
        count = min(count, self.shape[axis] - start)
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])
