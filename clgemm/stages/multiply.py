"""A multiply kernel: one body, with the loaders and the epilogue that its product needs."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from clgemm.core.checks import ceil_div
from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import FLOAT16, INT8
from clgemm.device.profiles import DOTS, Profile
from clgemm.runtime.sources import Source
from clgemm.stages.bodies import BODIES
from clgemm.stages.decoding import DECODING_FILES, decoding_options
from clgemm.stages.epilogue import EPILOGUE_FILES, Epilogue, multiply_arguments
from clgemm.stages.product import Access, Product, Split
from clgemm.stages.storage import STORAGE, WORD, Format, format_of, holds_words, is_across
from clgemm.stages.window import Stage, Window

_SHARED = ("common", "operand", *EPILOGUE_FILES, "product", "cpu_dots")


class _Variant(NamedTuple):
    """All that a multiply program depends on. No size of the problem is in it."""

    body: str
    blocks: tuple[int, int, int, int]
    lhs: Format
    rhs: Format
    epilogue: Epilogue
    half_math: bool
    signed: tuple[bool, bool]
    image: bool
    quantized: str | None
    extra: tuple[tuple[str, int | str], ...]


@lru_cache(maxsize=1024)
def _source(profile: Profile, variant: _Variant) -> Source:
    half_math = variant.half_math and profile.fp16
    value = "half" if half_math else "float"
    options: dict[str, int | str] = {"VALUE_T": value, "SUM_T": value}
    options |= zip(("M0", "N0", "K0", "N_BLOCKS"), variant.blocks, strict=True)
    options |= variant.lhs.options("LHS") | variant.rhs.options("RHS") | variant.epilogue.options()
    options["NEEDS_FP16"] = profile.fp16 and "F16" in (variant.lhs.type, variant.rhs.type)
    if variant.epilogue.integer:
        options |= {"VALUE_T": "uint", "SUM_T": "int", "DOT": DOTS[profile.dot]}
        options |= zip(("LHS_SIGNED", "RHS_SIGNED"), variant.signed, strict=True)
    if variant.image:
        options |= {"RHS_IMAGE": 1, "READ_IMAGE": "read_imageh" if half_math else "read_imagef"}
    options["QUANTIZED"], files = bool(variant.quantized), BODIES[variant.body].files
    if variant.quantized:
        options |= decoding_options(profile, variant.quantized)
        files = (*DECODING_FILES, *files)
    options |= variant.extra
    source = Source.of("multiply", (*_SHARED, *files), options)
    dots = variant.epilogue.integer or options.get("INT8_ROWS")
    if dots and profile.dot == "khr" and not profile.is_cpu:
        # Compilers leave the extension's functions out of OpenCL C 1.2.
        return source._replace(options=f"{source.options} -cl-std=CL3.0")
    return source


def _in_words(access: Access) -> Access:
    """An 8-bit operand that is contiguous along K, counted in words."""
    layout = access.blocked
    if layout:
        # Blocks one word deep are a transposed layout, and so read in vectors along x.
        k0, flat = layout.k0 // WORD, layout.k0 == WORD and not layout.interleave
        layout = replace(layout, k0=k0, transpose=flat, interleave=flat or layout.interleave)
    counts = "offset", "row", "plane", "outer", "inner", "indexed"
    words = {name: getattr(access, name) // WORD for name in counts}
    return access._replace(column=1, blocked=layout, grouped=WORD, **words)


def needs_packing(product: Product, config: GemmConfig) -> bool:
    """Whether the body cannot make words of a plain 8-bit B where it lies."""
    n, k, rhs = product.n, product.k, product.rhs
    gathers = config.body == "blocked" and is_across(rhs, config.n0, n) and k % WORD == 0
    return product.is_integer and not (gathers or holds_words(rhs, k))


def _count_words(product: Product, config: GemmConfig) -> tuple[Product, GemmConfig, str]:
    """An 8-bit product with K counted in words, and the storage type that B then has."""
    lhs, rhs, k0, storage = product.lhs, product.rhs, config.k0 // WORD, "BITS32"
    if rhs.blocked or rhs.column == 1:
        if config.body == "blocked" and not (lhs.blocked or rhs.blocked):
            k0 = config.n0  # Square blocks are transposed in registers.
        rhs = _in_words(rhs)
    else:  # B stays in bytes, and each word is gathered from four of its rows.
        rhs, storage = rhs._replace(column=rhs.column * WORD), "BITS8"
    patches = product.patches
    patches = patches._replace(
        run=patches.run // WORD, tap=patches.tap // WORD, tap_row=patches.tap_row // WORD
    )
    k = ceil_div(product.k, WORD)
    product = product._replace(k=k, lhs=_in_words(lhs), rhs=rhs, patches=patches)
    return product, replace(config, k0=k0), storage


def multiply_stage(
    profile: Profile, product: Product, config: GemmConfig, split: Split | None = None
) -> Stage:
    """The operands are read as they are: whatever `config` packs must be packed already."""
    body, scaled = BODIES[config.body], split is None
    split = split or Split(1, product.k, 0)
    m, n, lhs, rhs = product.m, product.n, product.lhs, product.rhs
    types = STORAGE[lhs.dtype], STORAGE[rhs.dtype]
    if product.is_integer:
        product, config, storage = _count_words(product, config)
        lhs, rhs, types = product.lhs, product.rhs, ("BITS32", storage)
        split = split._replace(depth=ceil_div(split.depth, WORD))
    m0, n0, k0 = config.m0, config.n0, config.k0
    patches = product.patches if product.patches.run else None
    lhs_across = is_across(lhs, m0, m) and not patches and (body.lhs_across or bool(lhs.blocked))
    rhs_across = is_across(rhs, n0, n) and (body.rhs_across or bool(rhs.blocked))
    widths = (1, 1) if profile.is_cpu else body.widths(product, config, lhs_across, rhs_across)
    epilogue = Epilogue.of(profile, product, n0)
    if rhs_across and not rhs.blocked and n % n0:  # The last block slides off the alignment.
        epilogue = epilogue._replace(out_aligned=False)
    variant = _Variant(
        config.body,
        (m0, n0, k0, config.n_blocks),
        format_of(lhs, types[0], lhs_across, widths[0], m, patches),
        format_of(rhs, types[1], rhs_across, widths[1], n),
        epilogue,
        product.half_math and lhs.dtype == FLOAT16 and not rhs.format,
        (lhs.dtype == INT8, rhs.dtype == INT8),
        config.export_to_image,
        rhs.format,
        body.options(profile, product, config),
    )
    geometry = body.geometry(profile, product, config, split.depth)
    height, width = body.tile(config)
    return Stage(
        _source(profile, variant),
        product.pack(geometry.item_rows, geometry.item_columns, geometry.depth_block, split),
        multiply_arguments(product),
        Window.covering(n, m, product.batch * split.splits, width, height),
        geometry,
        height * width * split.depth,
        scaled,
    )
