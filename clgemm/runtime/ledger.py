"""What the devices are still doing for clgemm: which bytes they use, and what must stay alive.

A pyopencl array's `.events` records its writes alone, and two arrays or matrices over one buffer
do not share them. So each run is entered here, and waits for those that it conflicts with.
"""

import atexit
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.device.forking import require_same_process

# An allocation, the first byte and the one after the last, and whether they are written.
Use = tuple[int, int, int, bool]

COMPLETE = cl.command_execution_status.COMPLETE
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_LEAST_SWEEP = 32
_EXIT_SECONDS, _IDLE_SECONDS = 30, 1


def is_pending(event: cl.Event) -> bool:
    """A failed command has a negative status, and nothing may wait for it."""
    return bool(event.command_execution_status > COMPLETE)


def order_of(queue: cl.CommandQueue) -> int | None:
    """Commands with the same order run one after another. An out-of-order queue has none."""
    return None if queue.properties & _OUT_OF_ORDER else queue.int_ptr


class Run:
    """The commands of one call or command buffer."""

    __slots__ = ("event", "gate", "is_whole", "order", "queue", "uses")

    def __init__(self, queue: cl.CommandQueue, order: int | None, uses: Sequence[Use]) -> None:
        self.queue, self.order, self.uses = queue, order, uses
        self.event: Any = None  # of the last command; None while they are being enqueued
        self.gate: Any = None  # a user event that holds them back until then
        self.is_whole = False  # whether all were enqueued, behind every run that they conflict with

    def open_gate(self) -> None:
        if self.gate is not None and is_pending(self.gate):
            self.gate.set_status(COMPLETE)

    @property
    def is_pending(self) -> bool:
        return self.event is None or bool(self.event.command_execution_status > COMPLETE)


class _Index:
    """The reads and the writes of the first `count` runs, by allocation."""

    def __init__(self) -> None:
        self.count = 0
        self._reads: dict[int, list[tuple[int, int, Run]]] = {}
        self._writes: dict[int, list[tuple[int, int, Run]]] = {}

    def extend(self, runs: list[Run]) -> None:
        for run in runs[self.count :]:
            for allocation, low, high, writes in run.uses if run.is_pending else ():
                if writes and run.is_whole:
                    # It waited for the uses that it covers, so it can stand for them.
                    for index in self._reads, self._writes:
                        uses = index.get(allocation, ())
                        index[allocation] = [
                            use for use in uses if use[0] < low or high < use[1] or use[2] is run
                        ]
                index = self._writes if writes else self._reads
                index.setdefault(allocation, []).append((low, high, run))
            self.count += 1

    def conflicts(self, run: Run) -> list[cl.Event]:
        found: dict[Run, None] = {}
        for allocation, low, high, writes in run.uses:
            for index in (self._writes, self._reads) if writes else (self._writes,):
                for other_low, other_high, other in index.get(allocation, ()):
                    if other_low < high and low < other_high:
                        found[other] = None
        unordered = (other for other in found if run.order is None or other.order != run.order)
        return [other.event for other in unordered if other.is_pending]


class Ledger:
    """Its callers hold `lock`, as does whoever sets a shared kernel's arguments and enqueues it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._runs: list[Run] = []
        self._sweep_at = _LEAST_SWEEP
        self._held: deque[tuple[Run, Sequence[Any]]] = deque()
        # A program with one in-order queue never needs it, so it catches up when the order changes.
        self._index = _Index()

    def enter(self, run: Run, held: Sequence[Any]) -> list[cl.Event]:
        """Enter a run before any of it is enqueued, and return the events that it must wait for.

        `held` then outlives the run's commands, whatever exception cuts their enqueueing short.
        """
        if self._runs and self._runs[-1].event is None:
            self.close_abandoned()
        if len(self._runs) >= self._sweep_at:
            self._sweep()
        while self._held and not self._held[0][0].is_pending:
            self._held.popleft()
        runs, index = self._runs, self._index
        if runs and (run.order is None or run.order != runs[-1].order):
            index.extend(runs)
        conflicts = index.conflicts(run) if index.count else []
        if len(runs) > index.count and runs[-1].order == run.order and runs[-1].uses == run.uses:
            runs[-1] = run  # A repeat follows the run before it, and so stands for both.
        else:
            runs.append(run)
        if held:
            self.hold(run, held)
        return conflicts

    def latest_on(self, order: int | None) -> cl.Event | None:
        """The latest run's event, if a run with this order follows it without being told to."""
        if self._runs and order is not None and (run := self._runs[-1]).order == order:
            event: cl.Event | None = run.event
            return event
        return None

    def hold(self, run: Run, held: Sequence[Any]) -> None:
        self._held.append((run, held))

    def close_abandoned(self) -> None:
        """Give a run that an exception cut short an event that follows all that it enqueued."""
        if self._runs and (run := self._runs[-1]).event is None:
            run.open_gate()
            run.event = cl.enqueue_marker(run.queue)

    def release(self) -> None:
        """Let go of finished runs, and of what they held."""
        self.close_abandoned()
        self._sweep()

    def _pending(self) -> list[Run]:
        """A status is slow to ask for. A run that is complete answers for those before it."""
        pending, complete = [], set()
        for run in reversed(self._runs):
            if run.order not in complete:
                status = run.event.command_execution_status
                if status > COMPLETE:
                    pending.append(run)
                elif status == COMPLETE and run.order is not None:
                    complete.add(run.order)
        return pending[::-1]

    def _sweep(self) -> None:
        pending = self._pending()
        index = _Index()
        if len({run.order for run in pending}) > 1:
            index.extend(pending)
        self._held = deque(entry for entry in self._held if entry[0].is_pending)
        self._runs, self._index, self._sweep_at = pending, index, 2 * len(pending) + _LEAST_SWEEP

    def wait_at_exit(self) -> None:
        """A CPU driver that is still compiling crashes when its libraries are unloaded.

        Work that is held back for good uses no processor time, and is not waited for.
        """
        with suppress(DeviceError, cl.Error):
            require_same_process()
            self.close_abandoned()
            began = idle_since = time.monotonic()
            while any(run.is_pending for run in self._runs):
                used = time.process_time()
                time.sleep(0.02)
                now = time.monotonic()
                if time.process_time() - used > 0.002:
                    idle_since = now
                if now - began > _EXIT_SECONDS or now - idle_since > _IDLE_SECONDS:
                    return


LEDGER = Ledger()
atexit.register(LEDGER.wait_at_exit)
