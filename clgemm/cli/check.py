"""`clgemm check`."""

import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import click
import pyopencl as cl

from clgemm.bench.trials import Speed, measure_limits, run_trial, speeds, trials
from clgemm.cli.common import (
    device_option,
    echo_json,
    json_option,
    print_table,
    queue_for,
    shape_json,
    show_time,
)
from clgemm.device.discovery import profile_of


def _versions(device: cl.Device) -> dict[str, str]:
    found = {"system": platform.platform(), "python": platform.python_version()}
    for name in ("clgemm", "pyopencl", "numpy"):
        with suppress(metadata.PackageNotFoundError):  # A checkout runs without being installed.
            found[name] = metadata.version(name)
    return found | {"opencl": device.version.strip()}


def _speed_row(speed: Speed) -> list[str]:
    shape, seconds = speed.shape, speed.seconds
    shares = ("" if share is None else f"{share:.0%}" for share in speed[2:4])
    rate = f"{shape.flops / seconds / 1e9:.1f}" if seconds else ""
    result = f"FAILED: {speed.fault}" if speed.fault else "ok"
    return [str(shape), shape.storage, show_time(seconds), rate, *shares, result]


def _run_trials(queue: cl.CommandQueue, say: Callable[..., None]) -> dict[str, str | None]:
    faults = {}
    for name, trial in trials(profile_of(queue.device)).items():
        # The name comes first, so that it is there to read if the driver crashes.
        say(f"{name:<36}", nl=False)
        faults[name] = fault = run_trial(trial, queue)
        say(f"FAILED: {fault}" if fault else "ok")
    return faults


@click.command()
@device_option
@json_option
def check(device: str | None, as_json: bool) -> None:
    """Run every kernel family against NumPy, and print a report for a ticket."""

    def say(text: str = "", nl: bool = True) -> None:
        if not as_json:
            click.echo(text, nl=nl)

    queue = queue_for(device)
    profile = profile_of(queue.device)
    report: dict[str, Any] = {"versions": _versions(queue.device), "device": asdict(profile)}
    for section in report.values():
        say(", ".join(f"{name}={value}" for name, value in section.items()) + "\n")
    faults = _run_trials(queue, say)
    limits = measure_limits(queue)
    halves = f" ({limits.half_flops / 1e9:.1f} in float16)" if limits.half_flops else ""
    say(
        f"\nMeasured: peak {limits.flops / 1e9:.1f} GFLOPS{halves}, "
        f"reads {limits.bandwidth / 1e9:.1f} GB/s, launch {show_time(limits.latency)}\n"
    )
    timed = list(speeds(queue, limits))
    failed = sum(map(bool, [*faults.values(), *(speed.fault for speed in timed)]))
    if as_json:
        report["kernels"] = [{"name": name, "fault": fault} for name, fault in faults.items()]
        report["speeds"] = [speed._asdict() | shape_json(speed.shape) for speed in timed]
        echo_json(report | {"limits": limits._asdict(), "ok": not failed})
    else:
        headers = "Shape", "Storage", "Time", "GFLOPS", "Of peak", "Of bandwidth", "Result"
        print_table(headers, map(_speed_row, timed), left=("Shape", "Storage", "Result"))
    if failed:
        raise click.ClickException(f"{failed} checks failed; please report the whole output")
    say(f"\nAll {len(faults) + len(timed)} checks passed.")
