"""Calls whose arguments are set once, so that running them again costs only the launches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.device.forking import require_same_process
from clgemm.runtime.engine import Engine
from clgemm.runtime.executor import Call, Command, Events, Footprint, commands_of, observers, submit
from clgemm.runtime.ledger import LEDGER, Run, Use, order_of
from clgemm.runtime.scratch import Scratch

# A CPU's threads take the core that is enqueueing. A run of this many launches is held back until
# all are enqueued, which gains a language model up to 12% and would cost a shorter network 7%.
_HELD_BACK = 100


class UserLaunch(NamedTuple):
    """A kernel of the user's, with arguments of its own."""

    command: Command
    arguments: Sequence[Any]
    footprint: Footprint
    launches: int = 1


class Recording:
    """It keeps its buffers alive, and its calls share one scratch."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.calls: list[Call | UserLaunch] = []
        self.scratch = Scratch(engine.context, engine.profile)
        self.commands: list[Command] = []  # empty until the first run

    def add(self, call: Call | UserLaunch) -> None:
        with LEDGER.lock:
            if isinstance(call, Call):
                self.scratch.provide(call.executable.plan.scratch)
            self.commands = []
            self.calls.append(call)

    def _prepare(self) -> list[Command]:
        """Left until the first run, when the scratch has stopped growing."""
        commands: list[Command] = []
        self.ends: list[int] = []  # of each call's commands
        self._buffers = []
        for call in self.calls:
            if isinstance(call, Call):
                buffers = call.buffers | self.scratch.provide(call.executable.plan.scratch)
                commands += commands_of(call, buffers, own_kernels=True)
                self._buffers.append(buffers)
            else:
                commands.append(call.command)
            self.ends.append(len(commands))
        prints = [call.footprint for call in self.calls]
        # Each run also writes a byte that stands for the recording, so none overtakes another.
        own: Use = (-id(self), 0, 1, True)
        self._uses = [own, *dict.fromkeys(use for each in prints for use in each.uses)]
        self._held = [item for each in prints for item in each.held]
        written = {id(events): events for each in prints for events in each.written}
        read = {id(events): events for each in prints for events in each.read}
        self._written = list(written.values())
        self._read = [events for key, events in read.items() if key not in written]
        # The operands' events as the last run left them: those are no news to the next.
        self._events = self._written + self._read
        self._last: Events = []
        self._seen = [self._last] * len(written) + [[] for _ in self._read]
        self.commands = commands
        return commands

    def run(self, queue: cl.CommandQueue, wait: Events, trace: Events | None = None) -> cl.Event:
        require_same_process()
        engine = self.engine
        for observer in observers:
            for call in self.calls:
                if isinstance(call, Call):
                    observer(call.executable.plan)
        with LEDGER.lock:
            commands = self.commands or self._prepare()
            changed = []
            if self._events != self._seen:
                pairs = zip(self._events, self._seen, strict=True)
                changed = [(events[:], seen) for events, seen in pairs if events != seen]
                wait += [event for events, _ in changed for event in events]
            run = Run(queue, order_of(queue), self._uses)
            try:
                if len(commands) >= _HELD_BACK and engine.profile.is_cpu:
                    run.gate = cl.UserEvent(engine.context)
                    wait.append(run.gate)
                event = submit(engine, run, commands, self._held, wait, (), trace)
            finally:
                if run.gate is not None:
                    run.open_gate()
            for events, seen in changed:
                seen[:] = events
            self._last[:] = (event,)
            for events in self._written:
                events[:] = self._last
        return event
