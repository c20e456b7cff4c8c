"""The depthwise kernels: see depthwise.cl and depthwise3x3.cl in cl_kernels/convolution/."""

from math import prod

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import VECTOR_WIDTHS, GemmConfig
from clgemm.core.dtypes import BYTES, INT8, DType
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Options, Source
from clgemm.runtime.structs import Struct
from clgemm.stages.epilogue import EPILOGUE_FILES, Epilogue, multiply_arguments, reduce_width
from clgemm.stages.limits import longest_chain
from clgemm.stages.nhwc import AXES, Axis
from clgemm.stages.product import Product
from clgemm.stages.storage import STORAGE, alignment
from clgemm.stages.window import Geometry, Stage, Window

CACHED_BYTES = 2**24  # A larger result is out of a CPU's caches before the next layer reads it.

_FILES = ("common", "streaming", *EPILOGUE_FILES, "pixels")
_BANDS = Struct("depthwise3x3", "bands_t")
_CACHE_LINE = 64
_MAX_SHARED_TAPS = 7  # Wider filters would spill their weights out of registers.
_MAX_EXACT_TAPS = 256  # So many products of 8-bit values sum to less than 2**24.
_BAND_ROWS = 7  # A band's lines stay in the first cache until the next tile needs them.


def is_direct(profile: Profile, filter_shape: tuple[int, ...], groups: int, dtype: DType) -> bool:
    """Whether these kernels serve a filter: a depthwise one, or one of several groups a vector.

    A multiply would leave most of its lanes empty there.
    """
    inputs, outputs = filter_shape[2], filter_shape[3] // groups
    narrow = inputs == outputs and inputs in (2, 4, 8) and inputs <= reduce_width(profile)
    taps = prod(filter_shape[:3])  # These kernels cannot split a sum that is deep enough to drift.
    most = _MAX_EXACT_TAPS if dtype in BYTES else longest_chain(taps)
    return groups > 1 and (inputs == 1 or narrow) and taps <= most


def _options(profile: Profile, product: Product, m0: int, n0: int, aligned: bool) -> Options:
    options = Epilogue.of(profile, product, n0 if aligned else 1).options()
    options |= {"VALUE_T": "float", "SUM_T": "int" if product.is_integer else "float"}
    for side, access in ("LHS", product.lhs), ("RHS", product.rhs):
        options |= {f"{side}_TYPE": STORAGE[access.dtype], f"{side}_SIGNED": access.dtype == INT8}
    return options | {"M0": m0, "N0": n0}


def _is_common_3x3(product: Product, axes: tuple[Axis, Axis], m0: int) -> bool:
    down, across = axes
    square = (down.taps, down.dilation, down.stride) == (3, 1, across.stride)
    square &= (across.taps, across.dilation) == (3, 1) and across.stride <= 2
    overhang = across.reach(product.m) - across.before - across.size
    return square and max(across.before, overhang) <= 1 and product.m >= m0


def _banded_stage(
    profile: Profile, product: Product, axes: tuple[Axis, Axis], m0: int, n0: int
) -> Stage:
    height, cores, columns = product.inner, profile.compute_units, round_up(product.n, n0)
    # Cores share the rows, as in the multiply that wrote them, unless there are few.
    bands = round_up(ceil_div(height, _BAND_ROWS), cores)
    if height * product.outer < 4 * cores:
        # Each item takes whole vectors, so no other writes those that the last one slides over.
        bands, columns = 1, columns if product.n % n0 else round_up(ceil_div(columns, cores), n0)
    rows = ceil_div(height, bands)
    bands = ceil_div(height, rows)
    options = _options(profile, product, m0, n0, False) | {"STEP": axes[0].stride}
    return Stage(
        Source.of("depthwise3x3", (*_FILES, "depthwise3x3"), options),
        product.pack(product.m, columns),
        (
            AXES.pack(y=axes[0], x=axes[1]),
            _BANDS.pack(rows=rows, count=bands),
            *multiply_arguments(product),
        ),
        Window.covering(product.n, product.m, product.outer * bands, columns, product.m),
        Geometry(product.m, columns, 0, (1, 1)),
        rows * product.m * columns * product.k,
        scaled=True,
    )


def depthwise_stage(
    profile: Profile,
    product: Product,
    axes: tuple[Axis, Axis],
    inputs: int,
    multiplier: int,
    config: GemmConfig,
) -> Stage:
    """`product` is as depthwise.cl describes it.

    A group has `inputs` channels, and `multiplier` times as many outputs.
    """
    (down, across), width, n, lhs, rhs = axes, product.m, product.n, product.lhs, product.rhs
    widest = max(2, inputs, min(n, config.n0))  # A vector holds whole groups.
    n0 = max(size for size in VECTOR_WIDTHS if size <= widest and size % inputs == 0)
    contiguous = lhs.column == multiplier == 1 and n >= n0
    shares = contiguous and across.dilation == 1 and across.stride <= 2
    shares &= 1 < across.taps <= _MAX_SHARED_TAPS
    shared, step = (across.taps, across.stride) if shares else (1, 1)
    m0, out_size = config.m0, product.out.dtype.itemsize
    cached = product.batch * width * n * out_size <= CACHED_BYTES
    plain = contiguous and inputs == 1 and not product.addend.slot
    if profile.is_cpu and cached and plain and _is_common_3x3(product, axes, m0):
        return _banded_stage(profile, product, axes, m0, n0)

    aligned = not profile.is_cpu and n % n0 == 0
    options = _options(profile, product, m0, n0, aligned) | {
        "TAPS": shared,
        "STEP": step,
        "MULTIPLIER": multiplier,
        "GROUP": inputs,
        "CONTIGUOUS": contiguous,
        "STREAMING": profile.is_cpu and not cached and n0 * out_size == _CACHE_LINE and n % n0 == 0,
        "LHS_ALIGNED": aligned and alignment(lhs, n0) > 1,
        "RHS_ALIGNED": aligned and alignment(rhs, n0, rhs.row, rhs.column) > 1,
    }
    if profile.is_cpu:
        pixels = round_up(min(width, 2**14 // n + 1), m0)
        geometry = Geometry(pixels, round_up(n, n0), 0, (1, 1))
    else:
        geometry = Geometry(m0, n0, 0, config.work_group)
    return Stage(
        Source.of("depthwise", (*_FILES, "depthwise"), options),
        product.pack(geometry.item_rows, geometry.item_columns),
        (AXES.pack(y=down, x=across), *multiply_arguments(product)),
        Window.covering(n, width, product.batch, geometry.item_columns, m0),
        geometry,
        m0 * geometry.item_columns * product.k,
        scaled=True,
    )
