"""An NVIDIA GPU against its speed targets: scripts/python benchmarks/gpu.py [SECTION...]

Each time is the median of 50 back-to-back calls and one wait, in turns with the peers, and each
result is checked. It needs CLBlast, and PyTorch for its copy of cuBLAS. A missed target fails it.
The section `arm` runs if ARM_COMPUTE_LIBRARY names that library's source folder.
"""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from statistics import geometric_mean, median

import against_arm
import numpy as np
import pyopencl.array as cl_array
import torch
from device_time import device_seconds
from figures import ROOT, on_device, report, run_sections

import clgemm
from clgemm.bench.clblast import CLBlast
from clgemm.bench.probes import copy_bandwidth, launch_latency
from clgemm.bench.timer import Contestant, means_by_group, time_interleaved
from clgemm.bench.workload import Workload
from clgemm.selection.shapes import Shape, read_shapes

BURST = 50
PANELS = {
    "lhs_transpose": True,
    "lhs_interleave": True,
    "rhs_transpose": False,
    "rhs_interleave": True,
}
MOBILE = clgemm.GemmConfig("reshaped", m0=8, n0=4, k0=2, v0=8, h0=16, work_group=(16, 16), **PANELS)
# The values of cuBLAS's enumerations.
CUDA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
PLAIN, FLOAT32_SUMS_WITHOUT_TF32, DEFAULT_ALGORITHM = 0, 68, -1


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
        sys.exit(f"cuBLAS failed on {work.shape}")
    return Contestant(lambda keep=(a, b, out): function(*arguments), torch.cuda.synchronize)


def race(
    work: Workload, config: clgemm.GemmConfig | None = None, **peers: Contestant
) -> dict[str, float]:
    """Seconds a call, for clgemm and each peer."""
    gemm = clgemm.Gemm().configure(work.a, work.b(), out=work.out, config=config)
    gemm.run(work.queue)
    if fault := work.reference.fault(work.result()):
        sys.exit(f"{work.shape}, {work.shape.storage}: {fault}")
    ours = on_device(gemm.run, work.queue)
    timings = time_interleaved({"clgemm": ours, **peers}, turn=0.005, rounds=3, burst=BURST)
    return {name: timing.seconds for name, timing in timings.items()}


def workload(*sizes: int, **storage: object) -> Workload:
    return Workload(Shape(*sizes, **storage), clgemm.default_queue())


def models() -> None:
    allowed, speedups = [], []
    for shape in read_shapes(ROOT / "benchmarks" / "shapes.csv"):
        work = workload(*shape.sizes)
        clblast = on_device(CLBlast(work.queue).gemm(work.a, work.plain_b, work.out))
        times = race(work, CLBlast=clblast, cuBLAS=cublas(work))
        print(
            f"  {shape!s:18}", *(f"{name:>8}{time * 1e6:7.1f} us" for name, time in times.items())
        )
        limit = max(times["CLBlast"] / 2, times["cuBLAS"])
        allowed.append((shape.group, limit / times["clgemm"]))
        speedups.append((shape.group, times["CLBlast"] / times["clgemm"]))
    for group, mean in means_by_group(allowed).items():
        report(f"float32, {group}: x CLBlast", means_by_group(speedups)[group])
        report(f"float32, {group}: x the slower of twice CLBlast, and cuBLAS", mean, least=1)


def large() -> None:
    for dtype in CUDA_TYPES:
        work, is_half = workload(4096, 4096, 4096, dtype=dtype), dtype != "float32"
        times, name = race(work, cuBLAS=cublas(work)), f"{dtype} {work.shape}"
        rate = work.shape.flops / times["clgemm"] / 1e12
        report(f"{name}: TFLOPS", rate, least=450 if is_half else None)
        report(f"{name}: x cuBLAS", times["cuBLAS"] / times["clgemm"], None if is_half else 0.95)
    work = workload(4096, 4096, 4096, dtype="int8")
    report(f"int8 {work.shape}: TOPS", work.shape.flops / race(work)["clgemm"] / 1e12)


def one_row() -> None:
    copy = copy_bandwidth(clgemm.default_queue(), 2**30)
    report("copy: TB/s, read plus written", copy / 1e12)
    sizes = {"float32": 4, "float16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}

    def prepare(weights: str) -> Workload:
        dtype = "float16" if weights == "float16" else "float32"
        work = workload(1, 16384, 16384, dtype=dtype, b_dtype=weights, packed=True)
        work.b = cache(work.b)
        _ = work.reference
        return work

    with ThreadPoolExecutor() as pool:  # The host takes seconds over each.
        works = list(pool.map(prepare, sizes))
    for (weights, size), work in zip(sizes.items(), works, strict=True):
        share = 16384**2 * size / race(work)["clgemm"] / copy
        report(f"{weights} {work.shape}, packed: x copy", share, 0.7 if size < 1 else 0.85)


def few_rows() -> None:
    """No product should take longer than one with more rows, beyond the noise of a twentieth."""
    rows = (1, 2, 3, 4, 8, 12, 16, 24, 32, 64)
    for dtype in (*CUDA_TYPES, "int8"):
        work = workload(rows[-1], 4096, 4096, dtype=dtype, packed=True)
        b = work.b()
        gemms = [clgemm.Gemm().configure(work.a[:m], b, out=work.out[:m]) for m in rows]
        turns = [[device_seconds(gemm.run, BURST) for gemm in gemms] for _ in range(9)]
        times = [median(each) for each in zip(*turns, strict=True)]
        print(
            f"  {dtype:9}", *(f"{m}: {t * 1e6:.1f} us " for m, t in zip(rows, times, strict=True))
        )
        worst = max(fewer / time for fewer, time in zip(accumulate(times, max), times, strict=True))
        report(f"{dtype} by 4096x4096: the most that fewer rows cost, x", worst, most=1.05)


def cudnn_seconds(x: np.ndarray, w: np.ndarray, stride: int) -> tuple[np.ndarray, float]:
    """On NHWC, with the best algorithm that cuDNN finds. A graph keeps the host out of the time."""
    torch.backends.cudnn.benchmark = True
    image = torch.tensor(x, device="cuda").permute(0, 3, 1, 2)
    weights = torch.tensor(w, device="cuda").permute(3, 2, 0, 1)
    weights = weights.contiguous(memory_format=torch.channels_last)
    call = partial(torch.nn.functional.conv2d, image, weights, None, stride, len(w) // 2)
    result, graph = call().permute(0, 2, 3, 1).cpu().numpy(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(BURST):
            call()
    replay = Contestant(graph.replay, torch.cuda.synchronize)
    return result, time_interleaved({"": replay}, turn=0.005, rounds=3)[""].seconds / BURST


def convolution() -> None:
    """ResNet-18's layers, in batches of 32. Both times are the device's own."""
    layers = [(224, 3, 64, 7, 2), (56, 64, 64, 3, 1)]
    for size, inputs in (56, 64), (28, 128), (14, 256):
        layers += [(size, inputs, 2 * inputs, taps, 2) for taps in (3, 1)]
        layers.append((size // 2, 2 * inputs, 2 * inputs, 3, 1))
    rng, queue, speedups = np.random.default_rng(0), clgemm.default_queue(), []
    for size, inputs, outputs, taps, stride in layers:
        shapes = (32, size, size, inputs), (taps, taps, inputs, outputs)
        x, w = ((rng.random(shape, np.float32) - 0.5).astype(np.float16) for shape in shapes)
        expected, theirs = cudnn_seconds(x, w, stride)
        operands = cl_array.to_device(queue, x), clgemm.pack_conv2d(w)
        commands = clgemm.CommandBuffer(queue)
        out = clgemm.conv2d(*operands, stride=stride, padding=taps // 2, queue=commands)
        commands.run()
        if not np.abs(out.get() - expected).max() <= 0.05:
            sys.exit(f"conv2d and cuDNN differ on {shapes}")
        ours = median(device_seconds(commands.run, BURST) for _ in range(5))
        speedups.append(theirs / ours)
        name = f"{size}x{size}x{inputs} to {outputs}, {taps}x{taps}/{stride}"
        print(f"  {name:28}  clgemm{ours * 1e6:7.1f} us  cuDNN{theirs * 1e6:7.1f} us")
    report("float16 conv2d: x cuDNN, geometric mean", geometric_mean(speedups), least=0.8)


def arm() -> None:
    if folder := os.environ.get("ARM_COMPUTE_LIBRARY"):
        against_arm.compare(Path(folder), read_shapes(ROOT / "benchmarks" / "shapes.csv"))
    else:
        print("Arm's kernels are left out: set ARM_COMPUTE_LIBRARY to their source folder")


def mobile() -> None:
    work = workload(2048, 2048, 2048)
    rate = work.shape.flops / race(work, MOBILE)["clgemm"] / 1e12
    report(f"float32 {work.shape}, the mobile kernels: TFLOPS", rate, least=28)


def latency() -> None:
    work = workload(64, 64, 64)
    timing = time_interleaved({0: on_device(clgemm.gemm, work.a, work.plain_b, out=work.out)})[0]
    report(f"one gemm of {work.shape} and its wait: us", timing.seconds * 1e6)
    report("one empty launch and its wait: us", launch_latency(work.queue) * 1e6)


if __name__ == "__main__":
    run_sections(models, large, one_row, few_rows, convolution, mobile, arm, latency)
