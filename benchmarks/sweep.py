"""Every interface on random shapes: `scripts/python benchmarks/sweep.py [SECTION...]`.

SEED and CASES in the environment choose the shapes. Use a seed that nothing was tuned to.
"""

from figures import LONG, ROOT, on_device, race, report, run_sections  # isort: skip

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import geometric_mean

import numpy as np
import pyopencl.array as cl_array

import clgemm
from clgemm.bench.compare import OURS, compare
from clgemm.bench.timer import Contestant
from clgemm.bench.workload import Workload
from clgemm.selection.shapes import Shape

queue = clgemm.default_queue()
SEED, CASES = int(os.environ.get("SEED", "1")), int(os.environ.get("CASES", "120"))
PRIMES = [n for n in range(2, 8192) if all(n % d for d in range(2, int(n**0.5) + 1))]
MAX_WORK, MAX_ELEMENTS = 2**30, 2**24


def random_shapes(least_work: int = 1) -> Iterator[Shape]:
    """Sizes are spread evenly in the logarithm, so tall, flat and deep shapes are common."""
    rng = random.Random(SEED)

    def size(bits: int) -> int:
        plain = round(2 ** rng.uniform(0, bits))
        prime = min(PRIMES, key=lambda p: abs(p - plain))
        return rng.choice((plain, plain, prime, 2 ** (plain.bit_length() - 1)))

    while True:
        kind = rng.choice(("one", "one", "one", "batch", "tiny matrices"))
        m, n, k = (size(5 if kind == "tiny matrices" else 13) for _ in range(3))
        batch = {"one": 1, "batch": rng.randint(2, 64)}.get(kind) or rng.randint(1000, 8192)
        a_order, b_order = (rng.choice(("row", "column")) for _ in range(2))
        elements = batch * (m * k + k * n + m * n)
        if least_work <= m * n * k * batch <= MAX_WORK and elements <= MAX_ELEMENTS:
            yield Shape(m, n, k, batch, a_order=a_order, b_order=b_order)


def _label(shape: Shape) -> str:
    return f"{shape} " + "".join(
        "NT"[order == "column"] for order in (shape.a_order, shape.b_order)
    )


def _worst(name: str, ratios: dict[str, float], least: float | None = None) -> None:
    ranked = sorted(ratios, key=ratios.__getitem__)
    report(f"{name}: mean of {len(ratios)}", geometric_mean(ratios.values()))
    report(f"{name}: worst, {ranked[0]}", ratios[ranked[0]], least)
    print("    then " + ", ".join(f"{label} {ratios[label]:.2f}" for label in ranked[1:4]))


def peers() -> None:
    """`gemm` on device arrays, verified, against tuned CLBlast and OpenBLAS."""
    clblast, allowed, numpy = {}, {}, {}
    for shape in islice(random_shapes(), CASES):
        row, label = compare(shape, queue), _label(shape)
        if row.fault or "clblast" not in row.seconds:
            sys.exit(f"{label}: {row.fault or row.notes}")
        t = row.seconds
        clblast[label] = t["clblast"] / t[OURS]
        allowed[label] = max(1.05 * t["clblast"], t["clblast"] + 40e-6) / t[OURS]
        if t["numpy"] > LONG:
            numpy[label] = t["numpy"] / t[OURS]
    _worst("tuned CLBlast / gemm", clblast)
    _worst("(tuned CLBlast + 5% or 40 us) / gemm", allowed, 1.0)
    _worst("OpenBLAS, where over 50 us / gemm", numpy, 0.8)


def cliffs() -> None:
    """One more row, column or depth, from a whole number of tiles and from anywhere."""
    ratios = {}
    for index, shape in enumerate(islice(random_shapes(2**22), CASES // 2)):
        for axis in "mnk":
            size = getattr(shape, axis)
            if size > 256:
                base = replace(shape, **{axis: size if index % 2 else -(-size // 64) * 64})
                grown = replace(base, **{axis: getattr(base, axis) + 1})
                works = {"base": Workload(base, queue), "grown": Workload(grown, queue)}
                calls = {n: on_device(clgemm.gemm, w.a, w.b(), out=w.out) for n, w in works.items()}
                t = race(21, 0.004, **calls)
                ratios[f"{_label(base)} {axis.upper()}+1"] = t["base"] / t["grown"]
    _worst("time / time with one more", ratios, round(1 / 1.2, 3))


def _matrix(array: cl_array.Array, order: str) -> clgemm.Matrix:
    rows, columns = array.shape[-2:][:: -1 if order == "column" else 1]
    descriptor = clgemm.MatrixDescriptor(rows, columns, array.dtype, None, (1, *array.shape)[-3])
    return clgemm.Matrix(array.base_data, descriptor)


def _kernel_objects(work: Workload) -> Contestant:
    """Both reshapes and the multiply, with the blocks that `pack` would choose."""
    rhs = clgemm.pack(work.plain_b).info
    lhs, info = clgemm.LhsInfo(6, rhs.k0, transpose=True), clgemm.GemmInfo(*work.shape.sizes[:3])
    a = cl_array.empty(queue, lhs.packed_shape(work.a.shape), np.float32)
    b = cl_array.empty(queue, rhs.packed_shape(work.plain_b.shape), np.float32)
    kernels = (
        clgemm.ReshapeLhsKernel().configure(work.a, a, lhs),
        clgemm.ReshapeRhsKernel().configure(work.plain_b, b, rhs),
        clgemm.ReshapedMatmulKernel().configure(a, b, None, work.out, 1, 0, lhs, rhs, info),
    )
    return on_device(lambda: [kernel.run(queue) for kernel in kernels])


def _interfaces(work: Workload) -> dict[str, Contestant]:
    shape, a, b, out = work.shape, work.a, work.plain_b, work.out
    op = clgemm.MatrixMultiplication(
        queue.device,
        result_rows=shape.m,
        result_columns=shape.n,
        interior_columns=shape.k,
        transpose_left=shape.a_order == "column",
        transpose_right=shape.b_order == "column",
    )
    matrices = _matrix(a, shape.a_order), _matrix(b, shape.b_order), _matrix(out, "row")
    contestants = {
        "gemm, device arrays": on_device(clgemm.gemm, a, b, out=out),
        "gemm, a new result": on_device(clgemm.gemm, a, b),
        "gemm, NumPy arrays": on_device(clgemm.gemm, work.host_a, work.host_b),
        "gemm, packed B": on_device(clgemm.gemm, a, clgemm.pack(b), out=out),
        "pack, then gemm": on_device(lambda: clgemm.gemm(a, clgemm.pack(b), out=out)),
        "Gemm.run": on_device(clgemm.Gemm().configure(a, b, out=out).run, queue),
        "three kernel objects": _kernel_objects(work),
        "encode": on_device(op.encode, queue, *matrices),
    }
    for name, dtype, b_dtype in (
        ("float16", "float16", ""),
        ("bfloat16", "bfloat16", ""),
        ("int8, packed B", "int8", ""),
        *[(name, "float32", name) for name in ("q8_0", "q4_0") if shape.batch == 1],
    ):
        packed = dtype == "int8" or bool(b_dtype)
        other = Workload(replace(shape, dtype=dtype, b_dtype=b_dtype, packed=packed), queue)
        contestants[name] = on_device(clgemm.gemm, other.a, other.b(), out=other.out)
    return contestants


def interfaces() -> None:
    """Each way to the same product, against OpenBLAS in float32."""
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for shape in islice(random_shapes(2**24), CASES // 4):
        work = Workload(shape, queue)
        product = partial(np.matmul, work.host_a, work.host_b, out=np.empty(work.out.shape, "f"))
        t = race(3, 0.005, numpy=Contestant(product, spins=True), **_interfaces(work))
        for name in list(t)[1:]:
            ratios[name][_label(shape)] = t["numpy"] / t[name]
    for name, values in ratios.items():
        _worst(f"OpenBLAS / {name}", values)


def convolution() -> None:
    """`conv2d` against OpenBLAS on patches that were gathered beforehand, free of charge."""
    rng, ratios = random.Random(SEED), {}
    while len(ratios) < CASES // 4:
        side, inputs, outputs = (round(2 ** rng.uniform(2, bits)) for bits in (8, 9, 9))
        taps, stride = rng.choice((1, 3, 3, 5, 7)), rng.choice((1, 1, 2))
        shape = Shape((-(-side // stride)) ** 2, outputs, taps * taps * inputs)
        if 2**24 <= shape.flops // 2 <= MAX_WORK:
            work = Workload(shape, queue)
            x = cl_array.zeros(queue, (1, side, side, inputs), np.float32)
            w = clgemm.pack_conv2d(work.host_b.reshape(taps, taps, inputs, outputs))
            ours = on_device(clgemm.conv2d, x, w, stride=stride, padding=taps // 2)
            theirs = Contestant(partial(np.matmul, work.host_a, work.host_b), spins=True)
            t = race(3, 0.005, ours=ours, theirs=theirs)
            ratios[f"{side}x{side}x{inputs} to {outputs}, {taps}x{taps}/{stride}"] = (
                t["theirs"] / t["ours"]
            )
    _worst("OpenBLAS / conv2d", ratios)


def command_line() -> None:
    shapes = [str(shape) for shape in islice(random_shapes(2**24), CASES // 8)]
    command = [sys.executable, "-m", "clgemm", "bench", *shapes, "--against", "numpy", "--json"]
    printed = subprocess.run(command, check=True, cwd=ROOT, capture_output=True).stdout
    rows = json.loads(printed)["results"]
    _worst(
        "OpenBLAS / clgemm bench", {row["shape"]: row["peers"]["numpy"]["speedup"] for row in rows}
    )


if __name__ == "__main__":
    run_sections(peers, cliffs, interfaces, convolution, command_line)
