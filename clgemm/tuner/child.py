"""What the tuner's child process does: it builds, checks and times candidates.

A product is timed as a network meets it. A sample first pushes everything out of the caches. Then
it runs a few products in one command buffer, each with weights of its own. Before each, another
kernel writes A and reads other data. One product in a loop would favour configs that reread cached
weights, and on a CPU those that never wake a second core.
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
from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, RhsInfo, rhs_fields
from clgemm.device.discovery import all_devices, open_queue
from clgemm.runtime.engine import engine_of
from clgemm.runtime.memory import allocate
from clgemm.runtime.sources import Source
from clgemm.selection.shape import Shape
from clgemm.tuner.convolutions import workload_for

# A sample has enough products to last this long, within a limit on their count and their weights.
BURST_SECONDS, MAX_BURST, MAX_BURST_WEIGHTS = 0.002, 32, 2**25
# What the kernel in between reads: enough to wake every core of a CPU, as a neighbour's weights do.
_NEIGHBOUR_WORDS = 2**16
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
        contents = np.ones(size, np.uint8)
        self._ballast = allocate(self.queue.context, self.engine.profile, size, contents)
        self._evict = CommandBuffer(self.queue)
        self._surround(self._evict, range(size // 4), None)
        self.work: Workload

    def _surround(self, commands: CommandBuffer, reads: range, operand: cl.Buffer | None) -> None:
        """Read these words of the ballast, and write the operand."""
        options = {"STRIDE": _SECTOR_WORDS}
        program = self.engine.program(Source.of("surround", ("surroundings",), options))
        writes, group = operand.size // 4 if operand else 0, min(256, program.max_group)
        items = round_up(ceil_div(max(len(reads), writes), _SECTOR_WORDS), group)
        first, count, written, zero = map(np.uint32, (reads.start, len(reads), writes, 0))
        arguments = self._ballast, first, count, operand, written, zero
        commands.launch(program.new_kernel(), (items,), (group,), *arguments)

    def load(self, shape: Shape) -> None:
        self._contestant.cache_clear()
        self._weights.cache_clear()
        vars(self).pop("work", None)
        self.work = workload_for(shape, self.queue)
        self.burst = 0  # until a call is timed
        self._between = 0.0  # the seconds of a sample without its products
        _ = self.work.reference
        wait_until_idle()  # OpenBLAS's threads are still spinning.

    def _new_weights(self, layout: RhsInfo | None) -> list[Any]:
        config = GemmConfig("reshaped_rhs", **rhs_fields(layout)) if layout else None
        return [self.work.new_b(config) for _ in range(self.burst or 1)]

    def _burst_of(self, config: GemmConfig | None) -> Contestant:
        """With no config, only the kernels in between."""
        work, commands = self.work, CommandBuffer(self.queue)
        for index in range(self.burst or 1):
            start = index * _NEIGHBOUR_WORDS
            self._surround(commands, range(start, start + _NEIGHBOUR_WORDS), work.a.base_data)
            if config:
                weights = self._weights(config.rhs_info if work.shape.packed else None)
                work.multiply(weights[index], config, commands)
        contestant = Contestant(commands.run, self.queue.finish, lambda: self._evict.run().wait())
        sample(contestant)  # Some drivers finish compiling at the first launch.
        return contestant

    def _record(self, config: GemmConfig) -> Contestant:
        """A shape's first config settles how long its samples are."""
        if not self.burst:
            (_, n, k, batch), seconds = self.work.shape.sizes, sample(self._burst_of(config))
            most = min(MAX_BURST, max(1, MAX_BURST_WEIGHTS // (n * k * batch)))
            self.burst = min(1 + int(BURST_SECONDS / seconds), most)
            self._weights.cache_clear()
            self._between = min(time_once_each([self._burst_of(None)], 5)[0].turns)
        return self._burst_of(config)

    def _net(self, seconds: float) -> float:
        """One product's part of a sample. Noise cannot bring it to nothing."""
        return max(seconds - self._between, seconds / 4) / self.burst

    def build(self, config: GemmConfig) -> tuple[float, float]:
        """The seconds that a config takes to get ready, and those of one call."""
        start = time.perf_counter()
        self._contestant(config)
        return time.perf_counter() - start, self.race([config], 1)[0].seconds

    def race(self, configs: Sequence[GemmConfig], rounds: int) -> list[Timing]:
        timings = time_once_each([*map(self._contestant, configs)], rounds)
        return [Timing(tuple(map(self._net, timing.turns))) for timing in timings]

    def check(self, config: GemmConfig) -> str | None:
        """What is wrong with a config's result, if anything."""
        contestant = self._contestant(config)
        self.work.blank()
        sample(contestant)
        return self.work.reference.fault(self.work.result())
