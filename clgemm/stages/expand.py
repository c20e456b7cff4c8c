"""The kernel that expands quantized weights: see cl_kernels/packing/expand.cl."""

from functools import lru_cache

from clgemm.core.checks import round_up
from clgemm.core.config import RhsInfo
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Source
from clgemm.stages.decoding import DECODING_FILES, decoding_options
from clgemm.stages.product import Product
from clgemm.stages.storage import STORAGE
from clgemm.stages.window import Geometry, Stage, Window
from clgemm.weights.formats import BLOCK, format_named

_FILES = ("common", "product", "cpu_dots", *DECODING_FILES, "expand")


@lru_cache(maxsize=256)
def _source(profile: Profile, format: str, info: RhsInfo, target: str, width: int) -> Source:
    options: dict[str, int | str] = {"VALUE_T": "float", "SUM_T": "float", "QUANTIZED": 1}
    options |= {"N0": info.n0, "RHS_GROUP": info.h0, "RHS_IMAGE": info.export_to_image}
    options |= {"TARGET_TYPE": target, "TARGET_PANEL": width, "ON_CPU": profile.is_cpu}
    return Source.of("expand", _FILES, options | decoding_options(profile, format))


def expand_stage(profile: Profile, strip: Product, info: RhsInfo, width: int) -> Stage:
    """Expands `strip.rhs`, which `info` lays out, to panels of `width` columns in `strip.out`."""
    source, target = strip.rhs, strip.out
    storage = "BITS32" if target.format else STORAGE[target.dtype]
    return Stage(
        _source(profile, format_named(str(source.format)).name, info, storage, width),
        strip.pack(BLOCK, info.n0),
        (source.slot, target.slot),
        Window.covering(round_up(strip.n, width), strip.k, strip.batch, info.n0, BLOCK),
        Geometry(BLOCK, info.n0, 0, (1, 1) if profile.is_cpu else (16, 8)),
        BLOCK * info.n0,
    )
