"""The CPU body for a small B: see cl_kernels/bodies/small.cl."""

from collections.abc import Iterator

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import VECTOR_WIDTHS, GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Group
from clgemm.stages.bodies.body import PLANNER_KNOBS, Body, register_faults
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry

_ITEMS = 8  # for each core, so that one that starts late is made up for


class SmallBody(Body):
    files = ("small",)
    lhs_across = False
    free_knobs = ("split_k", "item_rows", "item_columns")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n0": VECTOR_WIDTHS,
        "n_blocks": (1, 2, 3, 4),
        "item_rows": (24, 48, 96, 192, 768),
        "item_columns": (64, 256, 1024, 4096),
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if config.kernel != "native" or problem.patches or problem.is_integer or not profile.is_cpu:
            yield "body='small' needs a CPU, plain float matrices and kernel='native'"
        yield from register_faults("m0 * n0 * n_blocks", config.m0 * config.n0 * config.n_blocks)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        height, width = self.tile(config)
        rows = round_up(config.item_rows or product.m, height)
        columns = round_up(config.item_columns or product.n, width)
        slices = ceil_div(product.batch * config.split_k, _ITEMS * profile.compute_units)
        return Geometry(rows, columns, 0, (1, 1), Group.FIXED, item_slices=slices)
