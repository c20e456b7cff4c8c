"""`clgemm bench`: one shape, verified and timed beside its peers."""

import multiprocessing
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from clgemm.api.gemm import gemm
from clgemm.bench import clblast
from clgemm.bench.timer import Contestant, means_by_group, sample, time_interleaved
from clgemm.bench.workload import Workload
from clgemm.core.errors import Error
from clgemm.device.discovery import all_devices, open_queue, profile_of
from clgemm.selection.shapes import Shape

OURS = "clgemm"
PEERS = ("numpy", "clblast")
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS")
# No batched shape: CLBlast's batched kernels take another minute to compile on PoCL.
MODEL_SHAPES = Path(__file__).with_name("models.csv")


class Comparison(NamedTuple):
    shape: Shape
    seconds: dict[str, float]  # of each contestant that ran
    fault: str | None  # what is wrong with our result
    notes: dict[str, str]  # how a peer ran, or why it did not

    @property
    def speedups(self) -> dict[str, float]:
        return {peer: t / self.seconds[OURS] for peer, t in self.seconds.items() if peer != OURS}

    def gflops(self, name: str = OURS) -> float:
        return self.shape.flops / self.seconds[name] / 1e9


def is_machine_busy() -> bool:
    """Whether other work wants the cores. OpenBLAS's threads then wait for each other for ms."""
    return hasattr(os, "getloadavg") and os.getloadavg()[0] > (os.cpu_count() or 1)


def summary(comparisons: Sequence[Comparison]) -> dict[str, dict[str, float]]:
    """For each peer, the geometric mean of our speed-up in each class of shapes."""
    means = {
        peer: means_by_group(
            (row.shape.group, row.speedups[peer]) for row in comparisons if peer in row.speedups
        )
        for peer in PEERS
    }
    return {peer: groups for peer, groups in means.items() if groups}


def compare(shape: Shape, queue: cl.CommandQueue, peers: Collection[str] = PEERS) -> Comparison:
    """Time whole calls, each with its wait, on operands that are already in place."""
    work = Workload(shape, queue)
    options: dict[str, Any] = {"out": work.out, "mixed_precision": not shape.half_math}
    contestants = {OURS: Contestant(partial(gemm, work.a, work.b(), **options), queue.finish)}
    sample(contestants[OURS])
    fault = work.reference.fault(work.result())
    notes = {}
    for peer in peers:
        try:
            contestants[peer], notes[peer] = (_numpy if peer == "numpy" else _clblast)(work)
        except Error as error:
            notes[peer] = f"not run: {error}"
    timings = time_interleaved(contestants)
    seconds = {name: timing.seconds for name, timing in timings.items()}
    return Comparison(shape, seconds, fault, {peer: note for peer, note in notes.items() if note})


def _numpy(work: Workload) -> tuple[Contestant, str]:
    # NumPy has BLAS for none of our other types, so it gets float32 copies, made beforehand.
    a, b = (operand.astype(np.float32, copy=False) for operand in (work.host_a, work.host_b))
    call = partial(np.matmul, a, b, out=np.empty(work.out.shape, np.float32))
    as_ours = work.shape.dtype == "float32" and not work.shape.b_dtype
    notes = [] if as_ours else ["in float32"]
    notes += [f"{name} is set, which may slow it" for name in _HANDICAPS if name in os.environ]
    return Contestant(call, spins=True), ", ".join(notes)


def _clblast_type(shape: Shape, device: cl.Device) -> str:
    native = shape.dtype == "float16" and not shape.b_dtype and profile_of(device).fp16
    return "float16" if native else "float32"


def _clblast(work: Workload) -> tuple[Contestant, str]:
    queue, shape = work.queue, work.shape
    library, dtype = clblast.CLBlast(queue), _clblast_type(shape, queue.device)
    as_ours = dtype == shape.dtype and not shape.b_dtype
    if not as_ours:
        plain = Shape(*shape.sizes, dtype=dtype, a_order=shape.a_order, b_order=shape.b_order)
        work = Workload(plain, queue)
    out = cl_array.to_device(queue, np.zeros(work.out.shape, dtype))
    name, contestant = library.tuned(work.a, work.plain_b, out)
    contestant.prepare()
    out.set(np.zeros(out.shape, dtype))
    sample(contestant)
    if fault := work.reference.fault(out.get(), half_sums=dtype == "float16"):
        raise Error(fault)
    notes = [f"{name} parameters"] if as_ours else [f"{name} parameters", f"in {dtype}"]
    profile = profile_of(queue.device)
    if profile.is_cpu and profile.driver_family != "pocl":
        notes.append("tuned on PoCL and not on this driver")
    return contestant, ", ".join(notes)


def prebuild_clblast(shapes: Sequence[Shape], device: cl.Device) -> None:
    """Fill PoCL's disk cache with CLBlast's programs on every core: each takes it 6 s or more.

    The calling program needs multiprocessing's `if __name__ == "__main__"` guard.
    """
    if profile_of(device).driver_family != "pocl" or not clblast.is_installed():
        return
    routines = {(min(s.m, 2) if s.batch == 1 else 2, min(s.batch, 2)) for s in shapes}
    jobs = [
        (all_devices().index(device), rows, batch, name)
        for rows, batch in sorted(routines, reverse=True)
        for name in clblast.cpu_sets(for_gemv=rows == 1)
    ]
    workers = min(len(jobs), os.cpu_count() or 1, 4)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        wait([pool.submit(_build_variant, *job) for job in jobs])
    finally:
        pool.shutdown(cancel_futures=True)


def _build_variant(device: int, rows: int, batch: int, name: str) -> None:
    queue = open_queue(all_devices()[device])
    work = Workload(Shape(1 if rows == 1 else 100, 256, 256, batch), queue)
    with suppress(Error, KeyboardInterrupt):
        variant = clblast.CLBlast(queue).variants(work.a, work.plain_b, work.out)[name]
        variant.prepare()
        sample(variant)
