"""`clgemm check`."""

import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib import metadata
from typing import Any

import click
import pyopencl as cl

from clgemm.bench.isolation import ChildError, Isolated
from clgemm.bench.roofline import Limits, Speed, measure_limits, measure_speed, timed_shapes
from clgemm.bench.trials import trials
from clgemm.cli.common import (
    device_option,
    echo_json,
    json_option,
    print_table,
    shape_json,
    show_time,
)
from clgemm.device.discovery import all_devices, find_device, open_queue, profile_of


class _Runner:
    """Lives in the child process."""

    def __init__(self, device: int) -> None:
        self.queue = open_queue(all_devices()[device])

    def run(self, job: Callable[[cl.CommandQueue], Any]) -> Any:
        return job(self.queue)


def _versions(device: cl.Device) -> dict[str, str]:
    found = {"system": platform.platform(), "python": platform.python_version()}
    for name in ("clgemm", "pyopencl", "numpy"):
        with suppress(metadata.PackageNotFoundError):  # A checkout runs without being installed.
            found[name] = metadata.version(name)
    return found | {"opencl": device.version.strip()}


def _verdict(fault: str | None) -> str:
    return f"FAILED: {fault}" if fault else "ok"


def _speed_row(speed: Speed) -> list[str]:
    shape, seconds = speed.shape, speed.seconds
    fractions = speed.peak_share, speed.bandwidth_share
    shares = ("" if share is None else f"{share:.0%}" for share in fractions)
    rate = f"{shape.flops / seconds / 1e9:.1f}" if seconds else ""
    return [str(shape), shape.storage, show_time(seconds), rate, *shares, _verdict(speed.fault)]


def _describe_limits(limits: Limits) -> str:
    halves = f" ({limits.half_flops / 1e9:.1f} in float16)" if limits.half_flops else ""
    return (
        f"Measured: peak {limits.flops / 1e9:.1f} GFLOPS{halves}, "
        f"reads {limits.bandwidth / 1e9:.1f} GB/s, launch {show_time(limits.latency)}"
    )


@click.command()
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=60,
    show_default=True,
    help="Seconds after which a case counts as hung.",
)
@device_option
@json_option
def check(timeout: int, device: str | None, as_json: bool) -> None:
    """Run every kernel family against NumPy, and print a report for a ticket.

    The cases run in a child process, so one that crashes or hangs the driver stops no other.
    """

    def say(text: str = "", nl: bool = True) -> None:
        if not as_json:
            click.echo(text, nl=nl)

    def attempt(job: Callable[[cl.CommandQueue], Any]) -> tuple[Any, str | None]:
        """The job's result, or why there is none."""
        try:
            return child.call("run", job, limit=timeout), None
        except ChildError as error:
            return None, str(error)

    found = find_device(device)
    profile = profile_of(found)
    report: dict[str, Any] = {"versions": _versions(found), "device": asdict(profile)}
    for section in report.values():
        say(", ".join(f"{name}={value}" for name, value in section.items()) + "\n")
    faults, speeds = {}, []
    with Isolated(_Runner, all_devices().index(found)) as child:
        for name, trial in trials(profile).items():
            # The name comes first, so that it is there to read if the whole machine locks up.
            say(f"{name:<39} ", nl=False)
            wrong, failure = attempt(trial)
            faults[name] = wrong or failure
            say(_verdict(faults[name]))
        limits, faults["probes"] = attempt(measure_limits)
        say(f"{'probes':<39} {_verdict(faults['probes'])}")
        for shape in timed_shapes(limits) if limits else ():
            speed, failure = attempt(partial(measure_speed, shape, limits))
            speeds.append(speed or Speed(shape, fault=failure))
    failed = sum(map(bool, [*faults.values(), *(speed.fault for speed in speeds)]))
    if as_json:
        report["kernels"] = [{"name": name, "fault": fault} for name, fault in faults.items()]
        report["speeds"] = [speed._asdict() | shape_json(speed.shape) for speed in speeds]
        echo_json(report | {"limits": limits and limits._asdict(), "ok": not failed})
    elif limits:
        say(f"\n{_describe_limits(limits)}\n")
        headers = "Shape", "Storage", "Time", "GFLOPS", "Of peak", "Of bandwidth", "Result"
        print_table(headers, map(_speed_row, speeds), left=("Shape", "Storage", "Result"))
    if failed:
        raise click.ClickException(f"{failed} checks failed; please report the whole output")
    say(f"\nAll {len(faults) + len(speeds)} checks passed.")
