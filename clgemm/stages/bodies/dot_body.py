"""The body for a few rows by a B that is contiguous along K: see cl_kernels/bodies/dot.cl."""

from collections.abc import Iterator

from clgemm.core.checks import choice_faults, round_up
from clgemm.core.config import GemmConfig, Problem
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

LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class DotBody(Body):
    files = ("lanes", "dot")
    lhs_across = rhs_across = False
    free_knobs = ("split_k", "item_rows", "item_columns")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n0": (2, 4, 8, 16),
        "k0": (4, 8, 16),
        "item_rows": (1, 8, 16, 64),
        "item_columns": (1, 16, 64, 256, 1024),
        "work_group": [(lanes, 1) for lanes in LANES],
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if config.kernel != "native" or problem.patches or problem.is_integer:
            yield "body='dot' reads plain float matrices only; use kernel='native' or body='tile'"
        yield from choice_faults("with body='dot', k0", config.k0, (2, 4, 8, 16))
        yield from choice_faults("with body='dot', n_blocks", config.n_blocks, (1,))
        yield from choice_faults("with body='dot', work_group[0]", config.work_group[0], LANES)
        yield from register_faults("m0 * n0 * k0", config.m0 * config.n0 * config.k0)
        size = 4 * config.m0 * round_up(config.n0, 2) * config.work_group[0]
        yield from local_memory_faults(profile, "m0, n0 and work_group", size)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        rows = round_up(config.item_rows or 1, config.m0)
        columns = round_up(config.item_columns or 1, config.n0)
        return Geometry(rows, columns, 0, (config.work_group[0], 1), Group.LANES)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        return (("LANES", config.work_group[0]),)
