"""What the bodies that stage tiles in local memory share: see cl_kernels/bodies/staging.cl."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from clgemm.core.checks import choice_faults
from clgemm.core.config import GemmConfig
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Group
from clgemm.stages.bodies.body import Body, Options
from clgemm.stages.product import Access, Patches, Product
from clgemm.stages.storage import alignment
from clgemm.stages.window import Geometry

SUM_BYTES = 4
MAX_FETCHED = 64  # values of one operand that a work-item fetches in a step; each is unrolled


def powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(high.bit_length()) if 2**power >= low)


class Side(NamedTuple):
    """How one operand's tile is fetched: in chunks of `width`, along K or across it."""

    tile: int
    width: int
    along_k: bool

    @classmethod
    def of(
        cls, access: Access, extent: int, tile: int, widest: int, depths: tuple[int, ...]
    ) -> "Side":
        """A chunk along K must divide all of `depths`."""
        layout = access.blocked
        if layout:
            along_k, across = not layout.transpose, layout.steps.k
            ends: tuple[int, ...] = (layout.k0,) if along_k else (across, tile)
        else:
            along_k = access.column == 1 or access.row != 1 or bool(access.plane_rows or depths[1])
            ends = (*depths, int(access.column != 1)) if along_k else (extent, tile)
        return cls(tile, alignment(access, widest, *ends), along_k)


def sides_of(product: Product, config: GemmConfig, widest: int) -> tuple[Side, Side]:
    def depths(patches: Patches) -> tuple[int, ...]:
        return product.k, patches.run, patches.tap, patches.tap_row

    return (
        Side.of(product.lhs, product.m, config.item_rows, widest, depths(product.patches)),
        Side.of(product.rhs, product.n, config.item_columns, widest, depths(Patches())),
    )


class Memory(NamedTuple):
    """A group's local memory, which holds tiles first and then rounds of sums."""

    size: int
    parts: int
    round_rows: int
    sums_pitch: int

    @classmethod
    def of(cls, tiles: int, room: int, rows: range, pitch: int, parts: int = 1) -> "Memory":
        """A round takes as many rows, from `rows.start` to `rows.stop`, as fit in `room`."""
        count, row_bytes = rows.stop, parts * pitch * SUM_BYTES
        while count > rows.start and count * row_bytes > max(tiles, room):
            count //= 2
        return cls(max(tiles, count * row_bytes), parts, count, pitch)


class StagedBody(Body):
    """item_rows x item_columns x depth_block is the group's tile."""

    lhs_across = rhs_across = False
    reads_padding = True

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        return Geometry(*self.tile(config), 0, (prod(config.work_group), 1), Group.FIXED)

    def tile(self, config: GemmConfig) -> tuple[int, int]:
        return config.item_rows, config.item_columns

    def depth_step(self, config: GemmConfig) -> int:
        return 16  # whole blocks, and whole chunks of any type

    def widths(
        self, product: Product, config: GemmConfig, lhs_across: bool, rhs_across: bool
    ) -> tuple[int, int]:
        return 1, 1


def staging_faults(
    profile: Profile, config: GemmConfig, **allowed: tuple[int, ...]
) -> Iterator[str]:
    """`allowed` gives the values that the body takes for each field."""
    for name, values in allowed.items():
        yield from choice_faults(
            f"with body={config.body!r}, {name}", getattr(config, name), values
        )
    threads, most = prod(config.work_group), min(512, profile.max_group, profile.max_group_sides[0])
    yield from choice_faults(f"on {profile.name}, work_group's size", threads, powers(32, most))
    fetched = max(config.item_rows, config.item_columns) * config.depth_block // threads
    if fetched > MAX_FETCHED:
        yield (
            f"depth_block={config.depth_block} has each work-item fetch {fetched} values; "
            f"use a smaller tile or a larger work_group, for at most {MAX_FETCHED}"
        )


def staging_options(
    product: Product, config: GemmConfig, sides: tuple[Side, Side], memory: Memory
) -> Options:
    options: dict[str, int | str] = {"THREADS": prod(config.work_group)}
    options |= {"TILE_M": config.item_rows, "TILE_N": config.item_columns}
    options |= {"TILE_K": config.depth_block, "LOCAL_BYTES": memory.size, "TEAMS": memory.parts}
    options |= {"ROUND_ROWS": memory.round_rows, "SUMS_PITCH": memory.sums_pitch}
    options["PADDED"] = bool(product.down.size)
    for name, side in zip(("LHS", "RHS"), sides, strict=True):
        options |= {f"{name}_WIDTH": side.width, f"{name}_ALONG_K": side.along_k}
    if not product.is_integer:
        options |= {"VALUE_T": "float", "SUM_T": "float"}
    return tuple(options.items())
