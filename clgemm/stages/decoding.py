"""The build options of cl_kernels/shared/quantized.cl, the loader of quantized weights."""

from clgemm.device.profiles import DOTS, Profile
from clgemm.weights.formats import format_named


def decoding_options(profile: Profile, name: str) -> dict[str, int | str]:
    format, is_wide = format_named(name), profile.is_cpu or profile.family == "desktop"
    return {
        "CODE_BITS": format.bits,
        "HEADERS": format.headers,
        "CONVERT_BYTES": not is_wide,
        "DOT": DOTS[profile.dot],
        "LHS_SIGNED": 1,
        # x86 multiplies signed bytes by unsigned ones, and Arm needs the signs equal.
        "RHS_SIGNED": not is_wide,
    }
