"""Configs for GPUs with fast local memory: the tile and split of K that should finish first."""

from dataclasses import replace
from math import hypot
from typing import Any, NamedTuple

from clgemm.core.checks import ceil_div
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.core.dtypes import BY_NAME, BYTES
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import mobile
from clgemm.stages.bodies.tensor_body import has_tensor_cores
from clgemm.stages.limits import config_faults


class Tile(NamedTuple):
    """A config, and what one of its work-groups costs a compute unit, in nanoseconds on Hopper."""

    config: GemmConfig
    busy: float  # for each step of K
    latency: float  # of a step, which the unit's other groups hide
    ends: float  # to start and to finish


def _tile(body: str, rows: int, columns: int, depth: int, **fields: Any) -> GemmConfig:
    return GemmConfig(body=body, item_rows=rows, item_columns=columns, depth_block=depth, **fields)


def _local(rows: int, columns: int, depth: int, threads: int, m0: int, blocks: int) -> GemmConfig:
    return _tile("local", rows, columns, depth, work_group=(threads, 1), m0=m0, n_blocks=blocks)


def _tensor(rows: int, columns: int, depth: int, across: int, down: int) -> GemmConfig:
    return _tile("tensor", rows, columns, depth, work_group=(32 * across, down))


TENSOR_TILES = (
    Tile(_tensor(128, 128, 32, 2, 2), 200, 310, 4690),
    Tile(_tensor(128, 64, 64, 1, 4), 240, 370, 3280),
    Tile(_tensor(64, 64, 64, 2, 2), 160, 290, 2060),
    Tile(_tensor(16, 64, 128, 4, 1), 210, 370, 1490),
    Tile(_tensor(16, 32, 128, 2, 1), 160, 400, 760),
)
# All but the last two run on wgmma.
WARP_GROUP_TILES = (
    Tile(_tensor(128, 256, 64, 1, 8), 710, 0, 4320),
    Tile(_tensor(128, 128, 64, 1, 8), 400, 140, 2490),
    Tile(_tensor(128, 64, 64, 1, 8), 310, 200, 1430),
    Tile(_tensor(64, 128, 64, 1, 4), 270, 80, 1430),
    Tile(_tensor(64, 64, 64, 1, 4), 180, 40, 830),
    Tile(_tensor(16, 64, 128, 4, 1), 240, 80, 690),
    Tile(_tensor(16, 32, 128, 2, 1), 180, 0, 250),
)
# For patches that are fetched element by element, as a photo's three channels are. Deeper tiles
# take too many registers. Costs are estimated from ResNet's first layer.
_RAGGED_TILES = (
    Tile(_tensor(128, 64, 32, 1, 4), 500, 700, 1500),
    Tile(_tensor(32, 64, 32, 2, 2), 135, 700, 400),
)
# Depths are counted in words of four 8-bit integers, which take twice the room.
_WORD_TILES = tuple(
    tile._replace(config=replace(tile.config, depth_block=tile.config.depth_block // 2))
    for tile in TENSOR_TILES
)
LOCAL_TILES = (
    Tile(_local(128, 128, 8, 256, 8, 2), 590, 360, 4540),
    Tile(_local(128, 64, 16, 128, 8, 2), 620, 570, 2550),
    Tile(_local(64, 64, 16, 128, 8, 1), 350, 440, 1470),
    Tile(_local(32, 64, 32, 256, 4, 1), 470, 380, 1140),
    Tile(_local(32, 32, 32, 128, 4, 1), 240, 380, 690),
    Tile(_local(16, 32, 64, 256, 4, 1), 340, 300, 660),
    Tile(_local(8, 64, 64, 256, 8, 1), 450, 340, 1590),
    Tile(_local(4, 32, 128, 256, 4, 1), 480, 410, 1210),
    Tile(_local(1, 32, 128, 256, 1, 1), 480, 270, 630),
    Tile(_local(1, 16, 256, 256, 1, 1), 560, 390, 450),
)
# For GPUs with fewer registers or less local memory. Costs are estimated from the tiles above.
_COMPACT_TILES = (
    Tile(_local(128, 64, 16, 256, 8, 1), 660, 440, 2550),
    Tile(_local(64, 64, 16, 256, 4, 1), 420, 380, 1470),
    Tile(_local(4, 32, 64, 128, 4, 1), 250, 410, 900),
    Tile(_local(1, 32, 64, 128, 1, 1), 250, 270, 630),
)
REDUCE_LAUNCH = 7000  # nanoseconds to add the parts of a split,
PARTS_RATE = 1000  # and the parts that it adds in each one
HOST_LAUNCH = 8000  # for the host to enqueue it, which only a longer product hides
FULL = 8  # groups on each compute unit, beyond which a split gains nothing
_LHS_PANELS = {"v0": 16, "lhs_transpose": True, "lhs_interleave": True}


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels 128 bytes wide; for integers, 8 columns of the 16 bytes that tensor cores take."""
    if BY_NAME[dtype] in BYTES:
        return RhsInfo(4, 16, 2)
    return RhsInfo(4, 4, 32 // BY_NAME[dtype].itemsize, transpose=False, interleave=True)


def _local_tiles(profile: Profile, problem: Problem) -> list[Tile]:
    """Those that the GPU's registers hold: benchmarks/mobile_report.py checks each for spills."""
    most = profile.quirks.staged_sums
    if problem.is_integer and profile.quirks.emulates_dot:  # Each byte takes a register.
        most //= 2
    tiles = LOCAL_TILES if most >= 64 else LOCAL_TILES + _COMPACT_TILES
    return [
        tile for tile in tiles if tile.config.m0 * tile.config.n0 * tile.config.n_blocks <= most
    ]


def _tensor_tiles(profile: Profile, problem: Problem) -> tuple[Tile, ...]:
    if problem.is_integer:
        return _WORD_TILES
    if problem.patches % 8:
        return _RAGGED_TILES
    return WARP_GROUP_TILES if profile.has_warp_groups else TENSOR_TILES


def _best_split(profile: Profile, problem: Problem, tile: Tile) -> tuple[float, int]:
    """The least time that this tile takes, and the split of K that gives it."""
    config, (m, n, k, batch) = tile.config, problem.sizes
    groups = ceil_div(m, config.item_rows) * ceil_div(n, config.item_columns) * batch
    steps = ceil_div(k, config.depth_block * (4 if problem.is_integer else 1))
    most = max(1, min(steps // 2, FULL * profile.cores // max(groups, 1), 1024))

    def time(splits: int) -> float:
        each = ceil_div(groups * splits, profile.cores)
        total = ceil_div(steps, splits) * hypot(each * tile.busy, tile.latency) + each * tile.ends
        if splits == 1:
            return total
        total += REDUCE_LAUNCH + m * n * batch * splits / PARTS_RATE
        return hypot(total, HOST_LAUNCH)

    return min((time(2**power), 2**power) for power in range(most.bit_length()))


def _layouts(profile: Profile, problem: Problem, on_tensor_cores: bool) -> dict[str, Any]:
    """Operands are read where they lie, unless rows are misaligned and read many times over."""
    m, n, k, _ = problem.sizes
    rhs = rhs_fields(problem.packed or packing(profile, n, k, problem.b_dtype))
    kernel = "reshaped_rhs" if problem.packed else "native"
    if problem.is_integer:
        return {"kernel": kernel, **rhs}
    vector, enough = (8, 2**31) if on_tensor_cores else (4, 2**33)
    if m * n * k * problem.batch >= enough and min(m, n) >= 512:
        if not problem.patches and {"row": k, "column": m}.get(problem.a_order, 1) % vector:
            return {"kernel": "reshaped", **rhs, **_LHS_PANELS}
        if {"row": n, "column": k}.get(problem.b_order, 1) % vector:
            kernel = "reshaped_rhs"
    return {} if kernel == "native" else {"kernel": kernel, **rhs}


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    on_tensor_cores = has_tensor_cores(profile, problem)
    layouts = _layouts(profile, problem, on_tensor_cores)
    tensor_tiles = _tensor_tiles(profile, problem) if on_tensor_cores else ()
    for tiles in (tensor_tiles, _local_tiles(profile, problem)):
        # Where memory is the limit, the model would let a needlessly tall tile win a near tie.
        heights = [tile.config.item_rows for tile in tiles]
        tallest = min((rows for rows in heights if rows >= problem.m), default=problem.m)
        timed = [
            (*_best_split(profile, problem, tile), tile.config)
            for tile in tiles
            if tile.config.item_rows <= tallest
        ]
        for _, splits, config in sorted(timed, key=lambda entry: entry[0]):
            config = replace(config, split_k=splits, **layouts)
            if not next(config_faults(profile, problem, config), None):
                return config
    return mobile.choose(profile, problem)


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    """Block sizes that the caller chose belong to the mobile body. A warp reads along one row."""
    return replace(blocks, work_group=(32, 4))
