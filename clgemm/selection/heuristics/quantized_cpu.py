"""Configs for quantized weights on CPUs."""

from dataclasses import replace
from math import gcd

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import cpu
from clgemm.stages.bodies.rounded_body import row_bytes
from clgemm.weights.formats import BLOCK, rounds_rows
from clgemm.weights.panels import GROUP_DEPTH

_MOST_ROUNDED_BYTES = 2**18  # of a work-item's rounded rows: half a small second cache
_SHARED_WORK = 2**17  # Fewer multiply-adds than this are done before a second core wakes.


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of one vector."""
    return RhsInfo(profile.vector_width, GROUP_DEPTH, 1, transpose=True, interleave=True)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def _for_int8_rows(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    m, n, k, cores = problem.m, problem.n, problem.k, profile.compute_units
    # A sum takes two registers: one for a block's integers, and one for the floats.
    m0 = 6 if m > 8 and profile.registers >= 32 else _tile_rows(m, 4)
    room = min(profile.local_bytes, _MOST_ROUNDED_BYTES)
    splits = ceil_div(k, room // (m0 * row_bytes(BLOCK)) * BLOCK)
    if ceil_div(m, m0) * ceil_div(n, 2 * base.n0) * problem.batch < cores:
        splits = max(splits, min(cores, k // 4096))
    most_rows = min(96, room // row_bytes(ceil_div(k, splits))) // m0 * m0
    # Each work-item rounds its own rows, so cores divide the rows before they divide the columns.
    down = max(ceil_div(m, most_rows), min(cores, m // 24))
    across = cores // gcd(cores, down * problem.batch * splits) if m * n * k >= _SHARED_WORK else 1
    across *= ceil_div(n, across * 4096)
    return replace(
        base,
        body="rounded",
        m0=m0,
        n_blocks=1 if m == 1 and base.n0 == 16 else 2,  # One stream is fetched fastest.
        item_rows=round_up(ceil_div(m, down), m0),
        item_columns=round_up(ceil_div(n, across), 2 * base.n0),
        split_k=splits,
    )


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    base = GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))
    problem = problem._replace(packed=info)
    m, roomy = problem.m, profile.registers >= 32
    if rounds_rows(problem.b_dtype):
        return _for_int8_rows(profile, problem, base)
    if m <= 4:
        # Each block is a stream of its own, and one core needs several to use its bandwidth.
        m0 = _tile_rows(m, 4)
        # Arm's compiler spills with four.
        blocks = 4 if (roomy or m0 == 1) and not profile.instructions.arm64 else 2
    elif m <= 8 and problem.dtype == "float32":
        m0, blocks = round_up(m, 2), 1
    else:
        # Enough rows to pay for expanding each weight once into the cache.
        m0, blocks = 6, 4 if roomy else 2
        fields = cpu.cache_blocks(profile, problem, (m0, blocks * base.n0))
        fields |= {"body": "blocked", "stage_lhs": problem.dtype != "float32", "stage_rhs": True}
        return replace(base, m0=m0, n_blocks=blocks, **fields)
    fields = cpu.spread_items(profile, problem, (m0, blocks * base.n0), (128, 2048))
    return replace(base, m0=m0, n_blocks=blocks, work_group=(1, 1), **fields)
