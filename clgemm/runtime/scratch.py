"""Working memory for packed operands and partial sums."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.core.errors import DeviceError

Needs = Sequence[tuple[int, int]]  # (slot, bytes)

_COMPLETE = cl.command_execution_status.COMPLETE
_POOL_SIZE = 4


def is_pending(event: cl.Event) -> bool:
    """A failed command has a negative status, and nothing may wait for it."""
    return bool(event.command_execution_status > _COMPLETE)


def is_in_order(queue: cl.CommandQueue) -> bool:
    return not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def allocate(context: cl.Context, size: int, flags: int = 0, host: Any = None) -> cl.Buffer:
    try:
        return cl.Buffer(context, flags or cl.mem_flags.READ_WRITE, size, host)
    except cl.Error as error:
        raise DeviceError(f"the device cannot allocate {size} bytes: {error}") from error


class Scratch:
    """Buffers that only grow, and the last command that uses them."""

    def __init__(self) -> None:
        self.buffers: dict[int, cl.Buffer] = {}
        self.event: cl.Event | None = None
        self.queue = 0

    def provide(self, context: cl.Context, needs: Needs, buffers: list[Any]) -> None:
        for slot, size in needs:
            if slot not in self.buffers or self.buffers[slot].size < size:
                # OpenCL keeps the old buffer until the commands that use it are done.
                self.buffers[slot] = allocate(context, size)
            buffers[slot] = self.buffers[slot]

    @property
    def is_busy(self) -> bool:
        return self.event is not None and is_pending(self.event)


class ScratchPool:
    """Lends scratch without making a call wait for one that it does not depend on."""

    def __init__(self) -> None:
        self.members: list[Scratch] = []

    def lend(self, queue: cl.CommandQueue) -> Scratch:
        line = queue.int_ptr if is_in_order(queue) else -1
        for scratch in self.members:
            if scratch.queue == line != -1 or not scratch.is_busy:
                break
        else:
            scratch = Scratch()
            self.members = [*self.members[1 - _POOL_SIZE :], scratch]
        scratch.queue = line
        return scratch
