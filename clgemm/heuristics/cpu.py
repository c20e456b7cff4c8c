"""Configs for CPUs: register tiles from the vector unit, and blocks from the caches."""

from dataclasses import replace
from typing import Any

from clgemm.checks import ceil_div, round_up
from clgemm.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.profiles import Profile

FEW_ROWS = 16
TILE_ROWS = 6


def _tile_blocks(profile: Profile) -> int:
    """Six rows of this many vectors leave registers for one row of B and one value of A."""
    return 4 if profile.registers >= 32 else 2


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels one tile wide, in which each k is one run."""
    integer = "int" in dtype
    return RhsInfo(profile.vector_width, 4, _tile_blocks(profile), integer, not integer)


def _even(size: int, limit: int, step: int) -> int:
    """The size of the fewest equal parts that stay near `limit`."""
    return round_up(ceil_div(size, ceil_div(size, limit)), step)


def _items(profile: Profile, problem: Problem, rows: int, columns: int) -> dict[str, Any]:
    m, n, k, batch = problem[:4]
    cores = profile.compute_units
    budget = min(profile.local_bytes, 2**20) // 4
    depth = _even(k, 256, 16)
    across = ceil_div(n, min(256, max(columns, budget // 1024)))
    down = ceil_div(m, max(rows, min(480, budget // 512)))
    while across * down * batch % cores and across * down * batch < 8 * cores:
        if n // across >= max(2 * columns, m // down):
            across += 1
        elif m // down > rows:
            down += 1
        else:
            break
    return {
        "item_rows": round_up(ceil_div(m, down), rows),
        "item_columns": round_up(ceil_div(n, across), columns),
        "depth_block": depth,
    }


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    width, blocks = profile.vector_width, _tile_blocks(profile)
    fields: dict[str, Any] = {"n0": width, "k0": width, "stage_rhs": True}
    if problem.packed or "int" in problem.dtype:
        info = problem.packed or packing(profile, problem.n, problem.k, problem.dtype)
        fields = {"kernel": "reshaped_rhs", **rhs_fields(info)}
    fields |= _items(profile, problem, TILE_ROWS, blocks * fields["n0"])
    stage_lhs = "16" in problem.dtype
    return GemmConfig(body="blocked", m0=TILE_ROWS, n_blocks=blocks, stage_lhs=stage_lhs, **fields)


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    return replace(blocks)
