"""The depthwise convolution kernel: see cl_kernels/convolution/depthwise.cl."""

from math import prod

from clgemm.core.checks import round_up
from clgemm.core.config import VECTOR_WIDTHS
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Source
from clgemm.runtime.structs import Struct
from clgemm.stages.epilogue import EPILOGUE_FILES, Epilogue, multiply_arguments, reduce_width
from clgemm.stages.limits import longest_chain
from clgemm.stages.nhwc import Axis, Tensor
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.storage import STORAGE, alignment
from clgemm.stages.window import Geometry, Stage, Window

_FILES = ("common", "streaming", *EPILOGUE_FILES, "depthwise")
_AXES = Struct("depthwise", "axes_t")
_LINE = 64
CACHED_BYTES = 2**24  # A larger result is out of a CPU's caches before the next layer reads it.
_MAX_SHARED_TAPS = 7  # Wider filters would spill their weights out of registers.


def is_direct(profile: Profile, filter_shape: tuple[int, ...], groups: int) -> bool:
    """Whether this kernel serves a filter: a depthwise one, or one with several groups to a vector.

    A multiply would leave most of its lanes empty there.
    """
    inputs, outputs = filter_shape[2], filter_shape[3] // groups
    narrow = inputs == outputs and inputs in (2, 4, 8) and inputs <= reduce_width(profile)
    taps = prod(filter_shape[:3])  # This kernel cannot split a sum that is deep enough to drift.
    return groups > 1 and (inputs == 1 or narrow) and taps <= longest_chain(taps)


def _by_rows(tensor: Tensor | None) -> Access:
    if tensor is None:
        return ABSENT
    image, row, pixel, channel = tensor.strides
    return Access(tensor.offset, pixel, channel, 0, 0, image, row, tensor.slot, tensor.dtype)


def _tile_pixels(profile: Profile, taps: int, step: int) -> int:
    """As many as keep their sums and one row of their inputs in registers."""
    if profile.is_cpu:  # Seven divides the widths of most networks' images.
        return 7 if profile.registers >= 32 else 4
    return 4 if 3 * step + taps <= 8 and profile.family != "videocore" else 2


def depthwise_stage(
    profile: Profile,
    axes: tuple[Axis, Axis],
    x: Tensor,
    w: Tensor,
    out: Tensor,
    residual: Tensor | None,
    bias: Access,
    activation: str,
) -> Stage:
    """`w` is HWIO with contiguous channels."""
    (images, height, width, n), (down, across) = out.shape, axes
    lhs = _by_rows(x)._replace(plane=x.strides[1], inner=0)
    filter_row, tap, member, _ = w.strides
    rhs = Access(w.offset, tap, member, 0, filter_row, 0, 0, w.slot, w.dtype)
    taps = down.taps * across.taps * w.shape[2]
    operands = lhs, rhs, _by_rows(out), _by_rows(residual), bias
    product = Product(width, n, taps, images, height, *operands, activation)

    n0 = max(size for size in VECTOR_WIDTHS if size <= max(2, min(n, reduce_width(profile))))
    multiplier = n // x.shape[3]
    contiguous = lhs.column == multiplier == 1 and n >= n0
    shares = contiguous and across.dilation == 1 and across.stride <= 2
    shares &= 1 < across.taps <= _MAX_SHARED_TAPS
    shared, step = (across.taps, across.stride) if shares else (1, 1)
    m0 = _tile_pixels(profile, shared, step)
    aligned = not profile.is_cpu and n % n0 == 0
    options: dict[str, int | str] = {
        **Epilogue.of(profile, product, n0 if aligned else 1).options(),
        **{"VALUE_T": "float", "SUM_T": "float", "M0": m0, "N0": n0},
        **{"TAPS": shared, "STEP": step},
        **{"MULTIPLIER": multiplier, "GROUP": w.shape[2], "CONTIGUOUS": contiguous},
    }
    whole_lines = profile.is_cpu and n0 * out.dtype.itemsize == _LINE and n % n0 == 0
    options["STREAMING"] = whole_lines and prod(out.shape) * out.dtype.itemsize > CACHED_BYTES
    for side, access, steps in ("LHS", lhs, ()), ("RHS", rhs, (tap, member)):
        options[f"{side}_TYPE"] = STORAGE[access.dtype]
        options[f"{side}_ALIGNED"] = aligned and alignment(access, n0, *steps) > 1

    if profile.is_cpu:
        pixels = round_up(min(width, 2**14 // n + 1), m0)
        geometry = Geometry(pixels, round_up(n, n0), 0, (1, 1))
    else:
        geometry = Geometry(m0, n0, 0, (16, 4))
    return Stage(
        Source.of("depthwise", _FILES, options),
        product.pack(geometry.item_rows, geometry.item_columns),
        (_AXES.pack(y=down, x=across), *multiply_arguments(product)),
        Window.covering(n, width, images * height, geometry.item_columns, m0),
        geometry,
        m0 * geometry.item_columns * taps,
        scaled=True,
    )
