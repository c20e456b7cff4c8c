"""A product's sizes and storage, as users name them and as tuning entries are filed."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from clgemm.core import dtypes
from clgemm.core.checks import MAX_INDEX, choice_faults, flag_faults, is_integer, range_faults
from clgemm.core.config import Problem, RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.weights import formats

SIZES = ("m", "n", "k", "batch")
STORAGE = (
    "dtype",
    "b_dtype",
    "packed",
    "a_order",
    "b_order",
    "out_order",
    "half_math",
    "patches",
    "depthwise",
)
ORDERS = ("row", "column", "strided")
TYPES = tuple(dtypes.NAMES[dtype] for dtype in dtypes.OPERANDS)
FORMATS = tuple(name + rows for rows in ("", formats.INT8_ROWS) for name in formats.FORMATS)


class LimitError(ValidationError):
    """A shape that is well formed, but whose sizes clgemm cannot take."""


@dataclass(frozen=True)
class Shape:
    """`batch` products of [m, k] by [k, n], and how their operands are stored."""

    m: int
    n: int
    k: int
    batch: int = 1
    name: str = field(default="", compare=False)
    dtype: str = "float32"
    b_dtype: str = ""  # a type or a quantized format; empty for A's type
    packed: bool = False
    a_order: str = "row"
    b_order: str = "row"  # "column" is the transposed view of an [n, k] array
    out_order: str = "row"
    half_math: bool = False
    patches: int = 0  # for a convolution, how many of a patch's k values lie side by side
    depthwise: int = (
        0  # the stride, if it is a depthwise filter of k taps on m pixels of n channels
    )
    count: int = field(default=1, compare=False)  # how often it ran

    @classmethod
    def of(cls, problem: Problem, name: str = "", count: int = 1) -> "Shape":
        stored = {key: getattr(problem, key) for key in SIZES + STORAGE}
        stored["packed"] = problem.packed is not None
        return cls(name=name, count=count, **stored).checked()

    def problem(self, layout: RhsInfo | None = None) -> Problem:
        """The reverse of `of`. `layout` is B's, if it is packed."""
        stored = {key: getattr(self, key) for key in SIZES + STORAGE}
        return Problem(**stored)._replace(b_dtype=self.b_dtype or self.dtype, packed=layout)

    def __str__(self) -> str:
        return "x".join(map(str, self.sizes if self.batch > 1 else self.sizes[:3]))

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, self.batch

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    def group(self) -> str:
        """The class that a shape's speed is averaged in."""
        return "up to 16 rows" if self.m <= 16 else "batched" if self.batch > 1 else "the rest"

    @property
    def format(self) -> str | None:
        return self.b_dtype if self.b_dtype in FORMATS else None

    @property
    def weights(self) -> str:
        """B's type or format as `pack` knows it. Rounding A's rows changes nothing in B."""
        return formats.format_named(self.format).name if self.format else self.b_dtype or self.dtype

    @property
    def storage(self) -> str:
        """The types and whatever else differs from plain row-major operands, in words."""
        orders = {"A": self.a_order, "B": self.b_order, "out": self.out_order}
        flags = {
            "packed": self.packed,
            "half math": self.half_math,
            "convolution": self.patches,
            f"depthwise at stride {self.depthwise}": self.depthwise,
        }
        words = [f"{self.dtype} by {self.b_dtype}" if self.b_dtype else self.dtype]
        words += [f"{order} {name}" for name, order in orders.items() if order != "row"]
        return ", ".join(words + [word for word, holds in flags.items() if holds])

    def _faults(self) -> Iterator[str]:
        for name in SIZES:
            if not is_integer(size := getattr(self, name)) or size < 1:
                yield from range_faults(name, size, 1)
        yield from choice_faults("dtype", self.dtype, TYPES)
        if self.b_dtype != "":
            yield from choice_faults("b_dtype", self.b_dtype, TYPES + FORMATS)
        for name in ("a_order", "b_order", "out_order"):
            yield from choice_faults(name, getattr(self, name), ORDERS)
        yield from flag_faults(self, "packed", "half_math")
        yield from range_faults("count", self.count, 0, 2**62)
        yield from range_faults("patches", self.patches, 0, self.k)
        if self.patches and (self.k % self.patches or self.format):
            yield (
                f"patches={self.patches} is not supported; use 0, or for a convolution whose "
                f"weights are of a plain type, a divisor of k={self.k}"
            )
        yield from range_faults("depthwise", self.depthwise, 0, 2**20)
        if self.depthwise and (self.patches or self.format):
            yield f"depthwise={self.depthwise} needs patches=0 and weights of a plain type"
        a = dtypes.BY_NAME[self.dtype]
        if self.format:
            dtypes.require(f"with {self.format} weights, a", a, dtypes.FLOATS)
        else:
            dtypes.result_type(a, dtypes.BY_NAME[self.weights])

    def _limit_faults(self) -> Iterator[str]:
        for name in SIZES:
            yield from range_faults(name, getattr(self, name), 1)
        m, n, k, batch = map(int, self.sizes)
        if (elements := batch * max(m * k, k * n, m * n)) > MAX_INDEX:
            yield f"{self} has an operand of {elements} elements; the limit is {MAX_INDEX}"
        if self.format and self.weights not in formats.QUANTIZERS:
            depth = formats.format_named(self.format).depth
            if k % depth:
                yield f"{self} cannot be {self.weights}; use a k in steps of {depth}"
        if (a := dtypes.BY_NAME[self.dtype]) in dtypes.BYTES:
            limit = dtypes.max_integer_depth(a, dtypes.BY_NAME[self.weights])
            if k > limit:
                yield f"K={k} could overflow the int32 sums of {self}; use at most {limit}"

    def checked(self) -> "Shape":
        """This shape in the one form that equal shapes share, or a ValidationError."""
        refuse(self._faults())
        for fault in self._limit_faults():
            raise LimitError(fault)
        m, n, k, batch = map(int, self.sizes)
        packed = bool(self.packed or self.format)
        shape = self
        if self.depthwise:  # Its kernel reads a packed filter as it does a plain one.
            shape, packed = (
                replace(self, a_order="row", b_order="row", out_order="row", half_math=False),
                False,
            )
        return replace(
            shape,
            m=m,
            n=n,
            k=k,
            batch=batch,
            b_dtype="" if self.b_dtype == self.dtype else self.b_dtype,
            packed=packed,
            b_order="row" if packed else shape.b_order,
            half_math=bool(shape.half_math) and self.dtype == "float16",
        )
