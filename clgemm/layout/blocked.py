"""The layout of packed operands."""

from dataclasses import dataclass
from typing import NamedTuple

from clgemm.core.checks import Record, ceil_div, round_up
from clgemm.layout.base import Coordinate, Extent, Index, widen


class Steps(NamedTuple):
    """Distances inside one packed row. The kernels are compiled with these numbers."""

    group: int  # to the next block of the group
    x: int  # to the next row or column of a block
    block: int  # to the next k0 depths
    k: int  # to the next depth of a block


@dataclass(frozen=True)
class Blocked(Record):
    """An [x, k] matrix cut into blocks of `block` x `k0`, with `group` blocks to a packed row.

    x is a row of A or a column of B. A block is contiguous along k, or along x if `transpose` is
    set. With `interleave`, the blocks of a group alternate after each contiguous run.
    """

    stride: int
    block: int
    k0: int
    group: int = 1
    transpose: bool = False
    interleave: bool = False

    @classmethod
    def packed(
        cls,
        extent: Extent,
        block: int,
        k0: int,
        group: int = 1,
        transpose: bool = False,
        interleave: bool = False,
    ) -> "Blocked":
        stride = round_up(int(extent[1]), int(k0)) * int(block) * int(group)
        return cls(stride, block, k0, group, transpose, interleave)

    @property
    def steps(self) -> Steps:
        run = self.block if self.transpose else self.k0
        area = self.block * self.k0
        group, across = (run, run * self.group) if self.interleave else (area, run)
        x, k = (1, across) if self.transpose else (across, 1)
        return Steps(group, x, area * self.group, k)

    def __call__(self, coordinate: Coordinate) -> Index:
        x, k = map(widen, coordinate)
        steps, block = self.steps, x // self.block
        start = block // self.group * self.stride + k // self.k0 * steps.block
        inner = block % self.group * steps.group + x % self.block * steps.x + k % self.k0 * steps.k
        return start + inner

    def inverse(self, offset: Index) -> Coordinate:
        steps = self.steps
        row, column = divmod(widen(offset), self.stride)
        block = row * self.group + column // steps.group % self.group
        return (
            block * self.block + column // steps.x % self.block,
            column // steps.block * self.k0 + column // steps.k % self.k0,
        )

    def rows(self, extent: Extent) -> int:
        return ceil_div(int(extent[0]), self.block * self.group)

    def capacity(self, extent: Extent) -> int:
        return self.rows(extent) * self.stride
