"""Running the same launches again, with next to no work on the host.

A large GPU finishes a small product in less time than Engine.enqueue takes.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.runtime.engine import Bound
from clgemm.runtime.images import Export
from clgemm.runtime.launch import PLAIN_SCALARS, Triple
from clgemm.runtime.scratch import Scratch, is_in_order


class Replay:
    """Kernels of its own, whose arguments are set once.

    It can run while every operand's events are as its last run left them: on an in-order queue,
    there is then nothing to wait for. The caller holds the engine's lock.
    """

    def __init__(
        self,
        steps: Sequence[Bound | Export],
        buffers: list[Any],
        scalars: bytes,
        scratch: Scratch,
        written: list[cl.Event],
        read: list[list[cl.Event]],
    ) -> None:
        self._buffers, self._scalars, self._scratch = buffers, scalars, scratch
        self._events = [written, *(events for events in read if events is not written)]
        self._seen: list[list[cl.Event]] = []
        self._queue: Any = None
        self._steps = [step for step in steps if isinstance(step, Bound)]
        # OpenCL keeps only plain buffers alive by itself; the engine looks after the others.
        plain = all(type(buffer) in (cl.Buffer, type(None)) for buffer in buffers)
        self._possible = plain and 0 < len(steps) == len(self._steps)

    @cached_property
    def _launches(self) -> list[tuple[Any, Triple, Triple]]:
        """Made at the first repeat: a kernel object takes longer to make than a plan."""
        launches = []
        for program, head, scaled, slots, local_bytes, global_size, local_size in self._steps:
            kernel = program.new_kernel()
            kernel._set_arg_buf(0, head + (self._scalars if scaled else PLAIN_SCALARS))
            local = [cl.LocalMemory(local_bytes)] if local_bytes else []
            for index, value in enumerate([self._buffers[slot] for slot in slots] + local, 1):
                kernel.set_arg(index, value)
            launches.append((kernel, global_size, local_size))
        return launches

    def follow(self, queue: cl.CommandQueue) -> None:
        """Take note of a run that the engine has just enqueued."""
        if queue is not self._queue:
            self._queue = queue if self._possible and is_in_order(queue) else None
        self._seen = [events[:] for events in self._events]

    def run(self, queue: cl.CommandQueue) -> cl.Event | None:
        """The last launch's event, or None if this run needs the engine."""
        if queue is not self._queue or self._events != self._seen:
            return None
        try:
            for kernel, global_size, local_size in self._launches:
                event = cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)
                self._scratch.event = event
        except cl.Error as error:
            raise DeviceError(f"{queue.device.name} refused a launch: {error}") from error
        self._events[0][:] = self._seen[0] = [event]
        return event
