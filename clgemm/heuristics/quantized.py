"""Configs for quantized weights on every family of devices, and for plain 8-bit ones on CPUs."""

from dataclasses import replace

from clgemm.checks import ceil_div, round_up
from clgemm.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.heuristics import cpu
from clgemm.kernels.bodies import BODIES
from clgemm.kernels.formats import WORD
from clgemm.profiles import Profile
from clgemm.quantization.formats import BLOCK, rounds_rows
from clgemm.quantization.panels import GROUP_DEPTH


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of a CPU's vector, or of a GPU's cache lines in 128-bit loads."""
    n0, h0 = (profile.vector_width, 1) if profile.is_cpu else (4, 16)
    return RhsInfo(n0, GROUP_DEPTH, h0, transpose=True, interleave=True)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def _on_cpu(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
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


def reads_bytes_in_place(profile: Profile, problem: Problem) -> bool:
    """Whether a CPU should multiply by a plain 8-bit B without packing it first."""
    if not (profile.is_cpu and "int" in problem.dtype) or problem.packed or problem.patches:
        return False
    dense = problem.a_order == "row" and problem.b_order != "strided"
    return dense and problem.k % WORD == 0 and problem.n >= profile.vector_width


def choose_for_bytes(profile: Profile, problem: Problem) -> GemmConfig:
    """Words of four bytes move as floats do. Only the blocked body multiplies them."""
    # B's words are woven from its rows, so unlike floats they are always worth staging.
    words = Problem(problem.m, problem.n, problem.k // WORD, problem.batch, b_dtype="int32")
    config = cpu.choose(profile, words)
    if problem.b_order == "column":
        blocks = cpu.cache_blocks(
            profile, words._replace(b_order="column"), BODIES["blocked"].tile(config)
        )
        config = replace(config, stage_rhs=True, **blocks)
    return replace(config, k0=WORD)


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    base = GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))
    rule = {"cpu": _on_cpu, "desktop": _on_desktop}.get(profile.family, _on_gpu)
    return rule(profile, problem._replace(packed=info), base)
