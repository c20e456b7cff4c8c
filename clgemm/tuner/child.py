"""What the tuner's child process does: it builds, checks and times candidates.

A product is timed as a network meets it. A sample first pushes everything out of the caches. Then
it runs a few products in one command buffer, each with weights of its own, and each after another
kernel has written its A. One product in a loop would favour configs that reread cached weights.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.command_buffer import CommandBuffer
from clgemm.bench.timer import Contestant, Timing, sample, time_once_each, wait_until_idle
from clgemm.bench.workload import Workload
from clgemm.core.checks import round_up
from clgemm.core.config import GemmConfig, RhsInfo, rhs_fields
from clgemm.device.discovery import all_devices, open_queue
from clgemm.runtime.engine import engine_of
from clgemm.runtime.memory import allocate
from clgemm.runtime.sources import Source
from clgemm.selection.shape import Shape
from clgemm.tuner.convolutions import workload_for

# A sample has enough products to last this long, within a limit on their count and their weights.
BURST_SECONDS, MAX_BURST, MAX_BURST_WEIGHTS = 0.001, 16, 2**24
_SECTOR_WORDS = 8  # the least that any cache fetches at once


def is_cpu(device: cl.Device) -> bool:
    """What the hardware is, whichever family's rules its profile has."""
    return device.type == cl.device_type.CPU


def _bytes_past_cache(device: cl.Device) -> int:
    """A GPU reports only its first cache. A phone's last has a few MiB, and a card's up to 100."""
    if is_cpu(device):
        size = min(max(2 * device.global_mem_cache_size, 2**24), 2**27)
    else:
        size = 2**24 if device.host_unified_memory else 2**27
    return min(size, device.max_mem_alloc_size)


class Bench:
    """Its public methods are the requests that a Worker can make."""

    def __init__(self, device: int) -> None:
        self.queue = open_queue(all_devices()[device])
        self.engine = engine_of(self.queue)
        self._weights = lru_cache(maxsize=4)(self._new_weights)
        self._contestant = lru_cache(maxsize=6)(self._record)
        size = _bytes_past_cache(self.queue.device)
        ballast = allocate(self.queue.context, self.engine.profile, size, np.ones(size, np.uint8))
        self._evict = CommandBuffer(self.queue)
        self._touch(self._evict, ballast, writes=False)
        self.work: Workload

    def _touch(self, commands: CommandBuffer, buffer: cl.Buffer, writes: bool) -> None:
        options = {"STRIDE": _SECTOR_WORDS, "WRITES": writes}
        program = self.engine.program(Source.of("touch", ("surroundings",), options))
        count, group = buffer.size // (4 * _SECTOR_WORDS), min(256, program.max_group)
        sizes = (round_up(max(count, 1), group),), (group,)
        commands.launch(program.new_kernel(), *sizes, buffer, np.uint32(count), np.uint32(0))

    def load(self, shape: Shape) -> None:
        self._contestant.cache_clear()
        self._weights.cache_clear()
        vars(self).pop("work", None)
        self.work = workload_for(shape, self.queue)
        self.burst = 0  # until a call is timed
        _ = self.work.reference
        wait_until_idle()  # OpenBLAS's threads are still spinning.

    def _new_weights(self, layout: RhsInfo | None) -> list[Any]:
        config = GemmConfig("reshaped_rhs", **rhs_fields(layout)) if layout else None
        return [self.work.new_b(config) for _ in range(self.burst or 1)]

    def _record(self, config: GemmConfig) -> Contestant:
        work, commands = self.work, CommandBuffer(self.queue)
        for b in self._weights(config.rhs_info if work.shape.packed else None):
            self._touch(commands, work.a.base_data, writes=True)
            work.multiply(b, config, commands)
        contestant = Contestant(commands.run, self.queue.finish, lambda: self._evict.run().wait())
        sample(contestant)  # Some drivers finish compiling at the first launch.
        if self.burst:
            return contestant
        _, n, k, batch = work.shape.sizes
        most = min(MAX_BURST, max(1, MAX_BURST_WEIGHTS // (n * k * batch)))
        self.burst = min(1 + int(BURST_SECONDS / sample(contestant)), most)
        self._weights.cache_clear()
        return self._record(config)

    def build(self, config: GemmConfig) -> tuple[float, float]:
        """The seconds that a config takes to get ready, and those of one call."""
        start = time.perf_counter()
        self._contestant(config)
        return time.perf_counter() - start, self.race([config], 1)[0].seconds

    def race(self, configs: Sequence[GemmConfig], rounds: int) -> list[Timing]:
        timings = time_once_each([*map(self._contestant, configs)], rounds)
        return [Timing(tuple(turn / self.burst for turn in timing.turns)) for timing in timings]

    def check(self, config: GemmConfig) -> str | None:
        """What is wrong with a config's result, if anything."""
        contestant = self._contestant(config)
        self.work.blank()
        sample(contestant)
        return self.work.reference.fault(self.work.result())
