"""The body for GPUs with fast local memory: see cl_kernels/bodies/local.cl."""

from collections.abc import Iterator
from math import prod

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.stages.bodies.body import PLANNER_KNOBS, Options, local_memory_faults, register_faults
from clgemm.stages.bodies.staged_body import (
    Memory,
    StagedBody,
    powers,
    sides_of,
    staging_faults,
    staging_options,
)
from clgemm.stages.product import Product

CHUNK = 4
_ALLOWED = {
    "m0": powers(1, 8),
    "n0": (CHUNK,),
    "k0": powers(2, 16),
    "n_blocks": powers(1, 4),
    "item_rows": powers(1, 256),
    "item_columns": powers(4, 256),
    "depth_block": powers(8, 1024),
}


def _team(config: GemmConfig) -> int:
    """The work-items that cover the tile once."""
    columns = config.item_columns // (config.n0 * config.n_blocks)
    return config.item_rows // config.m0 * columns


def _tile_size(tile: int, depth: int) -> int:
    """The values in a tile, with room for tile_offset's skew."""
    return round_up(depth * (tile + 5 * (tile >= 4)), CHUNK)


def _memory(profile: Profile, config: GemmConfig) -> Memory:
    rows, columns, depth = config.item_rows, config.item_columns, config.depth_block
    tiles = 2 * 4 * (_tile_size(rows, depth) + _tile_size(columns, depth))
    parts = prod(config.work_group) // _team(config)
    return Memory.of(tiles, min(2**14, profile.local_bytes), range(1, rows), columns, parts)


class LocalBody(StagedBody):
    files = ("staging", "local")
    knobs = {  # noqa: RUF012
        **{name: values for name, values in _ALLOWED.items() if name not in ("n0", "k0")},
        "work_group": [(threads, 1) for threads in powers(64, 512)],
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        yield from staging_faults(profile, config, **_ALLOWED)
        threads, team = prod(config.work_group), _team(config)
        fields = "item_rows / m0 * item_columns / (n0 * n_blocks)"
        least = max(1, 2 * threads // config.depth_block)
        if not least <= team <= threads:
            yield (
                f"{fields} is {team} work-items; with work_group={config.work_group} and "
                f"depth_block={config.depth_block}, use {least} to {threads}"
            )
        # A compute unit has 65,536 registers, and the sums may take half.
        sums = config.m0 * config.n0 * config.n_blocks
        yield from register_faults(
            "m0 * n0 * n_blocks", sums, 2**14 * (1 + (threads < 512)) // threads
        )
        size = _memory(profile, config).size
        yield from local_memory_faults(profile, "item_rows, item_columns and depth_block", size)

    def chain(self, config: GemmConfig, depth: int) -> int:
        teams = prod(config.work_group) // _team(config)
        return ceil_div(depth, teams) + teams - 1

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        sides = sides_of(product, config, CHUNK)
        return (
            *staging_options(product, config, sides, _memory(profile, config)),
            ("LHS_SIZE", _tile_size(config.item_rows, config.depth_block)),
            ("RHS_SIZE", _tile_size(config.item_columns, config.depth_block)),
        )
