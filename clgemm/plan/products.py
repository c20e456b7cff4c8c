"""From products to the launches that compute them, and the scratch they need."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.dtypes import FLOAT32, INT32
from clgemm.core.errors import refuse
from clgemm.core.views import require_allocatable
from clgemm.device.profiles import Profile
from clgemm.layout import Blocked
from clgemm.runtime.images import Export, image_stride, pixel_size
from clgemm.runtime.launch import IMAGE, PACKED_A, PACKED_B, PARTS, Launch
from clgemm.selection import choice
from clgemm.stages.bodies import BODIES
from clgemm.stages.epilogue import reduce_stage, reduce_width
from clgemm.stages.limits import config_faults
from clgemm.stages.multiply import multiply_stage, needs_packing
from clgemm.stages.packing import reshape_stage
from clgemm.stages.product import ABSENT, Access, Product, Split
from clgemm.stages.round_rows import round_rows_stage
from clgemm.stages.storage import holds_words
from clgemm.weights.formats import rounds_rows


class Plan(NamedTuple):
    steps: list[Launch | Export]
    needs: tuple[tuple[int, int], ...] = ()  # scratch: (slot, bytes)
    problem: Problem | None = None  # None where there is nothing to multiply
    config: GemmConfig | None = None


def _own_batch(product: Product, source: Access) -> tuple[int, int]:
    """The outer and inner count of an operand's matrices. One that the batch shares counts once."""
    return product.outer if source.outer else 1, product.inner if source.inner else 1


class _Builder:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.steps: list[Launch | Export] = []
        self.needs: dict[int, int] = {}

    def reserve(self, name: str, access: Access, elements: int) -> None:
        size = access.dtype.itemsize
        require_allocatable(name, elements, size, self.profile.max_allocation)
        self.needs[access.slot] = elements * size

    def pack(self, product: Product, slot: int, layout: Blocked, image: bool = False) -> Access:
        source, extent = (product.lhs, product.m) if slot == PACKED_A else (product.rhs, product.n)
        outer, inner = _own_batch(product, source)
        stride = image_stride(layout.stride, self.profile) if image else layout.stride
        rows = layout.rows((extent, product.k))
        size = rows * stride
        levels = (outer > 1) * inner * size, (inner > 1) * size
        target = Access(0, stride, 0, 0, 0, *levels, slot, source.dtype, layout)
        self.reserve("a packed operand", target, outer * inner * size)
        stage = reshape_stage(self.profile, source, target, extent, product.k, outer, inner)
        self.steps += stage.launches(self.profile)
        if not image:
            return target
        pixel = pixel_size(target.dtype, layout)
        self.steps.append(Export(slot, target.dtype, 0, target.row, outer * inner * rows, pixel))
        return target._replace(slot=IMAGE)

    def multiply(self, product: Product, config: GemmConfig) -> None:
        if config.swap_operands:
            product = product.transposed()
        m, n, k, outer, inner, lhs, rhs = product[:7]
        integer, profile = product.is_integer, self.profile
        if config.kernel == "reshaped" or (integer and not holds_words(lhs, k)):
            product = product._replace(
                lhs=self.pack(product, PACKED_A, config.lhs_info.layout(m, k))
            )
        if not rhs.blocked and (config.kernel != "native" or needs_packing(product, config)):
            rhs = self.pack(product, PACKED_B, config.rhs_info.layout(n, k), config.export_to_image)
            product = product._replace(rhs=rhs)
        if rounds_rows(rhs.format) and config.body == "groups":
            stage, rounded, words = round_rows_stage(profile, product)
            self.reserve("a, rounded to int8,", rounded, words)
            self.steps += stage.launches(profile)
            product = product._replace(lhs=rounded)
        depth = k
        if config.split_k > 1:
            depth = round_up(ceil_div(k, config.split_k), BODIES[config.body].depth_step(config))
        if depth >= k:
            self.steps += multiply_stage(profile, product, config).launches(profile)
            return
        splits, row = ceil_div(k, depth), round_up(n, reduce_width(profile))
        size, dtype = outer * inner * m * row, INT32 if integer else FLOAT32
        parts = Access(0, row, 1, 0, 0, inner * m * row, m * row, PARTS, dtype)
        self.reserve("split_k's partial sums", parts, splits * size)
        partial = product._replace(
            out=parts, addend=ABSENT, bias=ABSENT, activation="identity", requantize=False
        )
        for stage in (
            multiply_stage(profile, partial, config, Split(splits, depth, size)),
            reduce_stage(profile, product, parts._replace(column=size), splits),
        ):
            self.steps += stage.launches(profile)


def plan_products(
    profile: Profile,
    products: list[Product],
    packed: RhsInfo | None = None,
    config: GemmConfig | None = None,
) -> Plan:
    """One config runs all the products, which may differ only in their offsets."""
    if not products:
        return Plan([])
    first = products[0]
    problem = first.problem(packed)
    if config is not None:
        matrices = prod(_own_batch(first, first.lhs)), prod(_own_batch(first, first.rhs))
        refuse(config_faults(profile, problem, config, matrices))
    if not problem.k:
        stages = (reduce_stage(profile, product, ABSENT, 0) for product in products)
        return Plan([launch for stage in stages for launch in stage.launches(profile)])
    for observer in choice.observers:
        observer(problem)
    config = config or choice.choose(profile, problem).config
    if 0 < profile.max_depth * config.split_k < problem.k:
        config = replace(config, split_k=ceil_div(problem.k, profile.max_depth))
    builder = _Builder(profile)
    for product in products:
        builder.multiply(product, config)
    return Plan(builder.steps, tuple(builder.needs.items()), problem, config)
