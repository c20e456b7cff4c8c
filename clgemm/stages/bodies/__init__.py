"""The multiply bodies, by the name that `GemmConfig.body` gives."""

from clgemm.stages.bodies.blocked_body import BlockedBody
from clgemm.stages.bodies.body import Body
from clgemm.stages.bodies.dot_body import DotBody
from clgemm.stages.bodies.expanded_body import ExpandedBody
from clgemm.stages.bodies.fragments_body import FragmentsBody
from clgemm.stages.bodies.groups_body import GroupsBody
from clgemm.stages.bodies.local_body import LocalBody
from clgemm.stages.bodies.rounded_body import RoundedBody
from clgemm.stages.bodies.small_body import SmallBody
from clgemm.stages.bodies.tensor_body import TensorBody
from clgemm.stages.bodies.tile_body import TileBody

BODIES: dict[str, Body] = {
    "tile": TileBody(),
    "blocked": BlockedBody(),
    "small": SmallBody(),
    "dot": DotBody(),
    "groups": GroupsBody(),
    "rounded": RoundedBody(),
    "local": LocalBody(),
    "tensor": TensorBody(),
    "fragments": FragmentsBody(),
    "expanded": ExpandedBody(),
}

__all__ = ["BODIES", "Body"]
