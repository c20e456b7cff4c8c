"""From products to their launches: a config, reshapes, the multiply, a reduction."""

from dataclasses import replace
from math import prod

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.dtypes import FLOAT32, INT32
from clgemm.core.errors import refuse
from clgemm.core.views import Packing, dense
from clgemm.device.profiles import Profile
from clgemm.layout import Blocked
from clgemm.plan.builder import Builder
from clgemm.plan.expansion import Expansion, expansion_pays, plan_expansion
from clgemm.runtime.images import Export, image_stride, pixel_size
from clgemm.runtime.launch import PACKED_A
from clgemm.runtime.plans import Plan
from clgemm.selection import choice
from clgemm.selection.heuristics.quantized_gpu import decoding_config
from clgemm.stages.bodies import BODIES
from clgemm.stages.epilogue import reduce_stage, reduce_width
from clgemm.stages.limits import config_faults, longest_chain
from clgemm.stages.multiply import multiply_stage, needs_packing
from clgemm.stages.packing import reshape_stage
from clgemm.stages.product import Access, Product, Split
from clgemm.stages.round_rows import round_rows_stage
from clgemm.stages.storage import holds_words
from clgemm.stages.window import Window
from clgemm.weights.formats import rounds_rows

PACKED_B, PARTS = "the packed right operand", "the buffer of partial sums"
PARTS_BYTES = 2**26  # More partial sums than this are made in strips of rows.


def shard_slot(slot: str, shard: int) -> str:
    """The buffer that holds one shard of a packed matrix's columns."""
    return f"{slot}.{shard}" if shard else slot


def _pack(
    builder: Builder, product: Product, slot: str, layout: Blocked, image: bool = False
) -> Access:
    source, extent = (product.lhs, product.m) if slot == PACKED_A else (product.rhs, product.n)
    outer, inner = product.matrices(source)
    stride = image_stride(layout.stride, builder.profile) if image else layout.stride
    rows = layout.rows((extent, product.k))
    size, indexed = rows * stride, source.indexed
    target = Access(0, stride, slot=slot, dtype=source.dtype, blocked=layout)
    target = target._replace(outer=(outer > 1) * inner * size, inner=(inner > 1) * size)
    builder.reserve(slot, outer * inner * size, source.dtype)
    if indexed:
        source = source._replace(inner=indexed, indexed=0)
    builder.add(reshape_stage(builder.profile, source, target, extent, product.k, outer, inner))
    if indexed:
        target = target._replace(inner=0, indexed=size)
    if not image:
        return target
    export = Export(
        slot, source.dtype, 0, stride, outer * inner * rows, pixel_size(source.dtype, layout)
    )
    builder.steps.append(export)
    return target._replace(slot=export.image)


def _add_reshapes(builder: Builder, product: Product, config: GemmConfig) -> Product:
    """The product of the operands as the body reads them."""
    m, n, k, lhs, rhs = product.m, product.n, product.k, product.lhs, product.rhs
    splits_words = product.is_integer and not holds_words(lhs, k)
    if not lhs.blocked and (config.kernel == "reshaped" or splits_words):
        lhs = _pack(builder, product, PACKED_A, config.lhs_info.layout(m, k))
    if not rhs.blocked and (config.kernel != "native" or needs_packing(product, config)):
        rhs = _pack(
            builder, product, PACKED_B, config.rhs_info.layout(n, k), config.export_to_image
        )
    if rounds_rows(rhs.format) and BODIES[config.body].reads_rounded_rows and lhs.slot != PACKED_A:
        stage, lhs, words = round_rows_stage(builder.profile, product, config.m0)
        builder.reserve(PACKED_A, words, lhs.dtype)
        builder.add(stage)
    return product._replace(lhs=lhs, rhs=rhs)


def _split_depth(profile: Profile, product: Product, config: GemmConfig) -> int:
    """The config's share of K, or less where the sums would drift or the driver would give up."""
    k, body = product.k, BODIES[config.body]
    splits = max(config.split_k, ceil_div(k, profile.max_depth or k))
    while not product.is_integer and body.chain(config, ceil_div(k, splits)) > longest_chain(k):
        splits += 1 + splits // 8
    return k if splits == 1 else round_up(ceil_div(k, splits), body.depth_step(config))


def whole_window(product: Product, config: GemmConfig) -> Window:
    height, width = BODIES[config.body].tile(config)
    return Window.covering(product.n, product.m, product.batch, width, height)


def add_multiply(
    builder: Builder, product: Product, config: GemmConfig, window: Window | None = None
) -> None:
    """One product under one config, on all of its output or on a window."""
    profile = builder.profile
    product = product.transposed() if config.swap_operands else product
    product = _add_reshapes(builder, product, config)
    depth = _split_depth(profile, product, config)
    if depth >= product.k:
        builder.add(multiply_stage(profile, product, config), window)
        return
    # The reduction's vectors must end where a window does.
    width = config.n0 if window else reduce_width(profile)
    window = window or whole_window(product, config)
    splits, row = ceil_div(product.k, depth), round_up(product.n, width)
    config = replace(config, split_k=splits)
    dtype = INT32 if product.is_integer else FLOAT32
    sums = splits * product.batch * min(product.m, len(window.rows) * window.rows.step) * row
    strips = ceil_div(sums * dtype.itemsize, min(PARTS_BYTES, profile.max_allocation // 2))
    for strip in window.cut("rows", min(strips, len(window.rows))):
        top, bottom = strip.rows.start, min(strip.rows[-1] + strip.rows.step, product.m)
        matrix = (bottom - top) * row
        size = product.batch * matrix
        parts = Access(-top * row, row, 1, 0, 0, product.inner * matrix, matrix, PARTS, dtype)
        builder.reserve(PARTS, splits * size, dtype)
        partial, split = product.without_epilogue(parts), Split(splits, depth, size)
        slices = range(strip.batch.start * splits, strip.batch.stop * splits)
        builder.add(multiply_stage(profile, partial, config, split), replace(strip, batch=slices))
        columns = range(strip.columns.start, strip.columns[-1] + strip.columns.step, width)
        builder.add(
            reduce_stage(profile, product, width, parts._replace(column=size), splits),
            Window(columns, range(top, bottom), strip.batch),
        )


def _shards(product: Product, packing: Packing | None) -> list[Product]:
    """A product for each buffer of a B that one allocation cannot hold."""
    if not packing or product.n <= packing.shard_columns:
        return [product]
    shards = []
    for shard, first in enumerate(range(0, product.n, packing.shard_columns)):
        assert product.rhs.slot
        rhs = product.rhs._replace(slot=shard_slot(product.rhs.slot, shard))
        n = min(packing.shard_columns, product.n - first)
        shards.append(product.columns(first, n)._replace(rhs=rhs))
    return shards


def _add_expanded(builder: Builder, product: Product, expansion: Expansion) -> None:
    """A is reshaped once, for all the strips of B."""
    lhs = _add_reshapes(builder, product._replace(rhs=expansion.rhs), expansion.config).lhs
    for strip in expansion.add_strips(builder, product):
        add_multiply(builder, strip._replace(lhs=lhs), expansion.config)


def _choose(
    profile: Profile, product: Product, problem: Problem, packing: Packing | None
) -> GemmConfig:
    config = choice.choose(profile, problem).config
    if packing and config.body == "expanded" and not expansion_pays(profile, product, packing):
        return decoding_config(profile, problem)
    if product.matrix_index.slot and not problem.packed and config.kernel != "native":
        # Packing would copy every matrix that the index could pick.
        tile = {"m0": min(config.m0, 4), "n_blocks": 1} if config.body == "tile" else {}
        return replace(config, kernel="native", export_to_image=False, **tile)  # type: ignore[arg-type]
    return config


def add_products(
    builder: Builder,
    products: list[Product],
    packing: Packing | None = None,
    config: GemmConfig | None = None,
) -> None:
    """One config runs all the products, which may differ only in their offsets."""
    profile = builder.profile
    products = [shard for product in products for shard in _shards(product, packing)]
    if not products:
        return
    first = products[0]
    problem = first.problem(packing.info if packing else None)
    if config is not None:
        matrices = prod(first.matrices(first.lhs)), prod(first.matrices(first.rhs))
        refuse(config_faults(profile, problem, config, matrices))
    if not problem.k:
        for product in products:
            builder.add(reduce_stage(profile, product, reduce_width(profile)))
        return
    config = config or _choose(profile, first, problem, packing)
    builder.choices.append((problem, config))
    for product in products:
        if packing and config.body == "expanded":
            _add_expanded(builder, product, plan_expansion(profile, product, packing, config))
        else:
            add_multiply(builder, product, config)


def plan_products(
    profile: Profile,
    products: list[Product],
    packed: RhsInfo | None = None,
    config: GemmConfig | None = None,
) -> Plan:
    """The plan of bare products, to examine. It has no result to run into."""
    builder = Builder(profile)
    add_products(builder, products, Packing(packed, 0) if packed else None, config)
    return builder.plan(dense((), FLOAT32))
