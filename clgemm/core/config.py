"""Plain values that describe a product and how to run it. They accept anything; `faults` judges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from math import prod
from typing import Any, NamedTuple

from clgemm.core.activation import Activation
from clgemm.core.checks import Record, choice_faults, flag_faults, range_faults, record_faults
from clgemm.core.dtypes import BY_NAME
from clgemm.core.errors import ValidationError, refuse
from clgemm.layout import Blocked

VECTOR_WIDTHS = (2, 3, 4, 8, 16)
MAX_BLOCK_ROWS = 8  # Taller blocks risk spilling accumulators out of registers.
MAX_GROUP = 2**20  # Keeps the steps inside a packed row within 32 bits.
KERNELS = ("native", "reshaped_rhs", "reshaped")
TRANSPOSED = {"row": "column", "column": "row", "strided": "strided"}


def _packed_shape(
    batch: Sequence[int], extent: tuple[int, int], layout: Blocked
) -> tuple[int, ...]:
    return (*batch, layout.rows(extent), layout.stride)


def _sizes(shape: Any, count: int) -> tuple[int, ...]:
    """A shape of `count` dimensions or more, in Python's integers."""
    if not (isinstance(shape, Sequence) or getattr(shape, "ndim", 0) == 1) or len(shape) < count:
        raise ValidationError(f"shape={shape!r:.80} is not supported; give {count} sizes or more")
    for size in shape:
        refuse(range_faults("a size in shape", size, 0))
    return tuple(map(int, shape))


@dataclass(frozen=True)
class LhsInfo(Record):
    """How A is cut: blocks of m0 x k0, and v0 of them to a packed row."""

    m0: int
    k0: int
    v0: int = 1
    transpose: bool = False
    interleave: bool = False

    def faults(self, packed: bool = True) -> Iterator[str]:
        yield from range_faults("m0", self.m0, 2 if packed else 1, MAX_BLOCK_ROWS)
        yield from choice_faults("k0", self.k0, VECTOR_WIDTHS)
        yield from range_faults("v0", self.v0, 1, MAX_GROUP)
        yield from flag_faults(self, "transpose", "interleave")

    def layout(self, m: int, k: int) -> Blocked:
        """Maps (row, k) of A to its packed offset."""
        return Blocked.packed((m, k), self.m0, self.k0, self.v0, self.transpose, self.interleave)

    def packed_shape(
        self, shape: Sequence[int], reinterpret_input_as_3d: bool = False
    ) -> tuple[int, ...]:
        refuse(self.faults())
        matrix = 3 if reinterpret_input_as_3d else 2
        shape = _sizes(shape, matrix)
        extent = prod(shape[-matrix:-1]), shape[-1]
        return _packed_shape(shape[:-matrix], extent, self.layout(*extent))


@dataclass(frozen=True)
class RhsInfo(Record):
    """How B is cut: blocks of k0 x n0, and h0 of them to a packed row."""

    n0: int
    k0: int
    h0: int = 1
    transpose: bool = True
    interleave: bool = False
    export_to_image: bool = False

    def faults(self) -> Iterator[str]:
        yield from choice_faults("n0", self.n0, VECTOR_WIDTHS)
        yield from choice_faults("k0", self.k0, VECTOR_WIDTHS)
        yield from range_faults("h0", self.h0, 1, MAX_GROUP)
        yield from flag_faults(self, "transpose", "interleave", "export_to_image")
        name, side = ("k0", self.k0) if self.transpose else ("n0", self.n0)
        if self.export_to_image and side % 4:
            yield f"{name}={side} does not fill whole pixels; with export_to_image use 4, 8 or 16"

    def layout(self, n: int, k: int) -> Blocked:
        """Maps (column, k) of B to its packed offset: B is packed as its transpose."""
        return Blocked.packed(
            (n, k), self.n0, self.k0, self.h0, not self.transpose, self.interleave
        )

    def packed_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        refuse(self.faults())
        shape = _sizes(shape, 2)
        extent = shape[-1], shape[-2]
        return _packed_shape(shape[:-2], extent, self.layout(*extent))


@dataclass(frozen=True)
class GemmInfo(Record):
    """The sizes and options of one multiply kernel."""

    m: int
    n: int
    k: int
    depth_output_gemm3d: int = 0
    reinterpret_input_as_3d: bool = False
    broadcast_bias: bool = False
    mixed_precision: bool = True
    activation: Activation | str | None = None

    def faults(self) -> Iterator[str]:
        for name in ("m", "n", "k", "depth_output_gemm3d"):
            yield from range_faults(name, getattr(self, name), 0)
        yield from flag_faults(self, "reinterpret_input_as_3d", "broadcast_bias", "mixed_precision")
        if self.depth_output_gemm3d and self.m % self.depth_output_gemm3d:
            yield f"depth_output_gemm3d={self.depth_output_gemm3d} must divide m={self.m}"


class Problem(NamedTuple):
    """All that the choice of a config depends on.

    An order is "row" or "column" where that side is contiguous, else "strided".
    """

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "float32"
    b_dtype: str = "float32"  # or a quantized format
    a_order: str = "row"
    b_order: str = "row"
    out_order: str = "row"
    packed: RhsInfo | None = None  # the layout B already has
    half_math: bool = False
    patches: int = 0  # if A is gathered from an image, the length of its contiguous runs
    depthwise: int = (
        0  # the stride, if it is a depthwise filter of k taps on m pixels of n channels
    )

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, self.batch

    @property
    def is_integer(self) -> bool:
        """Whether both operands are 8-bit integers."""
        return self.dtype in ("int8", "uint8")

    @property
    def is_quantized(self) -> bool:
        """Whether B is in a format of blocks and scales."""
        return self.b_dtype not in BY_NAME

    def transposed(self) -> "Problem":
        """The same product written as (B^T A^T)^T."""
        orders = TRANSPOSED[self.b_order], TRANSPOSED[self.a_order], TRANSPOSED[self.out_order]
        sizes, types = (self.n, self.m, self.k, self.batch), (self.b_dtype, self.dtype)
        return Problem(*sizes, *types, *orders, half_math=self.half_math)


@dataclass(frozen=True)
class GemmConfig(Record):
    """Which kernels run a product, and their block sizes. docs/tuning.md explains each field."""

    kernel: str = "native"
    m0: int = 4
    n0: int = 4
    k0: int = 4
    v0: int = 1
    h0: int = 1
    lhs_transpose: bool = False
    lhs_interleave: bool = False
    rhs_transpose: bool = True
    rhs_interleave: bool = False
    export_to_image: bool = False
    body: str = "tile"
    n_blocks: int = 1
    work_group: tuple[int, int] = (8, 8)
    split_k: int = 1
    swap_operands: bool = False
    item_rows: int = 0
    item_columns: int = 0
    depth_block: int = 0
    stage_lhs: bool = False
    stage_rhs: bool = False

    @property
    def lhs_info(self) -> LhsInfo:
        return LhsInfo(self.m0, self.k0, self.v0, self.lhs_transpose, self.lhs_interleave)

    @property
    def rhs_info(self) -> RhsInfo:
        return RhsInfo(
            self.n0, self.k0, self.h0, self.rhs_transpose, self.rhs_interleave, self.export_to_image
        )

    def faults(self) -> Iterator[str]:
        """What is wrong whatever the problem and the device."""
        yield from choice_faults("kernel", self.kernel, KERNELS)
        if not isinstance(self.body, str):
            yield f"body={self.body!r} is not supported; use a name such as 'tile'"
        yield from self.lhs_info.faults(packed=self.kernel == "reshaped")
        yield from self.rhs_info.faults()
        yield from range_faults("n_blocks", self.n_blocks, 1, 16)
        yield from range_faults("split_k", self.split_k, 1, 1024)
        for name in ("item_rows", "item_columns", "depth_block"):
            yield from range_faults(name, getattr(self, name), 0, 2**16)
        yield from flag_faults(self, "swap_operands", "stage_lhs", "stage_rhs")
        if not isinstance(self.work_group, tuple) or len(self.work_group) != 2:
            yield f"work_group={self.work_group!r} is not supported; use a pair such as (8, 8)"
        for size in self.work_group:
            yield from range_faults("work_group", size, 1, 1024)
        if self.export_to_image and self.kernel == "native":
            yield "export_to_image=True needs a packed B; use kernel 'reshaped_rhs' or 'reshaped'"

    def name(self, problem: Problem) -> str:
        """One word for this config on this problem. Fields at their defaults are left out."""
        half_math = "_half_math" * problem.half_math
        words = [
            self.kernel,
            self.body,
            problem.dtype + half_math,
            "x".join(map(str, problem.sizes)),
        ]
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name[1:] == "0" or (value != field.default and not isinstance(value, str)):
                shown = "x".join(map(str, value)) if isinstance(value, tuple) else int(value)
                words.append(f"{field.name}={shown}")
        return "_".join(words)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "work_group": list(self.work_group)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "GemmConfig":
        """Read `to_dict`'s result, or what `clgemm explain --json` prints."""
        if isinstance(data, Mapping):
            data = data.get("config", data)
        if not isinstance(data, Mapping):
            raise ValidationError(f"config={data!r} is not supported; use a mapping of its fields")
        names = [field.name for field in fields(cls)]
        for name in data:
            refuse(choice_faults("config field", name, names))
        config = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in data.items()})  # type: ignore[arg-type]
        refuse(config.faults())
        return config


def checked_config(config: Any) -> GemmConfig | None:
    """A call's `config`. Plans are found by equality, and 4.0 equals 4, so each call checks it."""
    if config is not None:
        refuse(record_faults("config", config, GemmConfig))
    checked: GemmConfig | None = config
    return checked


def rhs_fields(info: RhsInfo) -> dict[str, Any]:
    """The fields of a GemmConfig that give B this layout."""
    return {
        "n0": info.n0,
        "k0": info.k0,
        "h0": info.h0,
        "rhs_transpose": info.transpose,
        "rhs_interleave": info.interleave,
        "export_to_image": info.export_to_image,
    }
