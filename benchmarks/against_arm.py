"""The mobile bodies against Arm's kernels, on the GPU that is there.

Both sides search the same block sizes and layouts, each in as many launches. B is laid out
beforehand, as weights are. A's packing is counted. Times are the device's own.
"""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import arm_kernels
import pyopencl.array as cl_array
from device_time import Call, device_seconds
from figures import report

import clgemm
from clgemm import GemmConfig, Shape
from clgemm.bench.workload import Workload
from clgemm.core.checks import ceil_div
from clgemm.core.config import rhs_fields
from clgemm.device.discovery import profile_of
from clgemm.plan.products import plan_products
from clgemm.runtime.engine import engine_for
from clgemm.tuner.problems import products_for

GROUPS = ((32, 1), (8, 4), (16, 8), (8, 8), (32, 4), (16, 16))
FEW_ROWS = 8
_BUSY_ITEMS = 1024  # for each compute unit


class Candidates(NamedTuple):
    ours: list[GemmConfig]
    arms: list[GemmConfig]


def _our_launches(shape: Shape, blocks: GemmConfig) -> Iterator[GemmConfig]:
    """Where the tiles cannot fill the GPU, splits of K take the place of some work-groups."""
    items = ceil_div(shape.m, blocks.m0) * ceil_div(shape.n, blocks.n0) * shape.batch
    units = clgemm.default_queue().device.max_compute_units
    most = min(_BUSY_ITEMS * units // items, shape.k // 32, 64)
    groups = GROUPS[::4] if shape.m <= FEW_ROWS else GROUPS[1:3]
    splits = [count for count in (most // 4, most // 2) if count > 1]
    launches = [(group, count) for count in splits for group in groups]
    launches += [(group, 1) for group in GROUPS[: len(GROUPS) - len(launches)]]
    return (replace(blocks, work_group=group, split_k=count) for group, count in launches)


def _by_dots(blocks: GemmConfig) -> Iterator[GemmConfig]:
    """The other mobile body, whose work-items share out K. It reads B transposed."""
    for lanes in 16, 32, 64:
        for rows in blocks.m0, FEW_ROWS:
            fields = {"body": "dot", "work_group": (lanes, 1), "item_rows": rows}
            yield GemmConfig("native", blocks.m0, blocks.n0, 4, **fields)


def candidates(shape: Shape) -> Candidates:
    found = Candidates([], [])
    few_rows = shape.m <= FEW_ROWS
    for blocks in arm_kernels.blocks():
        if not (blocks.m0 <= shape.m if few_rows else blocks.m0 >= 2):
            continue
        found.arms.extend(replace(blocks, work_group=group) for group in GROUPS)
        by_dots = few_rows and blocks.kernel == "reshaped_rhs" and blocks.rhs_transpose
        found.ours.extend(_by_dots(blocks) if by_dots else _our_launches(shape, blocks))
    return found


def _build(folder: Path, shapes: list[Shape], part: int, parts: int) -> None:
    """Builds a share of all the programs into the driver's cache."""
    queue = clgemm.default_queue()
    engine, ours, arms = engine_for(queue.context, queue.device), {}, {}
    for shape in shapes:
        found = candidates(shape)
        for config in found.arms[:: len(GROUPS)]:
            arms |= dict.fromkeys(arm_kernels.kernels(folder, shape, config))
        for config in {
            (replace(c, work_group=(0, 0)) if c.body == "tile" else c): c for c in found.ours
        }.values():
            layout = None if config.kernel == "native" else config.rhs_info
            stored = replace(shape, b_order="column" if config.body == "dot" else "row")
            plan = plan_products(
                profile_of(queue.device), products_for(stored, layout), layout, config
            )
            ours |= dict.fromkeys(step.source for step in plan.steps)
    for source in list(ours)[part::parts]:
        engine.program(source)
    for kernel in list(arms)[part::parts]:
        arm_kernels.build(queue.context, kernel)


def race(folder: Path, shape: Shape) -> tuple[float, float]:
    """Our best time and Arm's. Both winners are checked, and timed again in turns."""
    work, found = Workload(shape, clgemm.default_queue()), candidates(shape)
    transposed = cl_array.to_device(work.queue, work.host_b.swapaxes(-1, -2).copy())

    @cache
    def packed(info: clgemm.RhsInfo) -> Any:
        return clgemm.pack(work.plain_b, config=GemmConfig("reshaped_rhs", **rhs_fields(info)))

    def ours(config: GemmConfig) -> Call:
        b = work.plain_b if config.kernel == "native" else packed(config.rhs_info)
        if config.body == "dot":
            b = transposed.transpose((0, 2, 1) if shape.batch > 1 else (1, 0))
        return partial(
            clgemm.Gemm().configure(work.a, b, out=work.out, config=config).run, work.queue
        )

    def arms(config: GemmConfig) -> Call:
        b = work.plain_b if config.kernel == "native" else packed(config.rhs_info).shards[0]
        return arm_kernels.gemm(folder, work, b, config)

    def search_time(call: Call) -> float:
        call()
        return device_seconds(call, 8)

    winners = []
    for prepare, configs in (ours, found.ours), (arms, found.arms):
        calls = {config: prepare(config) for config in configs}
        finalists = sorted(calls, key=lambda config: search_time(calls[config]))[:6]
        best = min(finalists, key=lambda config: device_seconds(calls[config], 32))
        work.blank()
        calls[best]()
        if fault := work.reference.fault(work.result()):
            raise SystemExit(f"{shape}, {prepare.__name__}, {best}: {fault}")
        winners.append((best, calls[best]))
    turns = [[device_seconds(call, 32) for _, call in winners] for _ in range(3)]
    times = [median(side) for side in zip(*turns, strict=True)]
    cells = (
        f"{seconds * 1e6:7.1f} us {_brief(config):42}"
        for seconds, (config, _) in zip(times, winners, strict=True)
    )
    print(f"  {shape!s:18}{times[1] / times[0]:5.2f}x", *cells, flush=True)
    return times[0], times[1]


def _brief(config: GemmConfig) -> str:
    kind = config.kernel if config.body == "tile" else config.body
    blocks = f"{config.m0}x{config.n0}x{config.k0}{'t' if config.rhs_transpose else ''}"
    return f"{kind} {blocks} {config.work_group} split {config.split_k}"


def compare(folder: Path, shapes: list[Shape]) -> None:
    cores = multiprocessing.cpu_count()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_build, folder, shapes, parts=cores), range(cores)))
    speedups = [arms / ours for ours, arms in (race(folder, shape) for shape in shapes)]
    report(
        "float32, the mobile bodies: x Arm's kernels, geometric mean", geometric_mean(speedups), 1.5
    )
    report("float32, the mobile bodies: x Arm's kernels, worst shape", min(speedups), 0.95)
