"""The tensor-core body for quantized weights: see cl_kernels/bodies/fragments.cl."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from clgemm.core.checks import choice_faults
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.dtypes import FLOAT16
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
from clgemm.stages.bodies.tensor_body import WARP
from clgemm.stages.product import Product
from clgemm.weights.formats import BLOCK, Format, format_named

PANEL = 64  # columns,
_STAGED_PITCH = 72  # and what they are padded to in local memory
_WARP_ROWS, _WARP_COLUMNS = 8, 32  # for each of m0 and of n_blocks
_MAX_STAGES = 6
_ALLOWED = {
    "m0": powers(1, 8),
    "n_blocks": (1, 2),
    "item_rows": powers(_WARP_ROWS, 256),
    "item_columns": powers(PANEL, 256),
    "depth_block": powers(64, 256),
}


def multiplies_levels(profile: Profile, problem: Problem) -> bool:
    """Whether tensor cores can take these rows by quantized weights."""
    is_short = problem.dtype in ("float16", "bfloat16")
    return profile.has_tensor_cores and problem.is_quantized and is_short


def _teams(config: GemmConfig) -> int:
    """The sets of warps that each cover the tile; 0 if there are too few warps for one."""
    down = config.item_rows // (_WARP_ROWS * config.m0)
    across = config.item_columns // (_WARP_COLUMNS * config.n_blocks)
    return prod(config.work_group) // (WARP * down * across) if down else 0


class _Staging(NamedTuple):
    stages: int
    size: int  # bytes of one
    row_pitch: int
    memory: Memory

    @classmethod
    def of(cls, profile: Profile, format: Format, config: GemmConfig) -> "_Staging":
        rows, columns, depth = config.item_rows, config.item_columns, config.depth_block
        # The padding puts the rows that lanes read at once in different banks.
        row_pitch = 2 * depth + 2 * BLOCK // format.parts
        column = 2 * format.headers + depth // BLOCK * format.block_bytes
        size = rows * row_pitch + columns // PANEL * _STAGED_PITCH * column
        room = profile.declared_local_bytes
        if rows * columns <= 64 * 128:  # Two such groups fit in a compute unit's registers.
            room = max(profile.local_bytes, room // 2)
        count = max(2, min(_MAX_STAGES, room // size))
        memory = Memory.of(count * size, 0, range(_WARP_ROWS, rows), columns + 4, _teams(config))
        return cls(count, size, row_pitch, memory)


class FragmentsBody(StagedBody):
    files = ("staging", "ptx", "fragments")
    reads_quantized = True
    knobs = {  # noqa: RUF012
        **_ALLOWED,
        "work_group": [(threads, 1) for threads in powers(64, 512)],
        "split_k": PLANNER_KNOBS["split_k"],
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if not multiplies_levels(profile, problem) or config.kernel != "reshaped_rhs":
            yield (
                "body='fragments' needs a plain a of 16-bit floats, quantized weights, "
                "kernel='reshaped_rhs' and an NVIDIA GPU of compute capability 8.0 or more"
            )
        columns = _ALLOWED["item_columns"]
        yield from choice_faults(
            "with body='fragments', item_columns", config.item_columns, columns
        )
        # Only the rows may have to be fetched one value at a time.
        rows = replace(config, item_columns=PANEL)
        yield from staging_faults(profile, rows, n0=(4,), h0=(PANEL // 4,), **_ALLOWED)
        yield from choice_faults(
            "the number of times that work_group's warps cover the tile",
            _teams(config),
            powers(1, config.depth_block // BLOCK),
        )
        most = 2**15 // prod(config.work_group)  # Half of a compute unit's registers.
        yield from register_faults("8 * m0 * n_blocks", 8 * config.m0 * config.n_blocks, most)
        size = _Staging.of(profile, format_named(problem.b_dtype), config).memory.size
        roomy = replace(profile, local_bytes=profile.declared_local_bytes)
        yield from local_memory_faults(roomy, "item_rows, item_columns and depth_block", size)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        staging = _Staging.of(profile, format_named(str(product.rhs.format)), config)
        rows, weights = sides_of(product, config, 8)
        rows = rows if rows.along_k else rows._replace(width=1, along_k=True)
        name = "f16" if product.lhs.dtype == FLOAT16 else "bf16"
        return (
            *staging_options(product, config, (rows, weights), staging.memory),
            ("STAGES", staging.stages),
            ("STAGE_BYTES", staging.size),
            ("ROW_PITCH", staging.row_pitch),
            ("STAGED_PITCH", _STAGED_PITCH),
            ("MMA_TYPES", f"{name}.{name}"),
        )

    def depth_step(self, config: GemmConfig) -> int:
        return config.depth_block

    def chain(self, config: GemmConfig, depth: int) -> int:
        return 2 * depth // BLOCK + BLOCK
