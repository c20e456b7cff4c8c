"""Configs for GPUs with fast local memory: the tile and split of K that should finish first."""

from dataclasses import replace
from typing import Any, NamedTuple

from clgemm.checks import ceil_div
from clgemm.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.heuristics import mobile
from clgemm.kernels.limits import config_faults
from clgemm.profiles import Profile


class Tile(NamedTuple):
    """A config, and what one of its work-groups costs in nanoseconds."""

    config: GemmConfig
    busy: float  # a step of K keeps the compute unit this long,
    latency: float  # and takes at least this long
    resident: int  # groups that share a compute unit
    ends: float  # to start and to finish


def _tile(body: str, rows: int, columns: int, depth: int, **fields: Any) -> GemmConfig:
    return GemmConfig(body=body, item_rows=rows, item_columns=columns, depth_block=depth, **fields)


def _local(rows: int, columns: int, depth: int, threads: int, m0: int, blocks: int) -> GemmConfig:
    return _tile("local", rows, columns, depth, work_group=(threads, 1), m0=m0, n_blocks=blocks)


def _tensor(rows: int, columns: int, depth: int, across: int, down: int) -> GemmConfig:
    return _tile("tensor", rows, columns, depth, work_group=(32 * across, down))


TENSOR_TILES = (
    Tile(_tensor(128, 256, 64, 1, 8), 800, 800, 1, 5000),
    Tile(_tensor(128, 128, 32, 2, 2), 330, 400, 2, 3000),
    Tile(_tensor(64, 64, 64, 2, 2), 270, 300, 3, 2000),
    Tile(_tensor(16, 32, 128, 2, 1), 200, 300, 4, 1500),
)
LOCAL_TILES = (
    Tile(_local(128, 128, 16, 256, 8, 2), 1450, 1600, 2, 4000),
    Tile(_local(64, 64, 16, 128, 8, 2), 400, 600, 4, 2000),
    Tile(_local(32, 64, 32, 128, 8, 2), 450, 700, 3, 2000),
    Tile(_local(16, 32, 64, 256, 4, 1), 350, 650, 4, 1500),
    Tile(_local(4, 32, 128, 256, 4, 1), 400, 700, 4, 1500),
    Tile(_local(1, 16, 256, 256, 1, 1), 350, 700, 4, 1500),
)
SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)
SECOND_LAUNCH = 10_000  # nanoseconds to add the parts of a split


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    if "int" in dtype:
        return RhsInfo(4, 16, 2)  # 16 bytes along K, as tensor cores take them
    return RhsInfo(4, 4, 8, transpose=False, interleave=True)


def _cost(profile: Profile, problem: Problem, tile: Tile, splits: int) -> float:
    config, (m, n, k, batch) = tile.config, problem[:4]
    groups = ceil_div(m, config.item_rows) * ceil_div(n, config.item_columns) * batch * splits
    each = ceil_div(groups, profile.compute_units)
    steps = ceil_div(k, splits * config.depth_block * (4 if "int" in problem.dtype else 1))
    waves = ceil_div(each, tile.resident)
    time = steps * max(each * tile.busy, waves * tile.latency) + waves * tile.ends
    return time + (splits > 1) * (SECOND_LAUNCH + m * n * batch * splits / 300)


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    fields: dict[str, Any] = {}
    if problem.packed:
        fields = {"kernel": "reshaped_rhs", **rhs_fields(problem.packed)}
    elif "int" in problem.dtype:
        fields = rhs_fields(packing(profile, problem.n, problem.k, problem.b_dtype))
    for tiles in TENSOR_TILES, LOCAL_TILES:
        costs = ((_cost(profile, problem, t, s), s, t) for t in tiles for s in SPLITS)
        for _, splits, tile in sorted(costs, key=lambda entry: entry[0]):
            config = replace(tile.config, split_k=splits, **fields)
            if not next(config_faults(profile, problem, config), None):
                return config
    return mobile.choose(profile, problem)


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    return replace(blocks, work_group=(16, 8))
