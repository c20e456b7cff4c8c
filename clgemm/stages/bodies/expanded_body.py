"""Quantized weights, expanded in strips for another body: see clgemm/plan/expansion.py."""

from collections.abc import Iterator

from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.stages.bodies.body import Body
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry


class ExpandedBody(Body):
    """`item_columns` is the most columns in a strip, or 0 for as many as the scratch may hold.

    The strips' product has a config of its own.
    """

    files = ()
    reads_images = reads_quantized = True
    free_knobs = ("item_columns",)
    knobs = {"item_columns": (256, 1024, 4096, 16384)}  # noqa: RUF012

    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        if not problem.is_quantized or problem.patches or config.kernel != "reshaped_rhs":
            yield "body='expanded' needs a plain a, quantized weights and kernel='reshaped_rhs'"

    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        raise AssertionError("the planner gives each strip to a body that has a kernel")
