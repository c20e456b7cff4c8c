"""Configs for mobile GPUs, and for GPUs that we know nothing about."""

from clgemm.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.profiles import Profile


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    return RhsInfo(4, 4, 4, transpose="int" in dtype, interleave="int" not in dtype)


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    m0 = 1 if problem.m == 1 else 4
    if problem.packed:
        return GemmConfig("reshaped_rhs", m0, **rhs_fields(problem.packed))
    return GemmConfig("native", m0)


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    return blocks
