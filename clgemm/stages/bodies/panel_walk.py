"""Where the blocked body takes the leaner loop nest of cl_kernels/bodies/panel.cl."""

from clgemm.core.config import GemmConfig
from clgemm.stages.product import Product

# Floats or words of K. A panel then fills half of a second cache, and no sum has to be split.
MAX_PANEL_DEPTH = 2304


def walks_panels(product: Product, config: GemmConfig) -> bool:
    lhs, layout = product.lhs, product.rhs.blocked
    whole_depth = config.split_k == 1 and product.k <= min(config.depth_block, MAX_PANEL_DEPTH)
    if not (layout and whole_depth) or config.stage_lhs or config.stage_rhs or config.n0 == 3:
        return False
    panels = layout.transpose and layout.interleave and layout.group == config.n_blocks
    return panels and lhs.column == 1 and not lhs.blocked
