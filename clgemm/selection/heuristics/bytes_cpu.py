"""Configs for a plain 8-bit B on CPUs."""

from dataclasses import replace

from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.selection.heuristics import cpu
from clgemm.stages.bodies import BODIES
from clgemm.stages.storage import WORD


def reads_bytes_in_place(profile: Profile, problem: Problem) -> bool:
    """Whether a CPU should multiply by a plain 8-bit B without packing it first."""
    if not (profile.is_cpu and problem.is_integer) or problem.packed or problem.patches:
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
