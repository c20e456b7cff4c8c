"""The CPU body for quantized weights with int8 rows: see cl_kernels/bodies/rounded.cl."""

from collections.abc import Iterator

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.cpus import PLAIN_OPENCL
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Group
from clgemm.stages.bodies.body import (
    PLANNER_KNOBS,
    Body,
    Options,
    local_memory_faults,
    register_faults,
)
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry
from clgemm.weights.formats import BLOCK, format_named, rounds_rows


def row_bytes(depth: int) -> int:
    """The size of a rounded row: a row_block_t for each block."""
    return 48 * ceil_div(depth, BLOCK)


def _item_rows(config: GemmConfig, m: int) -> int:
    return round_up(min(config.item_rows, m) or 1, config.m0)


class RoundedBody(Body):
    files = ("rounding", "rounded")
    lhs_across = False
    reads_quantized = True
    free_knobs = ("split_k", "item_rows", "item_columns")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n_blocks": (1, 2, 3, 4),
        "item_rows": (1, 8, 16, 32, 64, 128),
        "item_columns": (128, 256, 512, 1024, 2048, 4096, 16384),
        "split_k": PLANNER_KNOBS["split_k"],
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if not rounds_rows(problem.b_dtype) or problem.patches or config.kernel != "reshaped_rhs":
            yield "body='rounded' needs a plain a, weights with int8_rows and kernel='reshaped_rhs'"
        yield from register_faults("m0 * n0 * n_blocks", config.m0 * config.n0 * config.n_blocks)
        size = _item_rows(config, problem.m) * row_bytes(ceil_div(problem.k, config.split_k))
        yield from local_memory_faults(profile, "m0, item_rows and split_k", size)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        rows = _item_rows(config, product.m)
        columns = round_up(config.item_columns or 1024, config.n0)
        return Geometry(rows, columns, 0, (1, 1), Group.FIXED, rows * row_bytes(depth))

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        assert product.rhs.format
        is_wide = format_named(product.rhs.format).code_bits == 8
        # It is written for a CPU's dot products, which do not depend on whose rules the device has.
        on_cpu = profile.is_cpu or profile.instructions != PLAIN_OPENCL
        return ("RHS_SIGNED", profile.instructions.arm64 and is_wide), ("ON_CPU", on_cpu)

    def tile(self, config: GemmConfig) -> tuple[int, int]:
        return config.m0, config.n0

    def depth_step(self, config: GemmConfig) -> int:
        return BLOCK

    def chain(self, config: GemmConfig, depth: int) -> int:
        """Sums are exact within each half of a block."""
        return ceil_div(depth, BLOCK // 2)
