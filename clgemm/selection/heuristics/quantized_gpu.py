"""Configs for quantized weights on GPUs."""

from dataclasses import replace

from clgemm.core.checks import ceil_div
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.device.profiles import Profile
from clgemm.weights.formats import BLOCK
from clgemm.weights.panels import GROUP_DEPTH


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of whole cache lines, in 128-bit loads."""
    return RhsInfo(4, GROUP_DEPTH, 16, transpose=True, interleave=True)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def _on_desktop(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    """Work-items take turns along K until the GPU is full. A split would cost a second launch."""
    m, n, k, batch = problem[:4]
    m0 = _tile_rows(m, 8)
    items = ceil_div(n, base.n0) * ceil_div(m, m0) * batch
    wanted = min(ceil_div(profile.compute_units * 1024, items), ceil_div(k, BLOCK))
    turns = _tile_rows(wanted, min(32, profile.max_group // 8))
    splits = min(wanted // turns, k // (8 * BLOCK * turns), 64)
    group = max(8, min(128, profile.max_group) // turns), turns
    return replace(base, m0=m0, work_group=group, split_k=splits if splits > 2 else 1)


def _on_gpu(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    m, n, k, batch = problem[:4]
    m0 = _tile_rows(m, 4 if profile.is_adreno else 2)  # On Mali, a third row spills.
    items = ceil_div(n, base.n0) * ceil_div(m, m0) * batch
    wanted = min(ceil_div(profile.compute_units * 1024, items), ceil_div(k, 4 * BLOCK))
    # Turns inside a group need no second launch. Sixteen items side by side read 256 bytes.
    most = 64 if profile.family == "bifrost" else 128
    room = min(profile.max_group, most, profile.local_bytes // (4 * m0 * base.n0)) // 16
    turns = 1 << max(1, min(wanted, room)).bit_length() - 1
    group = max(16, 64 // turns), turns
    return replace(base, m0=m0, work_group=group, split_k=max(1, min(wanted // (2 * turns), 64)))


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    base = GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))
    rule = _on_desktop if profile.family == "desktop" else _on_gpu
    return rule(profile, problem._replace(packed=info), base)
