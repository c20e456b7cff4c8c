"""The programs, plans and scratch of one device in one context, and the loop that enqueues."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.device.discovery import profile_of
from clgemm.runtime import programs
from clgemm.runtime.images import Export, export_image
from clgemm.runtime.launch import IMAGE, PLAIN_SCALARS, Launch, Triple, fit_group
from clgemm.runtime.programs import Program
from clgemm.runtime.scratch import Needs, Scratch, ScratchPool, is_in_order, is_pending
from clgemm.runtime.sources import Source

T = TypeVar("T")

# Programs keep their context alive, so the engines of dropped contexts have to age out.
MAX_ENGINES = 8
MAX_PROGRAMS = 512
MAX_PLANS = 4096

_COMPLETE = cl.command_execution_status.COMPLETE
_COUNTED = frozenset([cl.Buffer, cl.Image, cl.Event, cl.UserEvent, type(None)])
_engines: "WeakSet[Engine]" = WeakSet()


class Bound(NamedTuple):
    """A launch with its program built and its sizes settled."""

    program: Program
    head: bytes
    scaled: bool
    slots: tuple[int, ...]
    local_bytes: int
    global_size: Triple
    local_size: Triple


class Engine:
    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context, self.device, self.profile = context, device, profile_of(device)
        self.programs: dict[Source, Program] = {}
        self.plans: dict[Hashable, Any] = {}
        self.pool = ScratchPool()
        # A cl.Kernel holds its arguments, so setting them and enqueueing must not interleave.
        self.lock = threading.RLock()
        self._build_lock = threading.Lock()
        self._borrowed: deque[tuple[cl.Event, list[Any]]] = deque()
        # The queue of the latest call, and that call's event if the queue's order implies it.
        self._queue: cl.CommandQueue | None = None
        self._in_order = False
        self._last: cl.Event | None = None
        _engines.add(self)

    def program(self, source: Source) -> Program:
        program = self.programs.get(source)
        if program is None:
            with self._build_lock:
                program = self.programs.get(source) or programs.build(
                    self.context, self.device, source
                )
                _store(self.programs, source, program, MAX_PROGRAMS)
        return program

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for each of the most recent keys."""
        plan: T | None = self.plans.get(key)
        if plan is None:
            plan = make()
            with self.lock:
                _store(self.plans, key, plan, MAX_PLANS)
        return plan

    def bind(self, launches: Iterable[Launch | Export]) -> list[Bound | Export]:
        """Build all that a run needs, so that a failed build leaves nothing half enqueued."""
        return [step if isinstance(step, Export) else self._bind(step) for step in launches]

    def _bind(self, launch: Launch) -> Bound:
        program = self.program(launch.source)
        sizes = fit_group(launch, program.max_group, self.profile)
        return Bound(program, launch.head, launch.scaled, launch.slots, launch.local_bytes, *sizes)

    def enqueue(
        self,
        queue: cl.CommandQueue,
        steps: Sequence[Bound | Export],
        buffers: list[Any],
        scalars: bytes,
        wait: Sequence[cl.Event],
        written: list[cl.Event],
        needs: Needs = (),
        scratch: Scratch | None = None,
    ) -> cl.Event:
        """Enqueue the steps in a chain, and return the last one's event.

        The chain follows `wait`, and the output's pending events, `written`, which it replaces:
        Array.add_event would block on a long list.
        """
        with self.lock:
            if needs:
                scratch = self.pool.lend(queue)
                scratch.provide(self.context, needs, buffers)
            pending = [*wait, *written]
            if scratch and scratch.event and is_pending(scratch.event):
                pending.append(scratch.event)
            counted = _COUNTED.issuperset(map(type, buffers))
            virtual = not counted and any(hasattr(buffer, "svm_ptr") for buffer in buffers)
            try:
                if queue is not self._queue:
                    self._queue, self._in_order, self._last = queue, is_in_order(queue), None
                wait = awaited = self._outstanding(queue, pending) if pending else pending
                if not steps:
                    event = cl.enqueue_marker(queue, wait)
                for step in steps:
                    if not isinstance(step, Bound):
                        buffers[IMAGE], wait = export_image(queue, step, buffers[step.slot], wait)
                        continue
                    program, head, scaled, slots, local_bytes, global_size, local_size = step
                    if virtual:
                        # NVIDIA's driver remembers such an argument after it is replaced and freed.
                        program = Program(program.new_kernel(), program.max_group)
                    kernel = program.kernel
                    # set_arg tries every other type before bytes, which takes 7 us.
                    kernel._set_arg_buf(0, head + (scalars if scaled else PLAIN_SCALARS))
                    for index, slot in enumerate(slots, 1):
                        kernel.set_arg(index, buffers[slot])
                    if local_bytes != program.local_bytes:
                        kernel.set_arg(len(slots) + 1, cl.LocalMemory(local_bytes))
                        program.local_bytes = local_bytes
                    event = cl.enqueue_nd_range_kernel(
                        queue, kernel, global_size, local_size, None, wait or None
                    )
                    wait = () if self._in_order else (event,)
                    if scratch:
                        scratch.event = event
            except cl.Error as error:
                raise DeviceError(f"{self.profile.name} refused a launch: {error}") from error
            if self._borrowed or awaited or not counted:
                self._keep(event, [*buffers, *awaited])
            written[:] = (event,)
            self._last = event if self._in_order else None
            return event

    def _outstanding(self, queue: cl.CommandQueue, events: list[cl.Event]) -> list[cl.Event]:
        """The events to tell the queue of. Another queue starts only once it is flushed."""
        waiting = []
        for event in events:
            if event is self._last or event.command_execution_status == _COMPLETE:
                continue
            if event not in waiting:
                other = event.command_queue
                if other is not None and other != queue:
                    other.flush()
                waiting.append(event)
        return waiting

    def _keep(self, event: cl.Event, used: list[Any]) -> None:
        """Hold what is unsafe to drop before `event` is done.

        OpenCL does not count the users of pooled and shared virtual memory, and pyopencl blocks
        when the event of an unfinished copy from the host is dropped.
        """
        while self._borrowed and not is_pending(self._borrowed[0][0]):
            self._borrowed.popleft()
        if borrowed := [item for item in used if type(item) not in _COUNTED]:
            self._borrowed.append((event, borrowed))


def _store(cache: dict[Any, T], key: Hashable, value: T, limit: int) -> None:
    if len(cache) >= limit:
        # Halving keeps the newest entries at a constant cost for each one stored.
        for old in list(cache)[: limit // 2]:
            del cache[old]
    cache[key] = value


_engine = lru_cache(MAX_ENGINES)(Engine)
_engines_lock = threading.Lock()
_latest: tuple[cl.CommandQueue, Engine] | None = None


def engine_for(context: cl.Context, device: cl.Device) -> Engine:
    with _engines_lock:
        return _engine(context, device)


def engine_of(queue: cl.CommandQueue) -> Engine:
    global _latest
    latest = _latest
    if latest is None or latest[0] is not queue:
        latest = _latest = queue, engine_for(queue.context, queue.device)
    return latest[1]


def forget_plans() -> None:
    """Make later calls choose their configs again, as they must when the tuning entries change."""
    for engine in list(_engines):
        with engine.lock:
            engine.plans.clear()
