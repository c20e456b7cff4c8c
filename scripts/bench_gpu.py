"""Measure an NVIDIA GPU against its speed targets: python scripts/bench_gpu.py [TABLE...]

Each time is the median of 50 back-to-back calls and one wait, in turns with the peers, and each
result is checked. It needs CLBlast, and PyTorch for its copy of cuBLAS. A missed target fails it.
"""

import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
import pyopencl as cl
import torch

import clgemm
from clgemm.bench.clblast import CLBlast
from clgemm.bench.probes import copy_bandwidth, launch_latency
from clgemm.bench.timer import Contestant, means_by_group, time_interleaved
from clgemm.bench.workload import Workload
from clgemm.shapes import Shape, read_shapes

BURST = 50
MOBILE = clgemm.GemmConfig(m0=8, n0=4, k0=4, n_blocks=2, work_group=(16, 8))
# The values of cuBLAS's enumerations.
CUDA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
PLAIN, FLOAT32_SUMS_WITHOUT_TF32, DEFAULT_ALGORITHM = 0, 68, -1


class Row(NamedTuple):
    work: str
    value: float
    unit: str
    target: float = 0


def cublas(work: Workload) -> Contestant:
    """Called directly, because torch.mm takes longer on the host than a small product does."""
    (m, n, k, batch), name = work.shape.sizes, work.shape.dtype
    dtype, kind = getattr(torch, name), CUDA_TYPES[name]
    a, b = (torch.tensor(x.astype("float32")).to("cuda", dtype) for x in (work.host_a, work.host_b))
    out = torch.empty((batch, m, n), dtype=dtype, device="cuda")
    torch.backends.cuda.matmul.allow_tf32 = False
    library = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}")
    function = library.cublasGemmStridedBatchedEx if batch > 1 else library.cublasGemmEx

    def matrix(x: torch.Tensor, rows: int, columns: int) -> list[object]:
        step = [ctypes.c_longlong(rows * columns)] * (batch > 1)
        return [ctypes.c_void_p(x.data_ptr()), kind, columns, *step]

    one, zero = (ctypes.pointer(ctypes.c_float(x)) for x in (1, 0))
    # cuBLAS is column-major, so it gets the transposed product.
    arguments = [ctypes.c_void_p(torch.cuda.current_blas_handle()), PLAIN, PLAIN, n, m, k, one]
    arguments += [*matrix(b, k, n), *matrix(a, m, k), zero, *matrix(out, m, n)]
    arguments += [*[batch] * (batch > 1), FLOAT32_SUMS_WITHOUT_TF32, DEFAULT_ALGORITHM]
    if function(*arguments) or work.reference.fault(
        out.float().cpu().numpy().astype(name).reshape(work.out.shape)
    ):
        raise click.ClickException(f"cuBLAS failed on {work.shape}")
    return Contestant(lambda keep=(a, b, out): function(*arguments), torch.cuda.synchronize)


def race(
    work: Workload, config: clgemm.GemmConfig | None = None, **peers: Contestant
) -> dict[str, float]:
    """Seconds a call, for clgemm and each peer."""
    gemm = clgemm.Gemm().configure(work.a, work.b(), out=work.out, config=config)
    gemm.run(work.queue)
    if fault := work.reference.fault(work.result()):
        raise click.ClickException(f"{work.shape}, {work.shape.storage}: {fault}")
    ours = Contestant(lambda: gemm.run(work.queue), work.queue.finish)
    timings = time_interleaved({"clgemm": ours, **peers}, turn=0.005, rounds=3, burst=BURST)
    return {name: timing.seconds for name, timing in timings.items()}


def models(queue: cl.CommandQueue) -> Iterator[Row]:
    allowed, speedups = [], []
    for shape in read_shapes(Path(__file__).with_name("shapes.csv")):
        work = Workload(shape, queue)
        clblast = Contestant(CLBlast(queue).gemm(work.a, work.plain_b, work.out), queue.finish)
        times = race(work, CLBlast=clblast, cuBLAS=cublas(work))
        click.echo(
            f"  {shape!s:18}" + "".join(f"{k:>9}{t * 1e6:7.1f} us" for k, t in times.items())
        )
        limit = max(times["CLBlast"] / 2, times["cuBLAS"])
        allowed.append((shape.group, limit / times["clgemm"]))
        speedups.append((shape.group, times["CLBlast"] / times["clgemm"]))
    for group, mean in means_by_group(allowed).items():
        yield Row(f"float32 model shapes, {group}", mean, "x the allowed speed", 1)
        yield Row(f"float32 model shapes, {group}", means_by_group(speedups)[group], "x CLBlast")


def large(queue: cl.CommandQueue) -> Iterator[Row]:
    for dtype in CUDA_TYPES:
        work = Workload(Shape(4096, 4096, 4096, dtype=dtype), queue)
        rates = {k: work.shape.flops / t / 1e12 for k, t in race(work, cuBLAS=cublas(work)).items()}
        name = f"{dtype} {work.shape}"
        yield Row(name, rates["clgemm"], "TFLOPS", 0 if dtype == "float32" else 450)
        ratio = rates["clgemm"] / rates["cuBLAS"]
        yield Row(name, ratio, "x cuBLAS", 0.95 if dtype == "float32" else 0)
    work = Workload(Shape(4096, 4096, 4096, dtype="int8"), queue)
    yield Row(f"int8 {work.shape}", work.shape.flops / race(work)["clgemm"] / 1e12, "TOPS")


def one_row(queue: cl.CommandQueue) -> Iterator[Row]:
    copy = copy_bandwidth(queue, 2**30)
    yield Row("copy", copy / 1e12, "TB/s")
    for weights, size, target in (
        ("float32", 4, 85),
        ("float16", 2, 85),
        ("q8_0", 34 / 32, 85),
        ("q4_0", 18 / 32, 70),
    ):
        dtype = "float16" if weights == "float16" else "float32"
        shape = Shape(1, 16384, 16384, dtype=dtype, b_dtype=weights, packed=True)
        rate = shape.n * shape.k * size / race(Workload(shape, queue))["clgemm"]
        yield Row(f"{weights} {shape}, packed", 100 * rate / copy, "% of copy", target)


def mobile(queue: cl.CommandQueue) -> Iterator[Row]:
    work = Workload(Shape(2048, 2048, 2048), queue)
    rate = work.shape.flops / race(work, MOBILE)["clgemm"] / 1e12
    yield Row(f"float32 {work.shape}, mobile kernels", rate, "TFLOPS", 28)


def latency(queue: cl.CommandQueue) -> Iterator[Row]:
    work = Workload(Shape(64, 64, 64), queue)
    one = Contestant(lambda: clgemm.gemm(work.a, work.plain_b, out=work.out), queue.finish)
    yield Row(
        f"one gemm of {work.shape} and its wait", time_interleaved({0: one})[0].seconds * 1e6, "us"
    )
    yield Row("one empty launch and its wait", launch_latency(queue) * 1e6, "us")


TABLES: dict[str, Callable[[cl.CommandQueue], Iterator[Row]]] = {
    table.__name__: table for table in (models, large, one_row, mobile, latency)
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
def main(tables: tuple[str, ...]) -> None:
    queue, missed = clgemm.default_queue(), 0
    click.echo(f"{queue.device.name}, driver {queue.device.driver_version}")
    for name in tables or TABLES:
        for work, value, unit, target in TABLES[name](queue):
            verdict = f"target {target}: {'met' if value >= target else 'MISSED'}" if target else ""
            click.echo(f"{work:44}{value:8.2f} {unit:20}{verdict}")
            missed += value < target
    if missed:
        raise click.ClickException(f"targets missed: {missed}")


if __name__ == "__main__":
    main()
