"""A 3x3 convolution as Winograd's transforms around a batched multiply, and where that wins."""

from typing import NamedTuple

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.dtypes import FLOAT32, DType
from clgemm.core.views import View
from clgemm.device.profiles import Profile
from clgemm.plan.builder import Builder
from clgemm.plan.patches import PADDED_X, Convolution, add_copy, matrices_access
from clgemm.plan.products import add_products
from clgemm.stages.epilogue import reduce_width
from clgemm.stages.product import Access, Product
from clgemm.stages.winograd_filters import TILES
from clgemm.stages.winograd_transforms import TILES_AT_ONCE, input_stage, output_stage, sums_stage

POINTS, SUMS = "x, transformed,", "the transformed result"
# Tiles go in strips of about this many bytes. A CPU's stay in its caches.
STRIP_BYTES, CPU_STRIP_BYTES = 2**25, 2**22
_CORE_TILES = 64  # from which each core can afford to read all the weights
_LEAST_TILES = 96  # in a strip, each of which reads all the weights again


class Method(NamedTuple):
    tile: int
    plain_filter: bool = False  # whether a CPU transforms the filter as it multiplies


METHODS = (*map(Method, TILES), Method(4, plain_filter=True))


def winning_method(
    profile: Profile, outputs: tuple[int, ...], channels: int, dtype: DType
) -> Method | None:
    """The one that is clearly faster than multiplying patches, if any.

    `outputs` is the shape of the result, and `dtype` is the filter's. Costs count multiply-adds.
    """
    images, height, width, n = outputs
    # A GPU multiplies 16-bit floats faster than the float32 that the transforms need.
    if min(channels, n) < reduce_width(profile) or not (profile.is_cpu or dtype == FLOAT32):
        return None
    # What fetching a weight costs, and writing a transformed value and reading it back. The CPU's
    # were measured; the GPU's follow from a Mali-G610's arithmetic rate and bandwidth.
    fetch, transform = (24, 12) if profile.is_cpu else (32, 48)
    costs: dict[Method | None, float] = {}
    costs[None] = 0.85 * 9 * channels * n * max(images * height * width, fetch)
    for tile in TILES:
        tiles, points = images * ceil_div(height, tile) * ceil_div(width, tile), (tile + 2) ** 2
        transforms = points * tiles * (channels + n) * transform + 2**19 * profile.compute_units
        if 4 * points * channels * round_up(n, 128) <= profile.max_allocation:
            costs[Method(tile)] = points * channels * n * max(tiles, fetch) + transforms
        if tile == 4 and profile.is_cpu and profile.registers >= 32:
            # It loads more for each multiply-add, and runs at half the rate.
            work = max(2 * points * round_up(tiles, TILES_AT_ONCE), 9 * fetch)
            costs[Method(tile, plain_filter=True)] = channels * n * work + transforms
    return min(costs, key=costs.__getitem__)


def _by_cores(profile: Profile, product: Product) -> Product:
    """The transforms give each core a run of tiles. The multiply then does the same."""
    m, rest = divmod(product.m, profile.compute_units)
    if rest or m < _CORE_TILES or not profile.is_cpu:
        return product
    lhs, out = (access._replace(outer=m * access.row) for access in (product.lhs, product.out))
    return product._replace(m=m, outer=profile.compute_units, lhs=lhs, out=out)


def add_winograd(builder: Builder, conv: Convolution, weights: View, method: Method) -> None:
    """`weights` is a packed matrix for each point, or the plain filter that `method` asks for."""
    profile, tile, k = builder.profile, method.tile, conv.x.shape[3]
    (images, height, width, n), points = conv.out.shape, (tile + 2) ** 2
    if conv.x.strides[3] != 1:
        conv = conv._replace(x=add_copy(builder, conv.x, PADDED_X))
    count = images * ceil_div(height, tile) * ceil_div(width, tile)
    # A tile's points lie together, so each transform reads and writes in one place.
    vector = reduce_width(profile)
    widths = {POINTS: round_up(k, vector), SUMS: round_up(n, vector)}
    if method.plain_filter:  # An odd count of vectors spreads the points over a cache's sets.
        widths = {slot: size | vector for slot, size in widths.items()}
    tile_bytes = points * sum(widths.values()) * FLOAT32.itemsize
    fit = max(_LEAST_TILES, (CPU_STRIP_BYTES if profile.is_cpu else STRIP_BYTES) // tile_bytes)
    strip = ceil_div(count, ceil_div(count, min(fit, max(1, profile.max_allocation // tile_bytes))))
    for slot, size in widths.items():
        builder.reserve(slot, strip * points * size, FLOAT32)
    lhs, sums = (
        Access(0, points * size, 1, inner=size, slot=slot) for slot, size in widths.items()
    )
    for first in range(0, count, strip):
        tiles = range(first, min(first + strip, count))
        to_points, from_sums = (
            conv.by_pixels(access._replace(offset=-first * access.row)) for access in (lhs, sums)
        )
        builder.add(input_stage(profile, to_points._replace(n=k), conv.axes, tile, tiles))
        product = Product(len(tiles), n, k, 1, points, lhs, matrices_access(weights), sums)
        if method.plain_filter:
            builder.add(sums_stage(profile, product))
        else:
            add_products(builder, [_by_cores(profile, product)], weights.packing)
        builder.add(output_stage(profile, from_sums, tile, tiles))
