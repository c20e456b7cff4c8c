"""From the caller's views to the reshape kernel."""

from clgemm.core.config import LhsInfo, RhsInfo
from clgemm.core.views import View, element_strides
from clgemm.device.profiles import Profile
from clgemm.plan.batches import merge_levels, two_levels
from clgemm.plan.matmul import matrix_access
from clgemm.runtime.launch import OUT, A
from clgemm.stages.packing import reshape_stage
from clgemm.stages.product import Access
from clgemm.stages.window import Stage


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
