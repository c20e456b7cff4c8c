"""Measure the tuner against its targets. docs/tuning.md gives the method and the figures.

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
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from unittest.mock import patch

import click
from figures import missed, report

import clgemm
from clgemm import GemmConfig, Shape
from clgemm.cli.common import show_config, show_time
from clgemm.device.discovery import profile_of
from clgemm.selection import database, heuristics
from clgemm.selection.choice import choose
from clgemm.selection.entries import Entry
from clgemm.selection.shapes import read_shapes
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from clgemm.tuner.worker import CandidateError, Worker

# One row, a few rows, a batch, a shallow K, a deep K and a squarish product.
SHAPES = ["1x896x896", "8x1024x512", "128x128x32x12", "3136x96x16", "49x256x2304", "128x384x384"]
UNSEEN = [
    *("1x1152x3072", "6x2560x960", "16x1024x1024", "64x64x128x16", "256x80x256x8"),
    *("6272x56x72", "400x240x720", "50x768x2048", "577x1024x384", "96x2304x768"),
]
SWEPT = 300
MALI_BLOCKS = GemmConfig("reshaped_rhs", m0=4, n0=4, k0=4, h0=2, rhs_interleave=True)
FIRST_CALL = """
import time, clgemm.selection.choice, clgemm.device.profiles
profile = clgemm.device.profiles.Profile("", family="cpu", model="model")
start = time.perf_counter()
clgemm.selection.choice.choose(profile, clgemm.Shape(100, 2000, 2000).problem())
print(time.perf_counter() - start)
"""


def device_profile():
    return profile_of(clgemm.default_queue().device)


@contextmanager
def empty_database():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLGEMM_TUNING_DB"] = folder
        yield Path(folder)


def race(shape, configs, rounds=25):
    """Each config's time over the first one's, and that one's seconds."""
    with worker_for(shape) as worker:
        for config in configs:
            worker.check(config)
        timings = worker.race(configs, rounds)
    return [timings[0].speedup_over(timing) for timing in timings], timings[0].seconds


def rough_time(worker, config):
    """Infinite for a config that fails, or takes 30 s to build and run twice."""
    try:
        seconds = worker.build(config, 30)[1]
        return min(worker.race([config], 3)[0].turns) if seconds < 0.02 else seconds
    except CandidateError:
        return math.inf


@contextmanager
def worker_for(shape):
    with Worker(clgemm.default_queue().device) as worker:
        worker.shape = shape
        yield worker


def random_configs(shapes):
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
def main():
    click.echo(device_profile().name)


@main.result_callback()
def exit_status(_):
    sys.exit(bool(missed))


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
def sweep(folder):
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
def search(folder, shapes, poor):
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
def defaults(shapes, packed):
    """The heuristics' speed as a share of the tuned speed."""
    shares = []
    with empty_database():
        for result in clgemm.tune(shapes or UNSEEN, packed=packed):
            shares.append(1 / result.speedup)
            click.echo(f"{result.shape}: {shares[-1]:.2f}: {show_config(result.config)}")
    report("defaults over tuned speed, geometric mean", geometric_mean(shares), least=0.9)


@main.command()
@click.argument("shapes", nargs=-1)
def nearest(shapes):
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
def lookup():
    """What 10,000 entries add to the first choice in a new process."""

    def first_choice():
        command = [sys.executable, "-c", FIRST_CALL]
        return median(float(subprocess.check_output(command)) for _ in range(7))

    rng = random.Random(0)
    config = heuristics.choose(device_profile(), Shape(128, 768, 768).problem())
    with empty_database() as folder:
        without = first_choice()
        shapes = (Shape(*(rng.randint(1, 4000) for _ in range(3))) for _ in range(10_000))
        entries = (Entry(s, config, 1e-3, 2e-3, device_profile().driver) for s in shapes)
        database.save(folder / "model.json", "model", [entry.to_record() for entry in entries])
        report(
            "ms that 10,000 entries add to a first choice", 1e3 * (first_choice() - without), most=5
        )


if __name__ == "__main__":
    main()
