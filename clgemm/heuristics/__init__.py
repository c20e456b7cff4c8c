"""Configs for problems that nobody tuned, from a module for each family of devices."""

from typing import Protocol

from clgemm.config import GemmConfig, Problem, RhsInfo
from clgemm.dtypes import BY_NAME
from clgemm.heuristics import cpu, desktop, mobile, quantized
from clgemm.profiles import Profile


class _Family(Protocol):
    def choose(self, profile: Profile, problem: Problem) -> GemmConfig: ...
    def packing(self, profile: Profile, n: int, k: int, dtype: str) -> RhsInfo: ...
    def schedule(self, profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig: ...


def _family(profile: Profile) -> _Family:
    if profile.is_cpu:
        return cpu
    return desktop if profile.family == "desktop" else mobile


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    """A valid config, which keeps B's layout if B is packed."""
    if problem.b_dtype not in BY_NAME:
        return quantized.choose(profile, problem)
    if quantized.reads_bytes_in_place(profile, problem):
        return quantized.choose_for_bytes(profile, problem)
    return _family(profile).choose(profile, problem)


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """The layout of weights that will meet any number of rows."""
    if dtype not in BY_NAME:
        return quantized.packing(profile, n, k, dtype)
    return _family(profile).packing(profile, n, k, dtype)


def alternatives(profile: Profile, problem: Problem) -> list[GemmConfig]:
    """Configs far from `choose`'s that a tuner should time early."""
    plain = problem.b_dtype in BY_NAME
    return mobile.alternatives(profile, problem) if plain and _family(profile) is mobile else []


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    """Completes a config whose kernel, block sizes and layouts the caller fixed, as one launch."""
    return _family(profile).schedule(profile, problem, blocks)
