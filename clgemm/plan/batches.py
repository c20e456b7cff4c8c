"""Any number of batch dimensions, as the two levels that a kernel walks."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from clgemm.core.errors import ValidationError

MAX_LOOPS = 1024

# A batch dimension: its size, and each operand's stride.
Level = tuple[int, tuple[int, ...]]


def merge_levels(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Level]:
    """Join the neighbouring dimensions that every operand walks as one."""
    levels: list[Level] = []
    for size, steps in zip(sizes, zip(*strides, strict=True), strict=False):
        if levels and levels[-1][1] == tuple([size * step for step in steps]):
            levels[-1] = levels[-1][0] * size, steps
        elif size > 1:
            levels.append((size, steps))
    return levels


def two_levels(levels: list[Level], operands: int) -> Iterator[tuple[list[int], Level, Level]]:
    """Each operand's extra offset, with the outer and inner level, for each launch it takes.

    The largest two levels go to the kernel, and the host loops over the rest.
    """
    if len(levels) <= 2:
        outer, inner = [(1, (0,) * operands)] * (2 - len(levels)) + levels
        yield [0] * operands, outer, inner
        return
    *rest, outer, inner = sorted(levels, key=lambda level: level[0])
    if (loops := prod(size for size, _ in rest)) > MAX_LOOPS:
        raise ValidationError(
            f"batch dimensions {tuple(size for size, _ in levels)} are strided or broadcast in "
            f"ways that take {loops} launches; the limit is {MAX_LOOPS}, so copy the operands "
            "into dense arrays of the full batch shape"
        )
    for index in product(*(range(size) for size, _ in rest)):
        offsets = [0] * operands
        for i, (_, steps) in zip(index, rest, strict=True):
            offsets = [offset + i * step for offset, step in zip(offsets, steps, strict=True)]
        yield offsets, outer, inner
