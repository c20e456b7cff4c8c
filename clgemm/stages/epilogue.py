"""The build options of epilogue.cl, and the kernel that runs it on partial sums."""

from functools import lru_cache
from typing import NamedTuple

from clgemm.device.profiles import Profile
from clgemm.runtime.launch import NOTHING, SCALES
from clgemm.runtime.sources import Source
from clgemm.stages.product import Access, Product, Split, encode
from clgemm.stages.storage import STORAGE, alignment
from clgemm.stages.window import Geometry, Stage, Window


class Epilogue(NamedTuple):
    out_type: str
    out_planes: bool
    out_aligned: bool
    has_addend: bool
    addend_type: str
    addend_planes: bool
    has_bias: bool
    bias_type: str
    activation: str
    integer: bool
    requantize: bool
    on_cpu: bool

    @classmethod
    def of(cls, profile: Profile, product: Product, width: int) -> "Epilogue":
        """For a kernel that finishes vectors of `width` columns."""
        out, addend, bias = product[7:10]
        on_cpu = profile.is_cpu
        return cls(
            STORAGE[out.dtype],
            out.plane_rows > 0,
            not on_cpu and alignment(out, width) > 1,
            addend.slot != NOTHING,
            STORAGE[addend.dtype],
            addend.plane_rows > 0,
            bias.slot != NOTHING,
            STORAGE[bias.dtype],
            product.activation,
            product.is_integer,
            product.requantize,
            on_cpu,
        )

    def options(self) -> dict[str, int | str]:
        return {name.upper(): value for name, value in self._asdict().items()}


def multiply_slots(product: Product) -> tuple[int, ...]:
    """The buffers of MULTIPLY_ARGUMENTS."""
    lhs, rhs, out, addend, bias = product[5:10]
    return lhs.slot, rhs.slot, addend.slot, bias.slot, SCALES, out.slot


def reduce_width(profile: Profile) -> int:
    return profile.vector_width if profile.is_cpu else 4


@lru_cache(maxsize=256)
def _source(width: int, epilogue: Epilogue) -> Source:
    sums = "int" if epilogue.integer else "float"
    options = {"VALUE_T": sums, "SUM_T": sums, "N0": width, **epilogue.options()}
    return Source.of("reduce", ("common", "activation", "epilogue", "reduce"), options)


def reduce_stage(profile: Profile, product: Product, parts: Access, splits: int) -> Stage:
    """Adds `splits` partial sums, `parts.column` apart, and finishes. With none, the sum is 0."""
    width = reduce_width(profile)
    source = _source(width, Epilogue.of(profile, product, width))
    product = product._replace(k=splits, lhs=parts, rhs=Access())
    geometry = Geometry(1, width, 0, (8, 1) if profile.is_cpu else (32, 4))
    return Stage(
        source,
        encode(product, geometry[:3], Split(1, splits, 0)),
        multiply_slots(product),
        Window.covering(product.n, product.m, product.outer * product.inner, width, 1),
        geometry,
        width * splits,
        scaled=True,
    )
