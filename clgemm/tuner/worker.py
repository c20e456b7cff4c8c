"""The tuner's handle on its child process: every request has a time limit."""

import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

import pyopencl as cl

from clgemm.bench.timer import Timing
from clgemm.core.config import GemmConfig
from clgemm.core.errors import DeviceError, ValidationError
from clgemm.device.discovery import all_devices, describe
from clgemm.selection.shapes import Shape

# Not multiprocessing, which would run the caller's main module again.
BOOT = "from clgemm.tuner.child import serve; serve(int(sys.argv[1]))"
_SLOWEST_FLOPS = 2e8
_START_SECONDS = 120


class CandidateError(DeviceError):
    """A request failed, killed the child or ran out of time."""


class Worker:
    """Starts a child when it needs one, and another after each failure."""

    def __init__(self, device: cl.Device) -> None:
        if device not in all_devices():
            raise ValidationError(f"{describe(device)} is not one that `clgemm devices` lists")
        self.device = all_devices().index(device)
        self.shape: Shape | None = None  # what requests are about
        self._loaded: Shape | None = None
        self._process: Any = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @property
    def patience(self) -> float:
        """The time limit for a config that is expected to work."""
        return _START_SECONDS + (self.shape.flops / _SLOWEST_FLOPS if self.shape else 0)

    def build(self, config: GemmConfig, limit: float | None = None) -> tuple[float, float]:
        ready, seconds = self._request("build", (config,), limit)
        return ready, seconds

    def race(
        self, configs: Sequence[GemmConfig], rounds: int, limit: float | None = None
    ) -> list[Timing]:
        return list(self._request("race", (configs, rounds), limit))

    def check(self, config: GemmConfig, limit: float | None = None) -> None:
        if fault := self._request("check", (config,), limit):
            self.stop()  # A kernel that is wrong may also have written outside its output.
            raise CandidateError(fault)

    def stop(self) -> None:
        process, self._process, self._loaded = self._process, None, None
        if process:
            process.kill()
            with suppress(OSError):
                process.stdin.close()
            # A process stuck in a kernel driver cannot be reaped.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            self._log.close()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        code = f"import sys; sys.path[:] = sys.argv[2:]\n{BOOT}"
        command = [sys.executable, "-c", code, str(self.device), *map(str, sys.path)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        self._replies: queue.Queue[Any] = queue.Queue()
        arguments = self._process.stdout, self._replies
        threading.Thread(target=_relay, args=arguments, daemon=True).start()

    def _request(self, method: str, arguments: tuple[Any, ...], limit: float | None) -> Any:
        if not self._process:
            self._start()
        if self._loaded != self.shape:
            self._exchange("load", (self.shape,), self.patience)
            self._loaded = self.shape
        return self._exchange(method, arguments, limit or self.patience)

    def _exchange(self, method: str, arguments: tuple[Any, ...], limit: float) -> Any:
        with suppress(OSError):  # If the child is dead, its missing reply says so.
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
        try:
            reply = self._replies.get(timeout=limit)
        except queue.Empty:
            reply = f"no answer in {limit:.0f} s", None
        if reply is None:
            self._log.seek(0)
            words = self._log.read().decode(errors="replace").strip()[-300:]
            reply = f"the process died. {words}".strip(), None
        error, value = reply
        if error:
            self.stop()  # After an error some drivers fail every later call.
            raise CandidateError(error)
        return value


def _relay(source: IO[bytes], replies: "queue.Queue[Any]") -> None:
    with source, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(source))
    replies.put(None)
