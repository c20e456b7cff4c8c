"""The mobile body: see cl_kernels/bodies/tile.cl."""

from collections.abc import Iterator

from clgemm.core.config import GemmConfig, Problem
from clgemm.core.dtypes import FLOAT32
from clgemm.device.profiles import Profile
from clgemm.runtime.images import pixel_size
from clgemm.stages.bodies.body import PACKING_KNOBS, PLANNER_KNOBS, Body, Options, register_faults
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry


def _unrolled(profile: Profile, product: Product, config: GemmConfig) -> int:
    """The blocks of K in one trip of the loop. Other types gain little, or spill."""
    depth = profile.quirks.trip_depth
    is_float32 = product.lhs.dtype == product.rhs.dtype == FLOAT32
    in_buffer = config.kernel != "native" and not config.export_to_image
    gains = is_float32 and in_buffer and config.m0 >= 4 and product.k >= 4 * depth
    return max(1, depth // config.k0) if gains else 1


class TileBody(Body):
    files = ("cursor", "image_cursor", "tile")
    reads_images = True
    free_knobs = ("split_k", "work_group")
    knobs = {  # noqa: RUF012
        "m0": range(1, 9),
        "n0": (2, 4, 8, 16),
        "k0": (2, 4, 8, 16),
        "n_blocks": (1, 2, 4),
        "export_to_image": (False, True),
        "work_group": [(x, y) for x in (1, 4, 8, 16, 32, 64) for y in (1, 2, 4, 8, 16)],
        **PACKING_KNOBS,
        **PLANNER_KNOBS,
    }

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        return register_faults("m0 * n0 * n_blocks", config.m0 * config.n0 * config.n_blocks)

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        return Geometry(*self.tile(config), 0, config.work_group)

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        # A CPU divides fast and builds slowly, so there one program serves both cases.
        slices = profile.is_cpu or product.outer * product.inner * config.split_k > 1
        rhs = product.rhs
        pixel = pixel_size(rhs.dtype, rhs.blocked) if config.export_to_image and rhs.blocked else 0
        return (
            ("WALKS", 1),
            ("SLICES", slices),
            ("PIXEL", pixel),
            ("UNROLLED", _unrolled(profile, product, config)),
        )
