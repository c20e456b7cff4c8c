"""Many rows by quantized weights: B is expanded a strip at a time, and multiplied as it then is.

A strip is int8 where the rows are rounded and the device has a dot product. Otherwise it is
float32, which holds every weight exactly, or for tensor cores float16.
"""

from collections.abc import Iterator
from math import lcm, prod
from typing import NamedTuple

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, RhsInfo
from clgemm.core.dtypes import FLOAT16, FLOAT32, NAMES
from clgemm.core.views import Packing
from clgemm.device.profiles import Profile
from clgemm.plan.builder import Builder
from clgemm.runtime.images import WORDS, Export, image_stride, pixel_size
from clgemm.selection import choice, heuristics
from clgemm.selection.heuristics import quantized_gpu
from clgemm.stages.decoding import panel_words
from clgemm.stages.expand import expand_stage
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.weights.formats import EXPANDED, INT8_ROWS, format_named

STRIP = "the expanded weights"


class Expansion(NamedTuple):
    source: RhsInfo  # the layout of the quantized weights
    rhs: Access  # a strip, in scratch
    columns: int  # of every strip but the last
    config: GemmConfig  # of a strip's product

    def add_strips(self, builder: Builder, product: Product) -> Iterator[Product]:
        """Adds each strip's expansion, and gives the product that must follow it."""
        source, rhs, info = product.rhs, self.rhs, self.config.rhs_info
        outer, inner = product.matrices(source)
        width = info.n0 * info.h0
        panels = outer * inner * ceil_div(self.columns, width)
        builder.reserve(STRIP, panels * rhs.row, rhs.dtype)
        # Every matrix that an index could pick is expanded.
        target = rhs._replace(inner=rhs.indexed or rhs.inner)
        source = source._replace(inner=source.indexed or source.inner)
        for first in range(0, product.n, self.columns):
            strip = product.columns(first, min(self.columns, product.n - first))
            offset = source.offset + first // (self.source.n0 * self.source.h0) * source.row
            weights, k = source._replace(offset=offset), round_up(product.k, info.k0)
            work = Product(0, strip.n, k, outer, inner, ABSENT, weights, target)
            builder.add(expand_stage(builder.profile, work, self.source, width))
            if info.export_to_image:
                dtype, layout = WORDS if rhs.format else rhs.dtype, info.layout(strip.n, k)
                export = Export(STRIP, dtype, 0, rhs.row, panels, pixel_size(dtype, layout))
                builder.steps.append(export)
                rhs = rhs._replace(slot=export.image)
            yield strip._replace(rhs=rhs, half_math=False)


def _rounds_to_float16(profile: Profile, product: Product, packing: Packing) -> bool:
    """Only where the result is rounded as coarsely."""
    problem = product.problem()
    wanted = quantized_gpu.rounds_to_float16(profile, problem)
    return wanted and packing.fits_float16 and product.out.dtype == FLOAT16


def expansion_pays(profile: Profile, product: Product, packing: Packing) -> bool:
    """What the choice of a config cannot see."""
    if product.matrix_index.slot:
        return False
    wanted = quantized_gpu.rounds_to_float16(profile, product.problem())
    return not wanted or _rounds_to_float16(profile, product, packing)


def plan_expansion(
    profile: Profile, product: Product, packing: Packing, config: GemmConfig
) -> Expansion:
    problem, matrices = product.problem(), product.matrices(product.rhs)
    dtype = FLOAT16 if _rounds_to_float16(profile, product, packing) else FLOAT32
    format, column_bytes = None, round_up(problem.k, 32) * prod(matrices) * dtype.itemsize
    if quantized_gpu.expands_to_int8(profile, problem):
        format = format_named(problem.b_dtype).name + EXPANDED + INT8_ROWS
        column_bytes = 4 * panel_words(format, problem.k, 1) * prod(matrices)
    most = min(config.item_columns or problem.n, quantized_gpu.strip_bytes(profile) // column_bytes)
    columns = ceil_div(problem.n, ceil_div(problem.n, max(most, 1)))

    name = format or NAMES[dtype]
    rules = quantized_gpu if format else heuristics
    info = rules.packing(profile, round_up(columns, 256) * prod(matrices), problem.k, name)
    width = info.n0 * info.h0
    step = lcm(width, packing.info.n0 * packing.info.h0)
    # Tiles of up to 256 columns then end where a strip does.
    columns = round_up(columns, lcm(step, 256) if columns > 1024 else step)
    problem = problem._replace(n=min(columns, problem.n), b_dtype=name, b_order="row", packed=info)
    problem = problem._replace(half_math=False)
    if format:
        config = quantized_gpu.decoding_config(profile, problem)
    else:
        config = choice.choose(profile, problem).config

    layout = info.layout(columns, problem.k)
    row = panel_words(format, problem.k, width) if format else layout.stride
    row = image_stride(row, profile) if info.export_to_image else row
    size, (outer, inner) = columns // width * row, matrices
    rhs = Access(0, row, slot=STRIP, dtype=dtype, blocked=layout, format=format)
    if product.rhs.indexed:
        rhs = rhs._replace(indexed=size)
    else:
        rhs = rhs._replace(outer=(outer > 1) * inner * size, inner=(inner > 1) * size)
    return Expansion(packing.info, rhs, columns, config)
