"""The process that builds, checks and times candidates, and that a bad one may take down."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, BinaryIO

from clgemm.api.gemm_object import Gemm
from clgemm.bench.timer import Contestant, Timing, sample, time_interleaved, wait_until_idle
from clgemm.bench.workload import Workload
from clgemm.core.config import GemmConfig, RhsInfo, rhs_fields
from clgemm.device.discovery import all_devices, open_queue, profile_of
from clgemm.selection.shapes import Shape

TURN = 0.003
# A GPU is timed on calls enqueued back to back, for about this long, as programs use it.
BURST_SECONDS = 0.001
MAX_BURST = 32


class Bench:
    """Its public methods are the requests that a Worker can make."""

    def __init__(self, device: int) -> None:
        self.queue = open_queue(all_devices()[device])
        self.burst = 1
        self._packed = lru_cache(maxsize=4)(self._pack)
        self._contestant = lru_cache(maxsize=6)(self._configure)
        self.work: Workload

    def load(self, shape: Shape) -> None:
        self._contestant.cache_clear()
        self._packed.cache_clear()
        vars(self).pop("work", None)
        self.work = Workload(shape, self.queue)
        self.burst = 1 if profile_of(self.queue.device).is_cpu else 0  # 0 until a call is timed
        _ = self.work.reference
        wait_until_idle()  # OpenBLAS's threads are still spinning.

    def _pack(self, layout: RhsInfo) -> Any:
        return self.work.b(GemmConfig("reshaped_rhs", **rhs_fields(layout)))

    def _configure(self, config: GemmConfig) -> Contestant:
        work, shape = self.work, self.work.shape
        b = self._packed(config.rhs_info) if shape.packed else work.b()
        gemm = Gemm().configure(
            work.a, b, out=work.out, mixed_precision=not shape.half_math, config=config
        )
        contestant = Contestant(partial(gemm.run, self.queue), self.queue.finish)
        sample(contestant)  # Some drivers finish compiling at the first launch.
        if not self.burst:
            self.burst = min(1 + int(BURST_SECONDS / sample(contestant)), MAX_BURST)
        return contestant

    def build(self, config: GemmConfig) -> tuple[float, float]:
        """The seconds that a config takes to get ready, and those of one call."""
        start = time.perf_counter()
        contestant = self._contestant(config)
        ready = time.perf_counter() - start
        return ready, sample(contestant)

    def race(self, configs: Sequence[GemmConfig], rounds: int) -> list[Timing]:
        contestants = dict(enumerate(map(self._contestant, configs)))
        return list(time_interleaved(contestants, TURN, rounds, self.burst, warm=False).values())

    def check(self, config: GemmConfig) -> str | None:
        """What is wrong with a config's result, if anything."""
        contestant = self._contestant(config)
        self.work.blank()
        sample(contestant)
        return self.work.reference.fault(self.work.result())


def _listen(source: BinaryIO, requests: "queue.Queue[Any]") -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)  # The tuner is gone. Do not outlive it, even in the middle of a hung launch.


def serve(device: int) -> None:
    """Answer pickled (method, arguments) on standard input with (error, value)."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.
    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    bench = Bench(device)
    while True:
        method, arguments = requests.get()
        reply: tuple[str | None, Any]
        try:
            reply = None, getattr(bench, method)(*arguments)
        except Exception as error:
            reply = str(error) or type(error).__name__, None
        pickle.dump(reply, replies)
        replies.flush()
