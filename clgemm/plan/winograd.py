"""A 3x3 convolution as Winograd's transforms around a batched multiply, and where that wins."""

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
from clgemm.stages.winograd_transforms import input_stage, output_stage

POINTS, SUMS = "x, transformed,", "the transformed result"
# Tiles go in strips of about this many bytes. A CPU's stay in its caches.
STRIP_BYTES, CPU_STRIP_BYTES = 2**25, 2**22
_LEAST_TILES = 96  # in a strip, each of which reads all the weights again


def winning_tile(profile: Profile, outputs: tuple[int, ...], channels: int, dtype: DType) -> int:
    """The tile that is clearly faster than multiplying patches, or else 0.

    `outputs` is the shape of the result, and `dtype` is the filter's. Costs count multiply-adds.
    """
    images, height, width, n = outputs
    # A GPU multiplies 16-bit floats faster than the float32 that the transforms need.
    if min(channels, n) < reduce_width(profile) or not (profile.is_cpu or dtype == FLOAT32):
        return 0
    # What fetching a weight costs, and writing a transformed value and reading it back. The CPU's
    # were measured; the GPU's follow from a Mali-G610's arithmetic rate and bandwidth.
    fetch, transform = (16, 12) if profile.is_cpu else (32, 48)
    costs = {0: 0.85 * 9 * channels * n * max(images * height * width, fetch)}
    for tile in TILES:
        tiles, points = images * ceil_div(height, tile) * ceil_div(width, tile), (tile + 2) ** 2
        if 4 * points * channels * round_up(n, 128) <= profile.max_allocation:
            work = channels * n * max(tiles, fetch) + tiles * (channels + n) * transform
            costs[tile] = points * work + 2**19 * profile.compute_units  # Two more launches.
    return min(costs, key=costs.__getitem__)


def add_winograd(builder: Builder, conv: Convolution, weights: View, tile: int) -> None:
    """`weights` is a packed matrix for each point."""
    profile, (points, k, n), (images, height, width, _) = (
        builder.profile,
        weights.shape,
        conv.out.shape,
    )
    if conv.x.strides[3] != 1:
        conv = conv._replace(x=add_copy(builder, conv.x, PADDED_X))
    count = images * ceil_div(height, tile) * ceil_div(width, tile)
    # A tile's points lie together, so each transform reads and writes in one place.
    widths = {POINTS: round_up(k, reduce_width(profile)), SUMS: round_up(n, reduce_width(profile))}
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
        add_products(builder, [product], weights.packing)
        builder.add(output_stage(profile, from_sums, tile, tiles))
