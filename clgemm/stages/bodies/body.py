"""What the host must know about a multiply body."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.stages.product import Product
from clgemm.stages.window import Geometry

Options = tuple[tuple[str, int | str], ...]
Knobs = Mapping[str, Sequence[object]]

# The fields that choose and lay out packed operands.
PACKING_KNOBS: Knobs = {
    "kernel": ("native", "reshaped_rhs", "reshaped"),
    "v0": (1, 2, 4, 8),
    "h0": (1, 2, 4, 8, 16),
    "lhs_transpose": (False, True),
    "lhs_interleave": (False, True),
    "rhs_transpose": (False, True),
    "rhs_interleave": (False, True),
}
PLANNER_KNOBS: Knobs = {"split_k": (1, 2, 4, 8, 16, 32, 64), "swap_operands": (False, True)}


class Body(ABC):
    """For 8-bit operands, `options` and `geometry` see K and k0 counted in words of four."""

    files: ClassVar[tuple[str, ...]]  # of cl_kernels/, after those that all bodies share
    knobs: ClassVar[Knobs]  # the config fields it reads, and the values worth trying
    free_knobs: ClassVar[tuple[str, ...]] = ("split_k",)  # those that need no new build
    # Whether a plain operand that is contiguous along x is read in vectors along x.
    lhs_across: ClassVar[bool] = True
    rhs_across: ClassVar[bool] = True
    reads_images: ClassVar[bool] = False
    reads_padding: ClassVar[bool] = False  # whether patches may reach past the image, into zeros
    reads_quantized: ClassVar[bool] = False
    # Whether, by weights with int8 rows, it reads the A that round_rows.cl writes.
    reads_rounded_rows: ClassVar[bool] = False

    @abstractmethod
    def faults(self, profile: Profile, problem: Problem, config: GemmConfig) -> Iterator[str]:
        """Why this body cannot run. `problem` is already transposed if the config swaps."""

    @abstractmethod
    def geometry(
        self, profile: Profile, product: Product, config: GemmConfig, depth: int
    ) -> Geometry:
        """`depth` is the part of K that one split covers."""

    def options(self, profile: Profile, product: Product, config: GemmConfig) -> Options:
        """Build options of its own. They override the shared ones."""
        return ()

    def tile(self, config: GemmConfig) -> tuple[int, int]:
        """The rows and columns at which a window may be cut."""
        return config.m0, config.n_blocks * config.n0

    def depth_step(self, config: GemmConfig) -> int:
        """The depths at which K may be split."""
        return config.k0

    def chain(self, config: GemmConfig, depth: int) -> int:
        """The most additions that round on the way from one term to a sum of `depth` terms."""
        return depth

    def widths(
        self, product: Product, config: GemmConfig, lhs_across: bool, rhs_across: bool
    ) -> tuple[int, int]:
        """How many elements of A and of B it reads at once."""
        return config.m0 if lhs_across else config.k0, config.n0 if rhs_across else config.k0


def register_faults(fields: str, sums: int, limit: int = 512) -> Iterator[str]:
    """Larger tiles only spill, and unrolling them takes the compiler minutes."""
    if sums > limit:
        yield f"{fields} is {sums} sums for one work-item; use at most {limit}"


def local_memory_faults(profile: Profile, fields: str, size: int) -> Iterator[str]:
    if size > profile.local_bytes:
        yield f"{fields} need {size} bytes of local memory; the device has {profile.local_bytes}"
