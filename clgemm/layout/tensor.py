"""Four-dimensional tensors."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from clgemm.layout.base import Index, widen


@dataclass(frozen=True)
class Tensor4DCoord:
    """A position in, or the extent of, a batch of images. Arithmetic is element-wise."""

    n: Index = 0
    h: Index = 0
    w: Index = 0
    c: Index = 0

    def __iter__(self) -> Iterator[Index]:
        return iter((self.n, self.h, self.w, self.c))

    def __len__(self) -> int:
        return 4

    def __getitem__(self, axis: int) -> Index:
        return tuple(self)[axis]

    def _combine(self, other: "Position", how: Callable[[Index, Index], Index]) -> "Tensor4DCoord":
        pairs = zip(self, other, strict=True)
        return Tensor4DCoord(*(how(widen(mine), widen(theirs)) for mine, theirs in pairs))

    def __add__(self, other: "Position") -> "Tensor4DCoord":
        return self._combine(other, operator.add)

    def __sub__(self, other: "Position") -> "Tensor4DCoord":
        return self._combine(other, operator.sub)

    def __mul__(self, other: "Position") -> "Tensor4DCoord":
        return self._combine(other, operator.mul)

    def __floordiv__(self, other: "Position") -> "Tensor4DCoord":
        return self._combine(other, operator.floordiv)


Position = Tensor4DCoord | Sequence[Index]


@dataclass(frozen=True)
class TensorNHWC:
    """Channels are contiguous. `stride` holds the distances to the next w, h and n."""

    stride: tuple[int, int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "stride", tuple(map(int, self.stride)))

    @classmethod
    def packed(cls, extent: Position) -> "TensorNHWC":
        _, h, w, c = map(int, extent)
        return cls((c, w * c, h * w * c))

    def __call__(self, coordinate: Position) -> Index:
        n, h, w, c = map(widen, coordinate)
        return c + w * self.stride[0] + h * self.stride[1] + n * self.stride[2]

    def inverse(self, offset: Index) -> Tensor4DCoord:
        n, in_image = divmod(widen(offset), self.stride[2])
        h, in_row = divmod(in_image, self.stride[1])
        return Tensor4DCoord(n, h, *divmod(in_row, self.stride[0]))

    def capacity(self, extent: Position) -> int:
        return int(extent[0]) * self.stride[2]
