"""The multiply bodies, by the name that `GemmConfig.body` gives."""

from clgemm.kernels.bodies.base import Body
from clgemm.kernels.bodies.blocked import BlockedBody
from clgemm.kernels.bodies.dot import DotBody
from clgemm.kernels.bodies.groups import GroupsBody
from clgemm.kernels.bodies.local import LocalBody
from clgemm.kernels.bodies.tensor import TensorBody
from clgemm.kernels.bodies.tile import TileBody

BODIES: dict[str, Body] = {
    "tile": TileBody(),
    "blocked": BlockedBody(),
    "dot": DotBody(),
    "groups": GroupsBody(),
    "local": LocalBody(),
    "tensor": TensorBody(),
}

__all__ = ["BODIES", "Body"]
