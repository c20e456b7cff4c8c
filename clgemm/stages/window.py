"""Execution windows, and a kernel that is ready to be launched on any of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from clgemm.core.checks import ceil_div, range_faults, round_up
from clgemm.core.errors import ValidationError, refuse
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import PROBLEM, Argument, Group, Launch
from clgemm.runtime.sources import Source
from clgemm.runtime.structs import Packed

MAX_GRID = 65535  # Some GPUs stop here on the second and third axes.
MAX_LAUNCHES = 2**16  # that a watchdog may cut one kernel into
_WINDOW, _pack_window = PROBLEM.part("first_column", "end_slice")
_AXES = ("batch", "rows", "columns")


@dataclass(frozen=True)
class Window:
    """Ranges of the columns, rows and matrices that a kernel covers. Each step is one tile.

    A multiply kernel's window lies on its output. A reshape kernel's lies on A, or on B
    transposed, so its columns run along K.
    """

    columns: range
    rows: range
    batch: range

    @classmethod
    def covering(cls, columns: int, rows: int, batch: int, width: int, height: int) -> "Window":
        return cls(
            range(0, round_up(columns, width), width),
            range(0, round_up(rows, height), height),
            range(batch),
        )

    @property
    def tiles(self) -> int:
        return len(self.columns) * len(self.rows) * len(self.batch)

    def cut(self, axis: str, count: int) -> list["Window"]:
        whole: range = getattr(self, axis)
        edges = [len(whole) * part // count for part in range(count + 1)]
        return [replace(self, **{axis: whole[a:b]}) for a, b in pairwise(edges)]

    def split(self, count: int) -> list["Window"]:
        """Up to `count` disjoint windows that together cover this one."""
        refuse(range_faults("count", count, 1))
        count = min(count, self.tiles)
        if count <= 1:
            return [self]
        axis = max(_AXES, key=lambda name: min(count, len(getattr(self, name))))
        parts = self.cut(axis, min(count, len(getattr(self, axis))))
        return [window for part in parts for window in part.split(count // len(parts))]

    def meets(self, other: "Window") -> bool:
        pairs = ((getattr(self, axis), getattr(other, axis)) for axis in _AXES)
        return all(a.start < b.stop and b.start < a.stop for a, b in pairs)

    def faults(self, part: object) -> Iterator[str]:
        """Why `part` is not a window inside this one."""
        if not isinstance(part, Window):
            yield f"window={part!r} is not supported; use kernel.window or a part of its split()"
        for axis in _AXES:
            given, whole = getattr(part, axis), getattr(self, axis)
            if not (
                isinstance(given, range)
                and given.step == whole.step
                and (not given or (given[0] in whole and given[-1] in whole))
            ):
                yield f"window.{axis}={given!r} is outside the kernel's; use a slice of {whole!r}"


EMPTY_WINDOW = Window(range(0), range(0), range(0))


class Geometry(NamedTuple):
    """How a kernel is spread over its window."""

    item_rows: int  # what one cell of the grid covers
    item_columns: int
    depth_block: int
    group: tuple[int, int]
    mode: Group = Group.FREE
    local_bytes: int = 0
    rows_first: bool = False  # whether the grid's first axis runs along the rows
    item_slices: int = 1  # the matrices of the batch that one cell covers


class Stage(NamedTuple):
    """One kernel with all its arguments but the window."""

    source: Source
    problem: Packed
    arguments: tuple[Argument, ...]  # after the problem
    window: Window
    geometry: Geometry
    tile_work: int  # multiply-adds in a tile
    scaled: bool = False  # whether it takes the call's alpha, beta and activation bounds

    def launches(self, profile: Profile, window: Window | None = None) -> list[Launch]:
        """Launches that cover the window, each within the device's watchdog and grid."""
        window = window or self.window
        tiles = window.tiles
        if not tiles:
            return []
        if tiles > 1 and 0 < profile.launch_work < tiles * self.tile_work:
            count = ceil_div(tiles, max(1, profile.launch_work // self.tile_work))
            if count > MAX_LAUNCHES:
                raise ValidationError(
                    f"{tiles * self.tile_work} multiply-adds take {count} launches on "
                    f"{profile.name}; the limit is {MAX_LAUNCHES}, so multiply in parts"
                )
            return self._each(profile, window.split(count))
        columns, rows, batch = window.columns, window.rows, window.batch
        height, width, _, group, mode, local_bytes, rows_first, slices = self.geometry
        # A range may stop anywhere in its last tile, but a kernel needs the tile's end.
        columns, rows = columns[:], rows[:]
        across = ceil_div(columns.stop - columns.start, width)
        down = ceil_div(rows.stop - rows.start, height)
        deep = ceil_div(len(batch), slices)
        grid = (down, across, deep) if rows_first else (across, down, deep)
        if max(grid[1:]) > MAX_GRID and not profile.is_cpu:
            axis = "batch" if grid[2] > MAX_GRID else "columns" if rows_first else "rows"
            return self._each(profile, window.cut(axis, 2))
        data = bytearray(self.problem.data)
        data[_WINDOW] = _pack_window(
            columns.start, columns.stop, rows.start, rows.stop, batch.start, batch.stop
        )
        arguments = Packed(bytes(data), self.problem.origins), self.arguments
        return [Launch(self.source, *arguments, grid, group, mode, local_bytes, self.scaled)]

    def _each(self, profile: Profile, windows: list[Window]) -> list[Launch]:
        return [launch for window in windows for launch in self.launches(profile, window)]
