"""The multiply bodies, by the name that `GemmConfig.body` gives."""

from clgemm.kernels.bodies.base import Body
from clgemm.kernels.bodies.blocked import BlockedBody
from clgemm.kernels.bodies.dot import DotBody
from clgemm.kernels.bodies.groups import GroupsBody
from clgemm.kernels.bodies.tile import TileBody

BODIES: dict[str, Body] = {
    "tile": TileBody(),
    "blocked": BlockedBody(),
    "dot": DotBody(),
    "groups": GroupsBody(),
}

__all__ = ["BODIES", "Body"]
