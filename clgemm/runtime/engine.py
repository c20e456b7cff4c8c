"""The programs, plans and scratch of one device in one context."""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import pyopencl as cl

from clgemm.device.discovery import profile_of
from clgemm.device.forking import require_same_process
from clgemm.runtime import programs
from clgemm.runtime.images import Export
from clgemm.runtime.launch import Launch, Triple, fit_group
from clgemm.runtime.ledger import LEDGER
from clgemm.runtime.memory import allocate
from clgemm.runtime.plans import Job, Plan
from clgemm.runtime.programs import Program
from clgemm.runtime.scratch import ScratchPool
from clgemm.runtime.sources import Source
from clgemm.runtime.structs import Packed

T = TypeVar("T")

# Programs keep their context alive, so the engines of dropped contexts have to age out.
MAX_ENGINES = 8
MAX_PROGRAMS = 512
MAX_PLANS = 4096

_engines: "WeakSet[Engine]" = WeakSet()


class Bound(NamedTuple):
    """A launch with its program built, its sizes settled and its arguments sorted by kind."""

    launch: Launch
    program: Program
    structs: list[tuple[int, Packed]]  # each with its index among the kernel's arguments
    buffers: list[tuple[int, str]]
    nulls: list[int]
    global_size: Triple
    local_size: Triple


class Executable(NamedTuple):
    """A plan with all that it needs built, so that a failed build leaves nothing half enqueued."""

    job: Job
    plan: Plan
    steps: list[Bound | Export]
    constants: dict[str, cl.Buffer]


class Engine:
    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context, self.device, self.profile = context, device, profile_of(device)
        self.programs: dict[tuple[Source, str], Program] = {}
        self.plans: dict[Hashable, Any] = {}
        self.pool = ScratchPool(context, self.profile)
        self.unflushed = 0  # launches
        self._build_lock = threading.Lock()
        _engines.add(self)

    @cached_property
    def aside(self) -> cl.CommandQueue:
        """A queue for work that its caller waits for, and that waits for none of the user's."""
        return cl.CommandQueue(self.context, self.device)

    def program(self, source: Source) -> Program:
        key = source, self.profile.build_options
        program = self.programs.get(key)
        if program is None:
            with self._build_lock:
                program = self.programs.get(key)
                program = program or programs.build(self.context, self.device, source)
                store(self.programs, key, program, MAX_PROGRAMS)
        return program

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for each of the most recent keys."""
        plan: T | None = self.plans.get(key)
        if plan is None:
            plan = make()
            with LEDGER.lock:
                store(self.plans, key, plan, MAX_PLANS)
        return plan

    def build(self, job: Job, plan: Plan) -> Executable:
        steps = [step if isinstance(step, Export) else self._bind(step) for step in plan.steps]
        constants = {
            name: allocate(self.context, self.profile, len(contents), contents)
            for name, contents in plan.constants.items()
        }
        return Executable(job, plan, steps, constants)

    def _bind(self, launch: Launch) -> Bound:
        program = self.program(launch.source)
        structs, buffers, nulls = [(0, launch.problem)], [], []
        for index, argument in enumerate(launch.arguments, 1):
            if argument is None:
                nulls.append(index)
            elif isinstance(argument, str):
                buffers.append((index, argument))
            else:
                structs.append((index, argument))
        sizes = fit_group(launch, program.max_group, self.profile)
        return Bound(launch, program, structs, buffers, nulls, *sizes)


def store(cache: dict[Any, T], key: Hashable, value: T, limit: int) -> None:
    if len(cache) >= limit:
        # Halving keeps the newest entries at a constant cost for each one stored.
        for old in list(cache)[: limit // 2]:
            del cache[old]
    cache[key] = value


_engine = lru_cache(MAX_ENGINES)(Engine)
_engines_lock = threading.Lock()
_latest: tuple[cl.CommandQueue, Engine] | None = None


def engine_for(context: cl.Context, device: cl.Device) -> Engine:
    require_same_process()
    with _engines_lock:
        return _engine(context, device)


def engine_of(queue: cl.CommandQueue) -> Engine:
    global _latest
    require_same_process()
    latest = _latest
    if latest is None or latest[0] is not queue:
        latest = _latest = queue, engine_for(queue.context, queue.device)
    return latest[1]


def forget_plans() -> None:
    """Make later calls choose their configs again, as they must when the tuning entries change."""
    with LEDGER.lock:
        for engine in list(_engines):
            engine.plans.clear()


def release_scratch() -> int:
    """Give back the scratch memory that calls share, and return its size in bytes.

    It is safe at any time: memory that a device is still using is freed when it is done.
    """
    require_same_process()
    with LEDGER.lock:
        LEDGER.release()
        pools = [engine.pool for engine in list(_engines)]
        size = sum(scratch.nbytes for pool in pools for scratch in pool.members)
        for pool in pools:
            pool.members = []
    return size
