"""From the caller's views to the reshape kernel, for `pack` and for the reshape kernel objects."""

from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.config import LhsInfo, RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View, element_strides, require_distinct_elements
from clgemm.device.profiles import Profile
from clgemm.plan.batches import merge_levels, two_levels
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import matrix_access
from clgemm.runtime.plans import Plan, Views
from clgemm.stages.limits import packing_faults
from clgemm.stages.packing import reshape_stage
from clgemm.stages.product import Access
from clgemm.stages.window import EMPTY_WINDOW, Stage, Window


class ReshapeOptions(NamedTuple):
    info: LhsInfo | RhsInfo
    planes: bool = False
    window: Window | None = None


def require_rank(view: View, low: int, high: int) -> None:
    if view.packing or not low <= len(view.shape) <= high:
        given = "is a PackedMatrix" if view.packing else f"has shape {view.shape}"
        raise ValidationError(f"{view.name} {given}; use an array of {low} to {high} dimensions")


def require_packed(view: View, shape: tuple[int, ...], info: object) -> None:
    if view.shape != shape:
        raise ValidationError(f"{view.name} has shape {view.shape}; {info} packs to {shape}")
    if shape[-1] > 1 and 0 not in shape and view.strides[-1] != view.dtype.itemsize:
        raise ValidationError(
            f"{view.name} has strides {view.strides}; its rows must be contiguous"
        )


def _stages(
    profile: Profile, source: View, target: View, info: LhsInfo | RhsInfo, planes: bool = False
) -> list[Stage]:
    """Up to two batch dimensions always take one stage."""
    strides = element_strides(source), element_strides(target)
    extent, k, plain = matrix_access(source, planes, isinstance(info, RhsInfo))
    if 0 in target.shape:
        return []
    offset, layout = target.offset // target.dtype.itemsize, info.layout(extent, k)
    packed = Access(offset, strides[1][-2], slot=target.name, dtype=target.dtype, blocked=layout)
    stages = []
    levels = merge_levels(target.shape[:-2], strides)
    for offsets, (outer, outers), (inner, inners) in two_levels(levels, 2):
        first, second = (
            access._replace(offset=access.offset + offsets[i], outer=outers[i], inner=inners[i])
            for i, access in enumerate((plain, packed))
        )
        stages.append(reshape_stage(profile, first, second, extent, k, outer, inner))
    return stages


def plan_pack(profile: Profile, views: Views, info: RhsInfo) -> Plan:
    builder = Builder(profile)
    for stage in _stages(profile, views["b"], views["out"], info):
        builder.add(stage)
    return builder.plan(views["out"])


def plan_reshape_kernel(profile: Profile, views: Views, options: ReshapeOptions) -> Plan:
    (source, target), (info, planes, window) = views.values(), options
    if isinstance(info, LhsInfo):
        require_rank(source, 2 + planes, 4)
        side, shape = "lhs_3d" if planes else "lhs", info.packed_shape(source.shape, planes)
    else:
        require_rank(source, 2, 3)
        side, shape = "rhs", info.packed_shape(source.shape)
    dtype = dtypes.require(source.name, source.dtype, dtypes.OPERANDS)
    dtypes.require("out", target.dtype, (dtype,))
    if isinstance(info, RhsInfo) and info.export_to_image:
        *batch, k, n = source.shape
        refuse(packing_faults(profile, info, dtypes.NAMES[dtype], n, k, prod(batch) or 1))
    require_packed(target, shape, info)
    require_distinct_elements(target)
    builder, whole = Builder(profile), EMPTY_WINDOW
    for stage in _stages(profile, source, target, info, planes):
        builder.add(stage, window)
        whole = stage.window
    blocks = "_".join(f"{name}={int(value)}" for name, value in vars(info).items())
    name = f"reshape_{side}_{dtype}_{'x'.join(map(str, source.shape))}_{blocks}"
    return builder.plan(target, name=name, window=whole)
