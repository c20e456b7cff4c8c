"""The body for NVIDIA's tensor cores: see cl_kernels/bodies/tensor.cl."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from clgemm.core import dtypes
from clgemm.core.checks import ceil_div, choice_faults
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.stages.bodies.body import PLANNER_KNOBS, Options, local_memory_faults, register_faults
from clgemm.stages.bodies.staged_body import (
    Memory,
    StagedBody,
    powers,
    sides_of,
    staging_faults,
    staging_options,
)
from clgemm.stages.product import Product

WARP = 32
FRAGMENT = 16
CHUNK_BYTES = 16
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "s8", "uint8": "u8"}
_ALLOWED = {
    "n0": (4, 8),
    "k0": powers(2, 16),
    "item_rows": powers(FRAGMENT, 256),
    "item_columns": powers(FRAGMENT, 256),
    "depth_block": powers(16, 256),
}


def has_tensor_cores(profile: Profile, problem: Problem) -> bool:
    """Whether they multiply these types exactly. float32 would be rounded to TF32."""
    same_kind = problem.dtype == problem.b_dtype or problem.is_integer
    return profile.has_tensor_cores and problem.dtype in _PTX_TYPES and same_kind


def _warp_tile(config: GemmConfig) -> tuple[int, int]:
    """work_group is (32 * the warps across, the warps down)."""
    across, down = config.work_group
    return config.item_rows // down, config.item_columns * WARP // across


def _stage_bytes(config: GemmConfig, integer: bool) -> int:
    return (config.item_rows + config.item_columns) * config.depth_block * (4 if integer else 2)


def _stages(profile: Profile, config: GemmConfig, product: Product) -> int:
    """Few enough that several groups share a core, and hide each other's starts and ends."""
    rows, columns, room = config.item_rows, config.item_columns, profile.declared_local_bytes
    stage = _stage_bytes(config, product.is_integer)
    if rows * columns > 128 * 128:  # One such group fills a core's registers.
        return max(2, min(4, room // stage))
    if not _by_warp_groups(profile, config, product.is_integer):
        return max(2, min(4, max(profile.local_bytes, room // 2) // stage))
    groups = ceil_div(product.m, rows) * ceil_div(product.n, columns) * product.batch
    return 3 if groups * config.split_k > profile.cores else min(6, room // stage)


def _memory(config: GemmConfig, integer: bool, stages: int) -> Memory:
    # The padding spreads a fragment's rows over the banks.
    rounds, pitch = range(FRAGMENT, config.item_rows), config.item_columns + 8
    return Memory.of(stages * _stage_bytes(config, integer), 0, rounds, pitch)


def _by_warp_groups(profile: Profile, config: GemmConfig, integer: bool) -> bool:
    """Whether Hopper's wgmma runs the config: each four warps take 64 whole rows of the tile."""
    rows, columns = _warp_tile(config)
    whole_rows = (rows, columns) == (FRAGMENT, config.item_columns)
    fits = min(config.item_rows, config.item_columns) >= 64 and config.depth_block == 64
    return profile.has_warp_groups and not integer and whole_rows and fits


class TensorBody(StagedBody):
    files = ("staging", "swizzle", "ptx", "tensor")
    knobs = {  # noqa: RUF012
        **{name: _ALLOWED[name] for name in ("item_rows", "item_columns", "depth_block")},
        "work_group": [(WARP * x, y) for x in (1, 2, 4) for y in (1, 2, 4, 8, 16) if x * y <= 16],
        "kernel": ("native", "reshaped_rhs", "reshaped"),
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if not has_tensor_cores(profile, problem):
            yield (
                f"body='tensor' cannot multiply {problem.dtype} by {problem.b_dtype} on "
                f"{profile.name}; it needs 16-bit floats or 8-bit integers, and an NVIDIA GPU of "
                "compute capability 8.0 or more"
            )
        integer = problem.is_integer
        narrower = {"k0": (8, 16)} if integer else {"depth_block": powers(32, 256)}
        yield from staging_faults(profile, config, **_ALLOWED | narrower)
        groups = self.knobs["work_group"]
        if config.work_group not in groups:
            yield f"work_group={config.work_group} is not whole warps; use one of {groups}"
        rows, columns = _warp_tile(config)
        if not _by_warp_groups(profile, config, integer):
            for name, size in ("item_rows", rows), ("item_columns", columns):
                yield from choice_faults(
                    f"each warp's share of {name}", size, powers(FRAGMENT, 128)
                )
        most = min(128, 2**15 // prod(config.work_group))  # half of a core's registers
        yield from register_faults("the tile over work_group", rows * columns // WARP, most)
        size = _memory(config, integer, 2).size
        roomy = replace(profile, local_bytes=profile.declared_local_bytes)
        yield from local_memory_faults(roomy, "item_rows, item_columns and depth_block", size)

    def chain(self, config: GemmConfig, depth: int) -> int:
        """An instruction adds 16 terms at once. It truncates, which counts as rounding twice."""
        return 2 * ceil_div(depth, FRAGMENT)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        integer = product.is_integer
        a, b = (_PTX_TYPES[dtypes.NAMES[side.dtype]] for side in (product.lhs, product.rhs))
        sides = sides_of(product, config, CHUNK_BYTES // (4 if integer else 2))
        stages = _stages(profile, config, product)
        memory = _memory(config, integer, stages)
        by_groups = _by_warp_groups(profile, config, integer)
        return (
            *staging_options(product, config, sides, memory),
            *zip(("WARP_M", "WARP_N"), _warp_tile(config), strict=True),
            ("STAGES", stages),
            ("MMA_TYPES", f"{a}.{b}"),
            ("WARP_GROUPS", by_groups),
            ("IN_FLIGHT", by_groups and stages > 3),
        )
