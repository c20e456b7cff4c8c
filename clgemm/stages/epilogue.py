"""The options and arguments of epilogue.cl, and the kernel that runs it on partial sums."""

from functools import lru_cache
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Argument
from clgemm.runtime.sources import Options, Source
from clgemm.runtime.structs import Struct
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.storage import STORAGE, alignment
from clgemm.stages.window import Geometry, Stage, Window

EPILOGUE_FILES = ("activation", "results", "requantize", "epilogue")

_TERM_VIEWS = Struct("requantize", "term_views_t")
_TERM_KINDS = {
    dtypes.FLOAT32: "FLOATS",
    dtypes.INT32: "INTEGERS",
    dtypes.INT8: "SIGNED_BYTES",
    dtypes.UINT8: "UNSIGNED_BYTES",
}


def _term_kind(term: Access) -> str:
    if not term.slot:
        return "NO_TERM"
    kind = _TERM_KINDS[term.dtype]
    return f"({kind}+BY_COLUMN)" if term.column else kind if term.row else f"({kind}+ONE_VALUE)"


class Epilogue(NamedTuple):
    out_type: str
    out_planes: bool
    out_aligned: bool
    has_addend: bool
    addend_type: str
    addend_planes: bool
    has_bias: bool
    bias_type: str
    bias_by_row: bool
    has_gate: bool
    gate_type: str
    has_index: bool
    activation: str
    integer: bool
    on_cpu: bool
    unit_columns: bool
    terms: tuple[tuple[str, int | str], ...]  # the options of requantize.cl

    @classmethod
    def of(cls, profile: Profile, product: Product, width: int) -> "Epilogue":
        """For a kernel that finishes vectors of `width` columns."""
        out, addend, bias, gate = product.out, product.addend, product.bias, product.gate
        terms: Options = {"requantize": bool(product.terms)}
        vectors = [access for access in (out, addend, bias, gate) if access.slot]
        if product.terms:
            vectors += [term for term in product.terms.accesses.values() if term.column]
            terms |= {name: _term_kind(term) for name, term in product.terms.accesses.items()}
            terms["out_signed"] = out.dtype == dtypes.INT8
            terms["addend_signed"] = addend.dtype == dtypes.INT8
        return cls(
            out_type=STORAGE[out.dtype],
            out_planes=out.plane_rows > 0,
            out_aligned=not profile.is_cpu and alignment(out, width) > 1,
            has_addend=bool(addend.slot),
            addend_type=STORAGE[addend.dtype],
            addend_planes=addend.plane_rows > 0,
            has_bias=bool(bias.slot),
            bias_type=STORAGE[bias.dtype],
            bias_by_row=bias.row != 0,
            has_gate=bool(gate.slot),
            gate_type=STORAGE[gate.dtype],
            has_index=bool(product.matrix_index.slot),
            activation=product.activation,
            integer=product.is_integer,
            on_cpu=profile.is_cpu,
            unit_columns=all(access.column == 1 for access in vectors),
            terms=tuple(terms.items()),
        )

    def options(self) -> Options:
        fields = self._asdict()
        fields.update(fields.pop("terms"))
        return {name.upper(): value for name, value in fields.items()}


def epilogue_arguments(product: Product) -> tuple[Argument, ...]:
    """EPILOGUE_ARGUMENTS."""
    buffers = product.addend.slot, product.bias.slot, product.gate.slot, product.matrix_index.slot
    if not product.terms:
        return *buffers, product.out.slot
    views = _TERM_VIEWS.pack(**product.terms._asdict())
    terms = (term.slot for term in product.terms.accesses.values())
    return *buffers, product.out.slot, views, *terms


def multiply_arguments(product: Product) -> tuple[Argument, ...]:
    """MULTIPLY_ARGUMENTS, after the problem."""
    return product.lhs.slot, product.rhs.slot, *epilogue_arguments(product)


def reduce_width(profile: Profile) -> int:
    return profile.vector_width if profile.is_cpu else 4


@lru_cache(maxsize=256)
def _source(width: int, epilogue: Epilogue) -> Source:
    sums = "int" if epilogue.integer else "float"
    options = {"VALUE_T": sums, "SUM_T": sums, "N0": width, **epilogue.options()}
    return Source.of("reduce", ("common", *EPILOGUE_FILES, "reduce"), options)


def reduce_stage(
    profile: Profile, product: Product, width: int, parts: Access = ABSENT, splits: int = 0
) -> Stage:
    """Adds `splits` partial sums, `parts.column` apart, and finishes. With none, the sum is 0."""
    source = _source(width, Epilogue.of(profile, product, width))
    product = product._replace(k=splits, lhs=parts, rhs=ABSENT)
    return Stage(
        source,
        product.pack(1, width),
        multiply_arguments(product),
        Window.covering(product.n, product.m, product.batch, width, 1),
        Geometry(1, width, 0, (8, 1) if profile.is_cpu else (32, 4)),
        width * splits,
        scaled=True,
    )
