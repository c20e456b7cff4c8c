"""Configs for quantized weights on CPUs."""

from dataclasses import replace

from clgemm.core.checks import round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import cpu
from clgemm.weights.formats import rounds_rows
from clgemm.weights.panels import GROUP_DEPTH


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of one vector."""
    return RhsInfo(profile.vector_width, GROUP_DEPTH, 1, transpose=True, interleave=True)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    base = GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))
    problem = problem._replace(packed=info)
    m, roomy = problem.m, profile.registers >= 32
    if m <= 4 or rounds_rows(problem.b_dtype):
        # Each block is a stream of its own, and one core needs several to use its bandwidth.
        m0 = _tile_rows(m, 4)
        blocks = 4 if roomy or m0 == 1 else 2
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
