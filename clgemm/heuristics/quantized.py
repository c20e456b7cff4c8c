"""Configs for quantized weights, on every family of devices."""

from dataclasses import replace

from clgemm.checks import ceil_div, round_up
from clgemm.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.heuristics import cpu
from clgemm.profiles import Profile
from clgemm.quantization.formats import BLOCK, rounds_rows
from clgemm.quantization.panels import GROUP_DEPTH

_FEW_ROWS = 16  # Above this, a CPU gains by expanding each weight once into its cache.


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of a CPU's tile, or of a GPU's cache lines in 128-bit loads."""
    n0, h0 = (profile.vector_width, 1) if profile.is_cpu else (4, 16)
    return RhsInfo(n0, GROUP_DEPTH, h0, transpose=True, interleave=True)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def _on_cpu(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    m, n = problem[:2]
    if m > _FEW_ROWS and not rounds_rows(problem.b_dtype):
        return replace(cpu.choose(profile, problem), stage_rhs=True)
    m0 = _tile_rows(m, profile.registers // 4)
    blocks = max(1, min(4, profile.registers // (2 * m0)))
    columns = round_up(ceil_div(n, 4 * profile.compute_units), base.n0 * base.h0)
    base = replace(base, item_rows=min(m, 256), item_columns=min(columns, 2**16))
    return replace(base, m0=m0, n_blocks=blocks, work_group=(1, 1))


def _on_gpu(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    m, n, k, batch = problem[:4]
    desktop = profile.family == "desktop"
    m0 = _tile_rows(m, 8 if desktop else 4)
    items = ceil_div(n, base.n0) * ceil_div(m, m0) * batch
    wanted = min(ceil_div(profile.compute_units * 1024, items), ceil_div(k, 4 * BLOCK))
    return replace(base, m0=m0, work_group=(64, 1), split_k=min(wanted, 64))


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    base = GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))
    return (_on_cpu if profile.is_cpu else _on_gpu)(profile, problem._replace(packed=info), base)
