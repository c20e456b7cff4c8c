"""The body for NVIDIA's tensor cores: see cl_kernels/bodies/tensor.cl."""

from collections.abc import Iterator
from dataclasses import replace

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
MAX_STAGES = 4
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


def _memory(profile: Profile, config: GemmConfig, integer: bool) -> tuple[int, Memory]:
    """The number of stages, and their memory."""
    rows, columns = config.item_rows, config.item_columns
    stage = (rows + columns) * config.depth_block * (4 if integer else 2)
    room = profile.declared_local_bytes
    if rows * columns <= 128 * 128:  # Two such groups fit in a compute unit's registers.
        room = max(profile.local_bytes, room // 2)
    stages = max(2, min(MAX_STAGES, room // stage))
    # The padding spreads a fragment's rows over the banks.
    return stages, Memory.of(stages * stage, 0, range(FRAGMENT, rows), columns + 8)


def _by_warp_groups(profile: Profile, config: GemmConfig, integer: bool) -> bool:
    """Whether the config is the one that Hopper's wgmma instruction runs."""
    shape = config.item_rows, config.item_columns, config.depth_block, config.work_group
    return profile.has_warp_groups and not integer and shape == (128, 256, 64, (WARP, 8))


class TensorBody(StagedBody):
    files = ("staging", "swizzle", "ptx", "tensor")
    knobs = {  # noqa: RUF012
        **{name: _ALLOWED[name] for name in ("item_rows", "item_columns", "depth_block")},
        "work_group": [(WARP * x, y) for x in (1, 2, 4) for y in (1, 2, 4, 8) if x * y <= 8],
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
        yield from register_faults("the tile over work_group", rows * columns // WARP, 128)
        size = _memory(profile, config, integer)[1].size
        roomy = replace(profile, local_bytes=profile.declared_local_bytes)
        yield from local_memory_faults(roomy, "item_rows, item_columns and depth_block", size)

    def chain(self, config: GemmConfig, depth: int) -> int:
        """An instruction adds 16 terms at once. It truncates, which counts as rounding twice."""
        return 2 * ceil_div(depth, FRAGMENT)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        integer = product.is_integer
        a, b = (_PTX_TYPES[dtypes.NAMES[side.dtype]] for side in (product.lhs, product.rhs))
        sides = sides_of(product, config, CHUNK_BYTES // (4 if integer else 2))
        stages, memory = _memory(profile, config, integer)
        return (
            *staging_options(product, config, sides, memory),
            *zip(("WARP_M", "WARP_N"), _warp_tile(config), strict=True),
            ("STAGES", stages),
            ("MMA_TYPES", f"{a}.{b}"),
            ("WARP_GROUPS", _by_warp_groups(profile, config, integer)),
        )
