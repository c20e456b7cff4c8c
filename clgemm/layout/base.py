"""What every layout has in common."""

from typing import Any, Protocol

# An int, or a NumPy array of them. Python ints keep offsets exact at any size.
Index = Any
Coordinate = tuple[Index, Index]
Extent = tuple[int, int]


class Layout(Protocol):
    """Maps a coordinate to an element offset. It owns no data and checks no bounds."""

    def __call__(self, coordinate: Coordinate, /) -> Index: ...


def widen(index: Index) -> Index:
    """Narrow NumPy indices would wrap when multiplied by a stride."""
    return index.astype("int64") if hasattr(index, "astype") else index
