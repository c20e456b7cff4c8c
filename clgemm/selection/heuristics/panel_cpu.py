"""Configs for packed weights on CPUs, where cl_kernels/bodies/panel.cl can take all of K."""

from dataclasses import replace

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import MAX_BLOCK_ROWS, GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.core.dtypes import BY_NAME, BYTES, FLOAT32
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import cpu
from clgemm.stages.bodies.panel_walk import MAX_PANEL_DEPTH

# The time of a multiply-add in a panel of so many vectors. Narrow tiles load more for each.
_COSTS = {4: 1.0, 5: 1.01, 3: 1.02, 2: 1.1, 1: 1.4}
_BLOCKED_WORK = (
    2**32
)  # From here, blocks of K are a tenth faster than fetching panels for each strip.
_MOST_ITEM = 2**16  # rows or columns that a config can give one work-item
_SHARED_ROWS = 64  # From here, a core has enough arithmetic to hide its fetching all the weights.


def _depth(k: int, dtype: str) -> int:
    """In floats or words."""
    return ceil_div(k * BY_NAME[dtype].itemsize, 4)


def suits(profile: Profile, k: int, dtype: str) -> bool:
    """16-bit weights are better widened once, by the staging of blocked.cl."""
    plain = BY_NAME[dtype] in (FLOAT32, *BYTES)
    return profile.is_cpu and plain and _depth(k, dtype) <= MAX_PANEL_DEPTH


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels that waste few lanes at the end of a row, and that two cores can share."""
    usual, vectors = cpu.packing(profile, n, k, dtype), ceil_div(n, profile.vector_width)

    def cost(blocks: int) -> float:
        panels = ceil_div(vectors, blocks)
        return panels * blocks * _COSTS[blocks] * (1.03 if panels % 2 else 1)

    return replace(usual, h0=min(_COSTS, key=cost)) if profile.registers >= 32 else usual


def _most_rows(profile: Profile, blocks: int) -> int:
    """Their sums leave registers for one row of the panel, and one value of A."""
    return min(MAX_BLOCK_ROWS, (profile.registers - blocks - 1) // blocks)


def walks_panels(profile: Profile, problem: Problem) -> bool:
    info, k, dtype = problem.packed, problem.k, problem.b_dtype
    if not (info and problem.a_order == "row" and suits(profile, k, dtype)):
        return False
    if problem.m * problem.n * _depth(k, dtype) >= _BLOCKED_WORK:
        return False
    in_panels = info == replace(cpu.packing(profile, problem.n, k, dtype), h0=info.h0)
    return in_panels and _most_rows(profile, info.h0) >= 4


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    assert problem.packed
    (m, n, k, batch), info, cores = problem.sizes, problem.packed, profile.compute_units
    width, most = info.n0 * info.h0, _most_rows(profile, info.h0)
    # Each core keeps its rows from layer to layer, and so finds them in its own cache.
    by_rows = batch == 1 and m >= _SHARED_ROWS * cores
    shares = cores if by_rows else 1

    def cost(m0: int) -> float:
        return ceil_div(m, m0 * shares) * (m0 + 0.25)

    m0 = 1 if m == 1 else min((most, most - 1, 4), key=cost)
    items: cpu.Fields
    if by_rows:
        rows, columns = round_up(ceil_div(m, cores), m0), round_up(n, width)
        items = {"item_rows": min(rows, _MOST_ITEM), "item_columns": min(columns, _MOST_ITEM)}
    else:
        items = cpu.spread_items(profile, problem, (m0, width), (_MOST_ITEM, _MOST_ITEM))
    fields: cpu.Fields = {"body": "blocked", "n_blocks": info.h0}
    fields["depth_block"] = _depth(k, problem.b_dtype)
    return GemmConfig("reshaped_rhs", m0, **rhs_fields(info), **fields | items)
