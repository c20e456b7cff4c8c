"""An object that lives in a child process, so that a driver's crash or hang costs one request."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from clgemm.core.errors import DeviceError

# Not multiprocessing, which would run the caller's main module again.
BOOT = "from clgemm.bench.isolation import serve; serve()"
START_SECONDS = 120


class ChildError(DeviceError):
    """A request failed, killed the child or ran out of time."""


class Isolated:
    """Calls the methods of `make(*arguments)`. After a failure, the next call starts a new child.

    `make`, the arguments and the results are pickled.
    """

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._recipe = make, arguments
        self.process: Any = None

    def __enter__(self) -> "Isolated":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def call(self, method: str, *arguments: object, limit: float) -> Any:
        """The method's result within `limit` seconds, or a ChildError."""
        self.start()
        return self._exchange((method, arguments), limit)

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            process.kill()
            with suppress(OSError):
                process.stdin.close()
            # A process stuck in a kernel driver cannot be reaped.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            self._log.close()

    def start(self) -> None:
        """Start the child now, unless it is running."""
        if self.process:
            return
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        code = f"import sys; sys.path[:] = sys.argv[1:]\n{BOOT}"
        command, pipe = [sys.executable, "-c", code, *map(str, sys.path)], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        self._replies: queue.Queue[Any] = queue.Queue()
        arguments = self.process.stdout, self._replies
        threading.Thread(target=_relay, args=arguments, daemon=True).start()
        self._exchange(self._recipe, START_SECONDS)

    def _exchange(self, request: object, limit: float) -> Any:
        with suppress(OSError):  # If the child is dead, its missing reply says so.
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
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
            raise ChildError(error)
        return value


def _relay(source: IO[bytes], replies: "queue.Queue[Any]") -> None:
    with source, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(source))
    replies.put(None)


def _listen(source: IO[bytes], requests: "queue.Queue[Any]") -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)  # The parent is gone. Do not outlive it, even in the middle of a hung launch.


def serve() -> None:
    """The child: make the object, then answer each (method, arguments) with (error, value)."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.
    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    served = None
    while True:
        action, arguments = requests.get()
        error = value = None
        try:
            if served is None:
                served = action(*arguments)
            else:
                value = getattr(served, action)(*arguments)
        except Exception as raised:
            error = str(raised) or type(raised).__name__
        pickle.dump((error, value), replies)
        replies.flush()
