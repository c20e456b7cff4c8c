"""The kernel that rounds the rows of A to int8: see cl_kernels/packing/round_rows.cl."""

from functools import cache

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.dtypes import FLOAT32
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import PACKED_A
from clgemm.runtime.sources import Source
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.storage import STORAGE
from clgemm.stages.window import Geometry, Stage, Window
from clgemm.weights.formats import BLOCK, format_named

_BLOCK_WORDS = 12


@cache
def _source(storage: str, m0: int, parts: int, has_offset: bool) -> Source:
    options: dict[str, int | str] = {"VALUE_T": "float", "SUM_T": "float", "N0": 4, "M0": m0}
    options |= {"LHS_TYPE": storage, "PARTS": parts, "HAS_OFFSET": has_offset}
    return Source.of("round_rows", ("common", "rounding", "round_rows"), options)


def round_rows_stage(profile: Profile, product: Product, m0: int) -> tuple[Stage, Access, int]:
    """The stage, the A that it writes for tiles of `m0` rows, and that A's size in words."""
    m, k, source = product.m, product.k, product.lhs
    format = format_named(str(product.rhs.format))
    outer, inner = product.matrices(source)
    rows, row = round_up(m, m0), ceil_div(k, BLOCK) * _BLOCK_WORDS
    levels = (outer > 1) * inner * rows * row, (inner > 1) * rows * row
    target = Access(0, row, 1, 0, 0, *levels, PACKED_A, FLOAT32)
    geometry = Geometry(1, 2**14, 0, (1, 1)) if profile.is_cpu else Geometry(1, BLOCK, 0, (32, 2))
    stage = Stage(
        _source(STORAGE[source.dtype], m0, format.parts, format.has_offset),
        Product(m, 0, k, outer, inner, source, ABSENT, target).pack(1, geometry.item_columns),
        (source.slot, target.slot),
        Window.covering(k, rows, outer * inner, BLOCK, 1),
        geometry,
        BLOCK,
    )
    return stage, target, outer * inner * rows * row
