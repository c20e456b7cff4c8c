"""The body for quantized weights: see cl_kernels/bodies/groups.cl."""

from collections.abc import Iterator
from math import prod

from clgemm.core.checks import ceil_div, choice_faults, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.dtypes import FLOAT32
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import PACKED_A, Group
from clgemm.stages.bodies.body import (
    PLANNER_KNOBS,
    Body,
    Options,
    local_memory_faults,
    register_faults,
)
from clgemm.stages.bodies.dot_body import LANES
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry
from clgemm.weights.formats import BLOCK, Format, format_named


def _is_one_tile(profile: Profile, config: GemmConfig) -> bool:
    """Mali spills the state of loops over tiles, and a group that is never shrunk needs none."""
    small = prod(config.work_group) <= min(profile.quirks.roomy_group, profile.max_group)
    is_tight = profile.quirks.register_room == "tight"
    return is_tight and small and not (config.item_rows or config.item_columns)


def _decodes_too_far_ahead(profile: Profile, format: Format, config: GemmConfig) -> bool:
    """Whether the compiler would hold more decoded weights than it has registers for."""
    if profile.is_cpu:
        return config.m0 == 1 and format.has_offset
    is_heavy = format.bits > 4 and format.has_header and format.has_offset
    return profile.quirks.unrolls_counted_loops and (
        profile.quirks.register_room == "ample" or is_heavy
    )


class GroupsBody(Body):
    """`work_group` is the work-items that stand side by side, and those that take turns along K."""

    files = ("lanes", "groups")
    lhs_across = False
    reads_images = reads_quantized = reads_rounded_rows = True
    free_knobs = ("split_k", "item_rows", "item_columns")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n_blocks": (1, 2, 4),
        "item_rows": (1, 16, 64, 256),
        "item_columns": (1, 256, 1024, 4096),
        "work_group": [(x, y) for x in (1, 4, 8, 16, 32, 64) for y in (1, 2, 4, 8, 16, 32)],
        "split_k": PLANNER_KNOBS["split_k"],
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if not problem.is_quantized or problem.patches or config.kernel != "reshaped_rhs":
            yield "body='groups' needs a plain a, quantized weights and kernel='reshaped_rhs'"
        across, turns = config.work_group
        yield from choice_faults("with body='groups', work_group's size", across * turns, LANES)
        sums = config.m0 * config.n0 * config.n_blocks
        yield from register_faults("m0 * n0 * n_blocks", sums)
        size = 4 * sums * across * turns * (turns > 1)
        yield from local_memory_faults(profile, "m0, n0, n_blocks and work_group", size)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        (height, width), (across, turns) = self.tile(config), config.work_group
        rows = round_up(config.item_rows or 1, height)
        columns = round_up(config.item_columns or 1, width)
        mode = Group.FIXED if _is_one_tile(profile, config) else Group.LANES
        return Geometry(rows, columns, 0, (across * turns, 1), mode)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        lhs, (across, turns), quirks = product.lhs, config.work_group, profile.quirks
        int8_rows, format = lhs.slot == PACKED_A, format_named(str(product.rhs.format))
        # A CPU broadcasts a float from memory, and widens other types a vector at a time.
        run = 4 if not profile.is_cpu else 1 if lhs.dtype == FLOAT32 else profile.vector_width
        is_tight = quirks.register_room == "tight" and quirks.folds_pointer_steps
        return (
            ("LANES", across * turns),
            ("ACROSS", across),
            ("ONE_TILE", _is_one_tile(profile, config)),
            ("SLICES", profile.is_cpu or product.batch * config.split_k > 1),
            ("FENCED", not int8_rows and _decodes_too_far_ahead(profile, format, config)),
            ("REREADS_WORDS", is_tight and not config.export_to_image),
            ("ALTERNATES", quirks.local_memory),
            ("ROW_RUN", run if lhs.column == 1 else 1),
            ("INT8_ROWS", int8_rows),
            ("RAGGED_K", not int8_rows and product.k % BLOCK > 0),
        )

    def tile(self, config: GemmConfig) -> tuple[int, int]:
        return config.m0, config.work_group[0] * config.n_blocks * config.n0

    def depth_step(self, config: GemmConfig) -> int:
        return BLOCK

    def chain(self, config: GemmConfig, depth: int) -> int:
        return ceil_div(depth, config.work_group[1]) + BLOCK

    def widths(
        self, product: Product, config: GemmConfig, lhs_across: bool, rhs_across: bool
    ) -> tuple[int, int]:
        return 4, 1
