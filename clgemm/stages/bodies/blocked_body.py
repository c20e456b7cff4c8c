"""The CPU body: see blocked.cl and panel.cl in cl_kernels/bodies/."""

from collections.abc import Iterator
from dataclasses import replace

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Group
from clgemm.stages.bodies.body import (
    PACKING_KNOBS,
    PLANNER_KNOBS,
    Body,
    Options,
    local_memory_faults,
    register_faults,
)
from clgemm.stages.bodies.panel_walk import walks_panels
from clgemm.stages.product import Product
from clgemm.stages.storage import WORD
from clgemm.stages.window import Geometry

_DEPTH_BLOCK = 128


def _blocking(config: GemmConfig, m: int, n: int, depth: int) -> Geometry:
    m0, n0, columns = config.m0, config.n0, config.n0 * config.n_blocks
    item_rows = round_up(min(config.item_rows or 96, m) or 1, m0)
    item_columns = round_up(min(config.item_columns or 128, n) or 1, columns)
    block = round_up(min(config.depth_block or _DEPTH_BLOCK, depth) or 1, config.k0)
    sums = m0 * columns if depth <= block else item_rows * item_columns
    panels = config.stage_rhs * block * item_columns
    # Vectors of three take the room of four.
    values = (sums + panels) // n0 * (4 if n0 == 3 else n0) + config.stage_lhs * m0 * block
    return Geometry(item_rows, item_columns, block, (1, 1), Group.FIXED, 4 * values)


class BlockedBody(Body):
    files = ("blocked", "panel")
    lhs_across = False
    reads_quantized = True
    free_knobs = ("split_k", "item_rows", "item_columns", "depth_block")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n0": (4, 8, 16),
        "k0": (4, 8, 16),
        "n_blocks": (1, 2, 3, 4, 6, 8),
        "item_rows": (12, 24, 48, 72, 96, 144, 192, 288, 384, 576, 768, 1536),
        "item_columns": (64, 128, 192, 256, 384, 512, 1024, 2048, 4096),
        "depth_block": (8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048),
        "stage_lhs": (False, True),
        "stage_rhs": (False, True),
        **PACKING_KNOBS,
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if problem.is_quantized and not config.stage_rhs:
            yield f"stage_rhs=False cannot read {problem.b_dtype} weights; use True"
        yield from register_faults("m0 * n0 * n_blocks", config.m0 * config.n0 * config.n_blocks)
        depth = problem.k
        if problem.is_integer:  # As `geometry` will see it: in words.
            depth, config = ceil_div(depth, WORD), replace(config, k0=ceil_div(config.k0, WORD))
        size = _blocking(config, problem.m, problem.n, depth).local_bytes
        yield from local_memory_faults(profile, "item_rows, item_columns and depth_block", size)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        geometry = _blocking(config, product.m, product.n, depth)
        return geometry._replace(local_bytes=0) if walks_panels(product, config) else geometry

    def chain(self, config: GemmConfig, depth: int) -> int:
        block = config.depth_block or _DEPTH_BLOCK
        return min(depth, block + config.k0) + depth // block

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        staging = ("STAGE_LHS", config.stage_lhs), ("STAGE_RHS", config.stage_rhs)
        return *staging, ("WALKS_PANELS", walks_panels(product, config))
