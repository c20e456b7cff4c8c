"""The host's side of the decoder of quantized weights: cl_kernels/shared/{panels,quantized}.cl."""

from collections.abc import Iterator

import numpy as np

from clgemm.core.checks import ceil_div
from clgemm.core.config import RhsInfo
from clgemm.device.profiles import DOTS, Profile
from clgemm.runtime.images import WORDS, image_faults, image_stride
from clgemm.weights.formats import BLOCK, format_named, is_expanded
from clgemm.weights.panels import Panels

DECODING_FILES = ("panels", "quantized")


def decoding_options(profile: Profile, name: str) -> dict[str, int | str]:
    format, quirks = format_named(name), profile.quirks
    table = np.frombuffer(format.table, "<u4")
    # Arm's GPUs need both signs equal. The others multiply signed bytes by unsigned ones.
    signed = quirks.converts_bytes and not quirks.lacks_signed_dot
    options: dict[str, int | str] = {
        "PARTS": format.parts,
        "HAS_OFFSET": format.has_offset,
        "CONVERT_BYTES": quirks.converts_bytes,
        "DOT": DOTS[profile.dot],
        "LHS_SIGNED": 1,
        "RHS_SIGNED": signed,
    }
    if is_expanded(name):
        options |= {"STORED_BITS": 8, "CODE_BITS": 8, "HAS_HEADER": 0, "HAS_TABLE": 0}
        return options | {"ZERO_CODE": 0 if signed else format.zero_code, "SCALE_TYPE": "F32"}
    return options | {
        "STORED_BITS": format.bits,
        "CODE_BITS": format.code_bits,
        "ZERO_CODE": format.zero_code,
        "HAS_HEADER": format.has_header,
        "HAS_TABLE": bool(format.levels),
        **{f"TABLE_{i}": f"{word:#x}u" for i, word in enumerate(table)},
        "SCALE_TYPE": "BF16" if format.exponent_scale else "F16",
    }


def panel_words(name: str, k: int, width: int) -> int:
    format = format_named(name)
    if is_expanded(name):
        return ceil_div(k, BLOCK) * format.expanded_words * width
    return Panels(format, width, k, width).shape[1]


def panel_image_faults(
    profile: Profile, info: RhsInfo, name: str, n: int, k: int, batch: int
) -> Iterator[str]:
    """Why these weights cannot be an image with a panel in each row."""
    if info.n0 != 4 or info.h0 % 2:
        yield (
            f"n0={info.n0} and h0={info.h0} do not fill whole pixels with {name} weights; "
            "with export_to_image use n0=4 and an even h0"
        )
    width = info.n0 * info.h0
    stride = image_stride(panel_words(name, k, width), profile)
    yield from image_faults(WORDS, stride, ceil_div(n, width) * batch, profile)
