"""Measure the tuner against its targets. docs/tuning.md gives the method and the figures.

scripts/python benchmarks/tuner_targets.py networks [--budget SECONDS] [--mali] [NAMES...]
scripts/python benchmarks/tuner_targets.py rehearsal [--seconds SECONDS] [--proper] [NAMES...]
scripts/python benchmarks/tuner_targets.py sweep FOLDER    # slow: it builds 300 programs
scripts/python benchmarks/tuner_targets.py search FOLDER [--poor] [SHAPES...]
scripts/python benchmarks/tuner_targets.py defaults [SHAPES...]
scripts/python benchmarks/tuner_targets.py nearest
scripts/python benchmarks/tuner_targets.py lookup
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from unittest.mock import patch

import click
import pyopencl as cl
from figures import missed, report
from tuner_networks import EXAMPLES, NETWORKS

import clgemm
import clgemm.tuner
from clgemm import GemmConfig, Shape
from clgemm.bench import isolation
from clgemm.bench.isolation import ChildError
from clgemm.bench.timer import Contestant, time_interleaved
from clgemm.bench.workload import Workload
from clgemm.cli.common import show_config, show_time
from clgemm.device.discovery import profile_of
from clgemm.device.profiles import Profile
from clgemm.runtime.engine import engine_of
from clgemm.selection import database, heuristics
from clgemm.selection.choice import choose
from clgemm.selection.entries import Entry
from clgemm.selection.shapes import read_shapes
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from clgemm.tuner.worker import Worker

# One row, a few rows, a batch, a shallow K, a deep K and a squarish product.
SHAPES = ["1x896x896", "8x1024x512", "128x128x32x12", "3136x96x16", "49x256x2304", "128x384x384"]
UNSEEN = [
    *("1x1152x3072", "6x2560x960", "16x1024x1024", "64x64x128x16", "256x80x256x8"),
    *("6272x56x72", "400x240x720", "50x768x2048", "577x1024x384", "96x2304x768"),
]
# Calibration sees none of these, nor their sizes.
UNCALIBRATED = [
    *read_shapes(["1x1152x3072", "6x2560x960", "400x240x720", "50x768x2048", "64x64x128x16"]),
    *read_shapes(["1x2048x512", "20x1536x384", "300x384x1536"], packed=True),
    *read_shapes(["1x1536x576", "64x576x1536"], b_dtype="q8_0_a8"),
]
# Run here and in the tuner's child, it gives every device a Mali's rules, and its own limits.
AS_MALI = """
import dataclasses, clgemm.device.discovery as discovery
read = discovery.read_profile
discovery.read_profile = lambda d: dataclasses.replace(read(d), family="valhall", model="rehearsal")
discovery.profile_of.cache_clear()
"""
COPIES = 5  # of a network, whose speeds differ by up to 7% with where their weights lie in memory
SWEPT = 300
MALI_BLOCKS = GemmConfig("reshaped_rhs", m0=4, n0=4, k0=4, h0=2, rhs_interleave=True)
FIRST_CALL = """
import time, clgemm.selection.choice, clgemm.device.profiles
profile = clgemm.device.profiles.Profile("", family="cpu", model="model")
start = time.perf_counter()
clgemm.selection.choice.choose(profile, clgemm.Shape(100, 2000, 2000).problem())
print(time.perf_counter() - start)
"""


def device_profile() -> Profile:
    return profile_of(clgemm.default_queue().device)


@contextmanager
def empty_database() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLGEMM_TUNING_DB"] = folder
        yield Path(folder)


def race(shape: Shape, configs: list[GemmConfig], rounds: int = 25) -> tuple[list[float], float]:
    """Each config's time over the first one's, and that one's seconds."""
    with worker_for(shape) as worker:
        for config in configs:
            worker.check(config)
        timings = worker.race(configs, rounds)
    return [timings[0].speedup_over(timing) for timing in timings], timings[0].seconds


def rough_time(worker: Worker, config: GemmConfig) -> float:
    """Infinite for a config that fails, or takes 30 s to build and run twice."""
    try:
        seconds = worker.build(config, 30)[1]
        return min(worker.race([config], 3)[0].turns) if seconds < 0.02 else seconds
    except ChildError:
        return math.inf


@contextmanager
def worker_for(shape: Shape) -> Iterator[Worker]:
    with Worker(clgemm.default_queue().device) as worker:
        worker.shape = shape
        yield worker


def random_configs(shapes: list[Shape]) -> list[GemmConfig]:
    """Every knob of a random body drawn uniformly, with nothing of the tuner's own search."""
    rng, profile, found = random.Random(0), device_profile(), []
    while len(found) < SWEPT:
        name = rng.choice(sorted(BODIES))
        config = GemmConfig(body=name, **{k: rng.choice(v) for k, v in BODIES[name].knobs.items()})
        # Valid on all the shapes, so that they share the builds.
        if not any(next(config_faults(profile, s.problem(), config), None) for s in shapes):
            found.append(config)
    return found


@click.group()
def main() -> None:
    click.echo(device_profile().name)


@main.result_callback()
def exit_status(_: object) -> None:
    sys.exit(bool(missed))


def take_malis_rules() -> None:
    exec(AS_MALI, {})
    isolation.BOOT = AS_MALI + isolation.BOOT


def speedup(ours: clgemm.CommandBuffer, theirs: clgemm.CommandBuffer) -> float:
    contestants = {side: Contestant(side.run, side.queue.finish) for side in (ours, theirs)}
    timings = time_interleaved(contestants, turn=0.02, rounds=11)
    return timings[ours].speedup_over(timings[theirs])


def show(results: Sequence[clgemm.tuner.Result]) -> None:
    for result in results:
        shape, gain = result.shape, result.speedup or 1
        outcome = f"{result.status}, {gain:.2f}x, {result.candidates} tried"
        click.echo(f"    {shape} {shape.storage}: {outcome}: {show_config(result.config)}")


@main.command()
@click.argument("names", nargs=-1, type=click.Choice([*NETWORKS, *EXAMPLES]))
@click.option("--budget", default=10.0)
@click.option("--mali", is_flag=True, help="Start from a Mali's rules, so that there is a gain.")
def networks(names: Sequence[str], budget: float, mali: bool) -> None:
    """Tune each network, record it anew, and race the two recordings."""
    if mali:
        take_malis_rules()
    queue = clgemm.default_queue()
    for name in names or NETWORKS:
        with empty_database():
            record = (NETWORKS | EXAMPLES)[name]
            before = [record(queue) for _ in range(COPIES)]
            results = clgemm.tune(before[0], budget=budget)
            show(results)
            measured = median(speedup(record(queue), old) for old in before)
        # Even the median of identical recordings is up to 2% off.
        report(f"{name}: speed after tuning, over before", measured, least=0.98)
        report(f"{name}: the gain that was predicted", results.speedup or 1)
        error = abs((results.speedup or 1) / measured - 1)
        report(f"{name}: % by which the predicted gain is off", 100 * error, most=5)


def repeated(shape: Shape, queue: cl.CommandQueue) -> clgemm.CommandBuffer:
    """Eight products, each with weights of its own."""
    work, commands = Workload(shape, queue), clgemm.CommandBuffer(queue)
    for _ in range(8):
        work.multiply(work.new_b(), None, commands)
    return commands


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(NETWORKS)))
@click.option("--seconds", default=300.0, help="For calibration; 0 keeps what --folder holds.")
@click.option("--budget", default=10.0, help="For each shape of a network; 0 tunes none.")
@click.option("--folder", help="Keep the entries here, to go on from them in another run.")
@click.option("--proper", is_flag=True, help="Keep the right rules: calibration must do no harm.")
def rehearsal(
    names: Sequence[str], seconds: float, budget: float, folder: str | None, proper: bool
) -> None:
    """From a Mali's rules, calibrate and then tune. Speeds are over the proper defaults'."""
    right = clgemm.default_queue()
    # An engine keeps the profile that it first met. This one has a model with no entries.
    engine_of(right).profile = replace(device_profile(), model="untuned")
    if not proper:
        take_malis_rules()
    context = cl.Context([right.device])
    wrong = cl.CommandQueue(context)
    with empty_database() as empty:
        os.environ["CLGEMM_TUNING_DB"] = folder or str(empty)
        if seconds:
            show(clgemm.tune(time_limit=seconds, queue=wrong))
        speeds = [speedup(repeated(shape, wrong), repeated(shape, right)) for shape in UNCALIBRATED]
        for shape, speed in zip(UNCALIBRATED, speeds, strict=True):
            report(f"calibrated: {shape} {shape.storage}", speed)
        report("calibrated: geometric mean", geometric_mean(speeds), least=0.98 if proper else 0.8)
        for name in (names or NETWORKS) if budget else ():
            commands, reference = NETWORKS[name](wrong), NETWORKS[name](right)
            report(f"{name}: calibrated", speedup(commands, reference))
            show(clgemm.tune(commands, budget=budget))
            report(f"{name}: tuned", speedup(NETWORKS[name](wrong), reference), least=0.95)


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
def sweep(folder: Path) -> None:
    """Time the random configs on each shape. It resumes where it stopped."""
    shapes = read_shapes(SHAPES)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "sweep.jsonl"
    done = len(path.read_text().splitlines()) if path.exists() else 0
    with path.open("a") as file, ExitStack() as stack:
        workers = [stack.enter_context(worker_for(shape)) for shape in shapes]
        for config in random_configs(shapes)[done:]:
            times = {str(worker.shape): rough_time(worker, config) for worker in workers}
            print(json.dumps({"config": config.to_dict(), "seconds": times}), file=file, flush=True)


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.argument("shapes", nargs=-1)
@click.option("--poor", is_flag=True, help="Start from Mali's block sizes, with no heuristics.")
def search(folder: Path, shapes: Sequence[str], poor: bool) -> None:
    """Tune each shape alone, with a cold PoCL cache, and race the result with the sweep's best."""
    rows = [json.loads(line) for line in (folder / "sweep.jsonl").read_text().splitlines()]
    for shape in read_shapes(shapes or SHAPES):
        with empty_database() as scratch, ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, POCL_CACHE_DIR=str(scratch / "pocl")))
            if poor:
                stack.enter_context(patch.object(heuristics, "choose", lambda *_: MALI_BLOCKS))
            began = time.monotonic()
            (result,) = clgemm.tune(shape, start=MALI_BLOCKS if poor else None)
            took = time.monotonic() - began
        # The sweep's own timings are rough, so its leaders are timed again, and then raced.
        rows.sort(key=lambda row: row["seconds"][str(shape)])
        leaders = [GemmConfig.from_dict(row) for row in rows[:30]]
        with worker_for(shape) as worker:
            leaders.sort(key=partial(rough_time, worker))
        ratios, seconds = race(shape, [result.config, *leaders[:5]])
        name = f"{shape}: tuned time over the best of {len(rows)} random configs"
        report(name, 1 / min(ratios[1:]), most=1.1 if poor else 1.05)
        click.echo(
            f"    {show_time(seconds)}, {result.speedup:.2f}x its start, {result.candidates} tried "
            f"in {took:.1f} s: {show_config(result.config)}"
        )


@main.command()
@click.argument("shapes", nargs=-1)
@click.option("--packed", is_flag=True)
def defaults(shapes: Sequence[str], packed: bool) -> None:
    """The heuristics' speed as a share of the tuned speed."""
    shares = []
    with empty_database():
        for result in clgemm.tune(shapes or UNSEEN, packed=packed):
            shares.append(1 / result.speedup)
            click.echo(f"{result.shape}: {shares[-1]:.2f}: {show_config(result.config)}")
    report("defaults over tuned speed, geometric mean", geometric_mean(shares), least=0.9)


@main.command()
@click.argument("shapes", nargs=-1)
def nearest(shapes: Sequence[str]) -> None:
    """The speed-up of a lent entry over the heuristic, on the neighbours of tuned shapes."""
    profile = device_profile()
    with empty_database():
        for result in clgemm.tune(shapes or UNSEEN):
            gains = []
            for name, factor in (("m", 0.7), ("m", 1.4), ("n", 0.75), ("n", 1.25), ("k", 1.4)):
                size = max(1, round(getattr(result.shape, name) * factor))
                shape = replace(result.shape, **{name: size})
                config, source, _ = choose(profile, shape.problem())
                if source == "nearest":
                    ratios, _ = race(shape, [config, heuristics.choose(profile, shape.problem())])
                    gains.append(f"{shape} {ratios[1]:.2f}x")
            click.echo(f"{result.shape} {result.speedup:.2f}x: {', '.join(gains) or 'not lent'}")


@main.command()
def lookup() -> None:
    """What 2,000 entries add to the first choice in a new process."""

    def first_choice() -> float:
        command = [sys.executable, "-c", FIRST_CALL]
        return median(float(subprocess.check_output(command)) for _ in range(7))

    rng = random.Random(0)
    config = heuristics.choose(device_profile(), Shape(128, 768, 768).problem())
    with empty_database() as folder:
        without = first_choice()
        shapes = (Shape(*(rng.randint(1, 4000) for _ in range(3))) for _ in range(2000))
        entries = (Entry(s, config, 1e-3, 2e-3, device_profile().driver) for s in shapes)
        database.save(folder / "model.json", "model", [entry.to_record() for entry in entries])
        report(
            "ms that 2,000 entries add to a first choice", 1e3 * (first_choice() - without), most=20
        )


if __name__ == "__main__":
    main()
