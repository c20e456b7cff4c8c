"""Configs for problems that nobody tuned, from a module for each family of devices."""

from typing import Protocol

from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.dtypes import BY_NAME
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import (
    bytes_cpu,
    cpu,
    desktop,
    direct,
    mobile,
    panel_cpu,
    quantized_cpu,
    quantized_gpu,
)


class _Rules(Protocol):
    def choose(self, profile: Profile, problem: Problem) -> GemmConfig: ...
    def packing(self, profile: Profile, n: int, k: int, dtype: str) -> RhsInfo: ...


class _Family(_Rules, Protocol):
    def schedule(self, profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig: ...


def _family(profile: Profile) -> _Family:
    if profile.is_cpu:
        return cpu
    return desktop if profile.quirks.local_memory else mobile


def _quantized(profile: Profile) -> _Rules:
    return quantized_cpu if profile.is_cpu else quantized_gpu


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    """A valid config, which keeps B's layout if B is packed."""
    if problem.depthwise:
        return direct.choose(profile, problem)
    if problem.is_quantized:
        return _quantized(profile).choose(profile, problem)
    if bytes_cpu.reads_bytes_in_place(profile, problem):
        return bytes_cpu.choose_for_bytes(profile, problem)
    if panel_cpu.walks_panels(profile, problem):
        return panel_cpu.choose(profile, problem)
    return _family(profile).choose(profile, problem)


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """The layout of weights that will meet any number of rows."""
    if dtype not in BY_NAME:
        return _quantized(profile).packing(profile, n, k, dtype)
    if panel_cpu.suits(profile, k, dtype):
        return panel_cpu.packing(profile, n, k, dtype)
    return _family(profile).packing(profile, n, k, dtype)


def alternatives(profile: Profile, problem: Problem) -> list[GemmConfig]:
    """Configs far from `choose`'s that a tuner should time early."""
    plain = not problem.is_quantized
    return mobile.alternatives(profile, problem) if plain and _family(profile) is mobile else []


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    """Completes a config whose kernel, block sizes and layouts the caller fixed, as one launch."""
    return _family(profile).schedule(profile, problem, blocks)
