"""Configs for depthwise convolutions. Their kernel reads only m0, n0 and work_group."""

from math import isqrt

from clgemm.core.config import VECTOR_WIDTHS, GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.stages.epilogue import reduce_width


def _tile_pixels(profile: Profile, problem: Problem) -> int:
    """As many as keep their sums and one row of their inputs in registers."""
    if profile.is_cpu:  # Seven divides the widths of most networks' images.
        return 7 if profile.registers >= 32 else 4
    side = isqrt(problem.k)
    inputs = 3 * problem.depthwise + (side if side**2 == problem.k else 1)
    # Bytes wait in registers beside the floats that they become.
    cramped = ("scarce", "tight") if problem.is_integer else ("scarce",)
    return 4 if inputs <= 8 and profile.quirks.register_room not in cramped else 2


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    n0 = max(
        size for size in VECTOR_WIDTHS if size <= max(2, min(problem.n, reduce_width(profile)))
    )
    return GemmConfig(m0=_tile_pixels(profile, problem), n0=n0, work_group=(16, 4))
