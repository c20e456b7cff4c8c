"""`CommandBuffer`: calls that are checked and planned once, and run as often as you like."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.operands import event_list, find_queue
from clgemm.api.timings import Timings, time_calls
from clgemm.api.user_launch import user_launch
from clgemm.runtime.engine import engine_of
from clgemm.runtime.executor import Call
from clgemm.runtime.recording import Recording


class CommandBuffer:
    """Pass it as the `queue` of a call, which is then recorded. Nothing is enqueued until `run`."""

    def __init__(self, queue: cl.CommandQueue | None = None) -> None:
        self.queue = find_queue(queue, ())
        self.recording = Recording(engine_of(self.queue))

    def record(self, call: Call, wait: list[cl.Event]) -> None:
        """Add one of clgemm's own calls. A run waits for the `wait_for` that it was given."""
        if wait:
            call = call._replace(
                footprint=call.footprint._replace(read=[*call.footprint.read, wait])
            )
        self.recording.add(call)

    def launch(
        self,
        kernel: cl.Kernel,
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        *arguments: Any,
    ) -> None:
        """Record a kernel of your own, with these values of its arguments."""
        engine = self.recording.engine
        self.recording.add(user_launch(engine, kernel, global_size, local_size, arguments))

    def run(self, wait_for: Sequence[cl.Event] | None = None) -> cl.Event:
        """Enqueue it all on the operands' current contents, after its own earlier runs."""
        event = self.recording.run(self.queue, event_list(wait_for, self.recording.engine.context))
        self.queue.flush()
        return event

    def profile(self) -> Timings:
        """Run it once, wait, and give each call's time on the device."""
        return time_calls(self.recording, self.queue)

    def __len__(self) -> int:
        """The launches of one run."""
        return sum(call.launches for call in self.recording.calls)

    def __bool__(self) -> bool:
        """An empty one is still a queue, as in `queue or default`."""
        return True

    def __repr__(self) -> str:
        return f"CommandBuffer({len(self)} launches on {self.recording.engine.profile.name})"


def queue_of(queue: object, values: Iterable[object]) -> cl.CommandQueue:
    """The queue that a call runs on, now or when its command buffer does."""
    return queue.queue if isinstance(queue, CommandBuffer) else find_queue(queue, values)
