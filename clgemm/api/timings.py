"""What `CommandBuffer.profile` gives: each call's time on the device."""

from typing import NamedTuple

import pyopencl as cl

from clgemm.core.config import GemmConfig
from clgemm.runtime.executor import Call
from clgemm.runtime.recording import Recording, UserLaunch


class CallTiming(NamedTuple):
    name: str  # the function's, or that of the user's kernel
    shape: tuple[int, ...]  # M, N, K and the batch; else the result's shape, or the global size
    config: GemmConfig | None
    launches: int
    seconds: float


class Timings(list[CallTiming]):
    """In the order of the calls. It prints as a table."""

    @property
    def seconds(self) -> float:
        return sum(call.seconds for call in self)

    def __str__(self) -> str:
        rows = [("Call", "Shape", "Config", "Launches", "Microseconds", "Share")]
        total = self.seconds
        for name, shape, config, launches, seconds in self:
            blocks = f"{config.body} {config.m0}x{config.n0 * config.n_blocks}" if config else ""
            figures = str(launches), f"{seconds * 1e6:.1f}", f"{seconds / (total or 1):.1%}"
            rows.append((name, "x".join(map(str, shape)), blocks, *figures))
        launches = sum(call.launches for call in self)
        rows.append(("Total", "", "", str(launches), f"{total * 1e6:.1f}", ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{size}}}" for side, size in zip("<<<>>>", widths, strict=True))
        return "\n".join(line.format(*row).rstrip() for row in rows)


def _describe(call: Call | UserLaunch) -> tuple[str, tuple[int, ...], GemmConfig | None]:
    if isinstance(call, UserLaunch):
        kernel, global_size, _ = call.command
        return kernel.function_name, tuple(global_size or ()), None
    job, plan = call.executable.job, call.executable.plan
    name = job.planner.__name__.removeprefix("plan_")
    if not plan.choices:
        return name, plan.result.shape, None
    problem, config = plan.choices[-1]
    return name, problem.sizes, config


def time_calls(recording: Recording, queue: cl.CommandQueue) -> Timings:
    timed = cl.CommandQueue(
        queue.context, queue.device, cl.command_queue_properties.PROFILING_ENABLE
    )
    events: list[cl.Event] = []
    recording.run(timed, [cl.enqueue_marker(queue)], events).wait()
    timings, start = Timings(), 0
    for call, end in zip(recording.calls, recording.ends, strict=True):
        nanoseconds = sum(event.profile.end - event.profile.start for event in events[start:end])
        timings.append(CallTiming(*_describe(call), call.launches, nanoseconds / 1e9))
        start = end
    return timings
