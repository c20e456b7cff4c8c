"""From the caller's views to the reshape kernel."""

from clgemm.config import LhsInfo, RhsInfo
from clgemm.kernels.product import Access
from clgemm.kernels.reshape import reshape_stage
from clgemm.kernels.window import Stage
from clgemm.plan.batches import merge_levels, two_levels
from clgemm.plan.operands import matrix_access
from clgemm.profiles import Profile
from clgemm.runtime.launch import OUT, A
from clgemm.views import View, element_strides


def reshape_stages(
    profile: Profile,
    name: str,
    source: View,
    target: View,
    info: LhsInfo | RhsInfo,
    planes: bool = False,
) -> list[Stage]:
    """Packs slot A into slot OUT. Up to two batch dimensions always take one stage."""
    strides, target_strides = element_strides(name, source), element_strides("out", target)
    extent, k, plain = matrix_access(source, strides, A, planes, isinstance(info, RhsInfo))
    layout, size = info.layout(extent, k), target.dtype.itemsize
    packed = Access(
        target.offset // size, target_strides[-2], 0, 0, 0, 0, 0, OUT, target.dtype, layout
    )
    if 0 in target.shape:
        return []
    stages = []
    levels = merge_levels(target.shape[:-2], (strides, target_strides))
    for offsets, (outer, outers), (inner, inners) in two_levels(levels, 2):
        first, second = (
            access._replace(offset=access.offset + offsets[i], outer=outers[i], inner=inners[i])
            for i, access in enumerate((plain, packed))
        )
        stages.append(reshape_stage(profile, first, second, extent, k, outer, inner))
    return stages
