"""One kernel launch as a printable value, and the work-group size that fits it."""

from enum import Enum
from typing import NamedTuple

from clgemm.core.checks import round_up
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Source
from clgemm.runtime.structs import Packed, Struct

Triple = tuple[int, int, int]

PROBLEM = Struct("arguments", "problem_t")
SCALARS, pack_scalars = PROBLEM.part("alpha", "activation_b")
PLAIN_SCALARS = pack_scalars(1, 0, 0, 0)
PACKED_A = "the packed left operand"

# A kernel's argument: a struct, the name of a buffer, or a null pointer.
Argument = Packed | str | None


class Group(Enum):
    """What a kernel needs of its work-group."""

    FREE = "any size; the grid counts work-items"
    LANES = "any power of two up to the one given; the grid counts groups"
    FIXED = "exactly the size given; the grid counts groups"


class Launch(NamedTuple):
    source: Source
    problem: Packed  # the first argument
    arguments: tuple[Argument, ...]  # and the others
    grid: Triple
    group: tuple[int, int]
    mode: Group = Group.FREE
    local_bytes: int = 0  # of a last, __local argument
    scaled: bool = False  # whether it takes the run's scalars


def fit_group(launch: Launch, limit: int, profile: Profile) -> tuple[Triple, Triple]:
    """The global and local sizes of a launch, for a kernel that allows `limit` work-items."""
    (columns, rows, slices), (x, y), z = launch.grid, launch.group, 1
    if launch.mode is Group.FIXED or x * y == 1:
        return (columns * x, rows * y, slices), (x, y, 1)
    max_x, max_y, max_z = profile.max_group_sides
    while x * y > limit or x > max_x or y > max_y:
        x, y = (x // 2, y) if x > max_x or (x > y and y <= max_y) else (x, y // 2)
    if launch.mode is Group.LANES:
        return (columns * x, rows, slices), (x, 1, 1)
    # Hand work-items that a small matrix cannot use to another axis. PoCL compiles each size anew.
    if not profile.is_cpu:
        size = x * y
        while y > 1 and y // 2 >= rows:
            y //= 2
        while 2 * x * y <= size and x < columns and 2 * x <= max_x:
            x *= 2
        while x > 1 and x // 2 >= columns:
            x //= 2
        while 2 * x * y <= size and y < rows and 2 * y <= max_y:
            y *= 2
        while 2 * x * y * z <= size and z < slices and 2 * z <= max_z:
            z *= 2
    return (round_up(columns, x), round_up(rows, y), round_up(slices, z)), (x, y, z)
