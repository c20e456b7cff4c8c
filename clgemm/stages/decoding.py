"""The build options of cl_kernels/shared/quantized.cl, the loader of quantized weights."""

import numpy as np

from clgemm.device.profiles import DOTS, Profile
from clgemm.weights.formats import format_named


def decoding_options(profile: Profile, name: str) -> dict[str, int | str]:
    format = format_named(name)
    table = np.frombuffer(format.table, "<u4")
    return {
        "STORED_BITS": format.bits,
        "CODE_BITS": format.code_bits,
        "ZERO_CODE": format.zero_code,
        "PARTS": format.parts,
        "HAS_OFFSET": format.has_offset,
        "HAS_HEADER": format.has_header,
        "HAS_TABLE": bool(format.levels),
        **{f"TABLE_{i}": f"{word:#x}u" for i, word in enumerate(table)},
        "SCALE_TYPE": "BF16" if format.exponent_scale else "F16",
        "HALVES_BY_BITS": not (profile.is_cpu or profile.dot == "ptx"),
        "CONVERT_BYTES": profile.quirks.converts_bytes,
        "DOT": DOTS[profile.dot],
        "LHS_SIGNED": 1,
        # Arm's GPUs need both signs equal. The others multiply signed bytes by unsigned ones.
        "RHS_SIGNED": profile.quirks.converts_bytes and not profile.quirks.lacks_signed_dot,
    }
