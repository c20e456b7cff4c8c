"""The one reshape kernel, for either side: see cl_kernels/packing/reshape.cl."""

from dataclasses import replace
from functools import lru_cache

from clgemm.core.checks import round_up
from clgemm.core.config import VECTOR_WIDTHS
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Source
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.storage import Format, format_of, is_across
from clgemm.stages.window import Geometry, Stage, Window

_BITS = {4: ("BITS32", "uint"), 2: ("BITS16", "ushort"), 1: ("BITS8", "uchar")}


@lru_cache(maxsize=256)
def _source(
    on_cpu: bool, value: str, block: int, k0: int, source: Format, target: Format
) -> Source:
    options: dict[str, int | str] = {"VALUE_T": value, "SUM_T": value, "M0": block, "K0": k0}
    options |= {
        "N0": block if block in VECTOR_WIDTHS else 4,
        "X_CONTIGUOUS": source.x_step,
        "ON_CPU": on_cpu,
    }
    options |= source.options("LHS") | target.options("RHS")
    return Source.of("reshape", ("common", "operand", "reshape"), options)


def reshape_stage(
    profile: Profile, source: Access, target: Access, extent: int, k: int, outer: int, inner: int
) -> Stage:
    """Packs `outer` x `inner` plain [extent, k] matrices into `target`'s layout."""
    layout = target.blocked
    assert layout
    block, k0 = layout.block, layout.k0
    window = Window.covering(k, round_up(extent, block * layout.group), outer * inner, k0, block)
    if profile.quirks.local_memory and not (layout.transpose or layout.interleave):
        # The same layout in blocks of one row, so that neighbouring work-items write neighbours.
        block, layout = 1, replace(layout, block=1, group=block * layout.group)
        target = target._replace(blocked=layout)
    storage, value = _BITS[source.dtype.itemsize]
    across = is_across(source, 1, extent)
    read, written = block if across else k0, block if layout.transpose else k0
    if profile.is_cpu:
        read = written = 1
        # Long runs along the source's memory, and enough of the other side to fill cache lines.
        rows, columns = (1024, 128) if across else (32, 4096)
        geometry = Geometry(round_up(rows, block), round_up(columns, k0), 0, (1, 1))
    elif profile.quirks.local_memory:
        geometry = Geometry(block, k0, 0, (32, 4) if across and block == 1 else (8, 16))
    else:
        geometry = Geometry(block, k0, 0, (16, 8))
    formats = format_of(source, storage, across, read), format_of(target, storage, False, written)
    product = Product(extent, 0, k, outer, inner, source, ABSENT, target)
    return Stage(
        _source(profile.is_cpu, value, block, k0, *formats),
        product.pack(geometry.item_rows, geometry.item_columns),
        (source.slot, target.slot),
        window,
        geometry._replace(rows_first=across),
        window.rows.step * k0,
    )
