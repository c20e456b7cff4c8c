"""Working memory for packed operands, padded images and partial sums."""

from collections.abc import Mapping
from typing import Any

import pyopencl as cl

from clgemm.device.profiles import Profile
from clgemm.runtime.ledger import Run
from clgemm.runtime.memory import allocate

_POOL_SIZE = 4


class Scratch:
    """Buffers that only grow, which plans use one after another."""

    def __init__(self, context: cl.Context, profile: Profile) -> None:
        self.context, self.profile = context, profile
        self.buffers: list[cl.Buffer] = []
        self.user: Run | None = None

    def provide(self, needs: Mapping[str, int]) -> dict[str, Any]:
        """A buffer for each need. The largest takes the first, so that unlike plans share well."""
        names = sorted(needs, key=needs.__getitem__, reverse=True)
        for rank, name in enumerate(names):
            if rank == len(self.buffers) or self.buffers[rank].size < needs[name]:
                # OpenCL keeps the old buffer until the commands that use it are done.
                self.buffers[rank : rank + 1] = [allocate(self.context, self.profile, needs[name])]
        return dict(zip(names, self.buffers, strict=False))

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers)


class ScratchPool:
    """Lends scratch that a run can use without waiting for anything."""

    def __init__(self, context: cl.Context, profile: Profile) -> None:
        self.context, self.profile = context, profile
        self.members: list[Scratch] = []

    def lend(self, run: Run) -> Scratch:
        for scratch in self.members:
            user = scratch.user
            in_turn = user is not None and run.order is not None and user.order == run.order
            if user is None or in_turn or not user.is_pending:
                break
        else:
            scratch = Scratch(self.context, self.profile)
            self.members = [*self.members[1 - _POOL_SIZE :], scratch]
        scratch.user = run
        return scratch
