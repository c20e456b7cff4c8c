"""A command buffer planned anew, which runs on copies of all that it may write."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.command_buffer import CommandBuffer
from clgemm.runtime.executor import Call, Footprint
from clgemm.runtime.memory import allocate, is_virtual, place


def _is_memory(value: object) -> bool:
    return isinstance(value, cl.MemoryObjectHolder) or hasattr(value, "svm_ptr")


def _key(memory: Any) -> Hashable:
    return (*place(memory), isinstance(memory, cl.Image))


class Replicas:
    """Makes versions of one command buffer, which all share the same copies."""

    def __init__(self, commands: CommandBuffer) -> None:
        self.calls, self.engine = list(commands.recording.calls), commands.recording.engine
        self.queue = commands.queue
        # Work that is still filling the arrays has to end before they are copied.
        prints = [call.footprint for call in self.calls]
        for events in (events for each in prints for events in each.read + each.written):
            for event in events[:]:
                event.wait()
        self.queue.finish()
        self._copies: dict[Hashable, Any] = {}
        self._contents: list[tuple[cl.Buffer, Any]] = []
        for call in self.calls:
            if isinstance(call, Call):
                self._copy(call.buffers[call.executable.plan.result.name])
            else:
                for argument in call.arguments:
                    self._copy(argument)
        # A kernel may step a position at each run, which must not walk off the end of its array.
        self.planned().run().wait()
        self._contents = [
            (copy, data)
            for copy, data in self._contents
            if not np.array_equal(self._read(copy), data)
        ]

    def _read(self, buffer: Any) -> Any:
        data = np.empty(buffer.size, np.uint8)
        cl.enqueue_copy(self.engine.aside, data, buffer)
        return data

    def _copy(self, memory: Any) -> None:
        if not _is_memory(memory) or _key(memory) in self._copies:
            return
        if not is_virtual(memory) and memory.flags & cl.mem_flags.READ_ONLY:
            return
        if isinstance(memory, cl.Image):
            self._copies[_key(memory)] = self._copy_of_image(memory)
            return
        data = self._read(memory)
        copy = allocate(self.engine.context, self.engine.profile, data.size, data)
        self._copies[_key(memory)] = copy
        self._contents.append((copy, data))

    def _copy_of_image(self, image: Any) -> cl.Image:
        flags, origin = cl.mem_flags.READ_WRITE, (0,) * len(image.shape)
        copy = cl.create_image(self.engine.context, flags, image.format, image.shape)
        region = {"src_origin": origin, "dest_origin": origin, "region": image.shape}
        cl.enqueue_copy(self.engine.aside, copy, image, **region).wait()
        return copy

    def _own(self, value: Any) -> Any:
        return self._copies.get(_key(value), value) if _is_memory(value) else value

    def reset(self) -> None:
        """Give the copies that a run changes their first contents again."""
        for copy, data in self._contents:
            cl.enqueue_copy(self.engine.aside, copy, data)

    def planned(self) -> CommandBuffer:
        """With the configs that the tuning entries in use would now give it."""
        commands, engine = CommandBuffer(self.queue), self.engine
        for call in self.calls:
            if isinstance(call, Call):
                job = call.executable.job
                executable = engine.build(job, job.planner(engine.profile, job.views, job.options))
                buffers = {name: self._own(buffer) for name, buffer in call.buffers.items()}
                footprint = Footprint([], [], [], call.footprint.held)
                changes = {"buffers": buffers | executable.constants, "footprint": footprint}
                commands.record(call._replace(executable=executable, **changes), [])  # type: ignore[arg-type]
            else:
                kernel, global_size, local_size = call.command
                commands.launch(
                    kernel, global_size or (), local_size, *map(self._own, call.arguments)
                )
        return commands
