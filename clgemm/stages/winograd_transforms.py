"""Winograd's kernels: see winograd.cl and winograd_sums.cl in cl_kernels/convolution/."""

from dataclasses import replace

from clgemm.core.checks import ceil_div, round_up
from clgemm.device.profiles import Profile
from clgemm.runtime.launch import Argument
from clgemm.runtime.sources import Options, Source
from clgemm.stages.epilogue import EPILOGUE_FILES, Epilogue, epilogue_arguments, reduce_width
from clgemm.stages.nhwc import AXES, Axis
from clgemm.stages.product import ABSENT, Product
from clgemm.stages.storage import STORAGE
from clgemm.stages.window import Geometry, Stage, Window
from clgemm.stages.winograd_filters import FAR, NEAR

_FILES = ("common", *EPILOGUE_FILES, "pixels", "winograd")
_POINTS: Options = {"NEAR": f"{NEAR}f", "FAR": f"{FAR}f"}
TILES_AT_ONCE = 4  # whose sums fill the 32 registers of winograd_sums.cl


def _stage(
    profile: Profile,
    product: Product,
    tile: int,
    tiles: range,
    arguments: tuple[Argument, ...],
    is_input: bool,
) -> Stage:
    n0 = reduce_width(profile) if profile.is_cpu else 2  # A GPU's registers hold no more.
    aligned = not profile.is_cpu and product.n % n0 == 0
    options: Options = Epilogue.of(profile, product, n0 if aligned else 1).options() | {
        "VALUE_T": "float",
        "SUM_T": "float",
        "N0": n0,
        "INPUT_TRANSFORM": is_input,
        "TILE": tile,
        **_POINTS,
        "LHS_TYPE": STORAGE[product.lhs.dtype],
        "RHS_ALIGNED": aligned,
    }
    if profile.is_cpu:
        share = ceil_div(len(tiles), profile.compute_units)
        geometry = Geometry(share, round_up(product.n, n0), 0, (1, 1))
    else:
        geometry = Geometry(1, 1 if is_input else n0, 0, (32, 2))
    slices = 1 if profile.is_cpu or is_input else tile // 2
    return Stage(
        Source.of("winograd_input" if is_input else "winograd_output", _FILES, options),
        product.pack(geometry.item_rows, geometry.item_columns),
        arguments,
        replace(Window.covering(product.n, 1, slices, geometry.item_columns, 1), rows=tiles),
        geometry,
        geometry.item_columns * (tile + 2) ** 3,
        scaled=not is_input,
    )


def input_stage(
    profile: Profile, product: Product, axes: tuple[Axis, Axis], tile: int, tiles: range
) -> Stage:
    """From the image `product.lhs` to the points `product.rhs`."""
    arguments = AXES.pack(y=axes[0], x=axes[1]), product.lhs.slot, product.rhs.slot
    return _stage(profile, product.without_epilogue(ABSENT), tile, tiles, arguments, True)


def output_stage(profile: Profile, product: Product, tile: int, tiles: range) -> Stage:
    """From the sums at the points, `product.rhs`, to the finished result."""
    arguments = product.rhs.slot, *epilogue_arguments(product)
    return _stage(profile, product._replace(lhs=ABSENT), tile, tiles, arguments, False)


def sums_stage(profile: Profile, product: Product) -> Stage:
    """The product at every point, by a filter that is not transformed yet."""
    n0 = reduce_width(profile)
    options: Options = {"VALUE_T": "float", "SUM_T": "float", "N0": n0, "M0": TILES_AT_ONCE}
    columns = round_up(ceil_div(product.n, profile.compute_units), n0)
    return Stage(
        Source.of("winograd_sums", ("common", "winograd_sums"), options | _POINTS),
        product.pack(1, columns),
        (product.lhs.slot, product.rhs.slot, product.out.slot),
        Window.covering(product.n, 1, 1, n0, 1),
        Geometry(1, columns, 0, (1, 1)),
        product.batch * product.m * product.k * n0,
    )
