"""The CPU figures of docs/performance.md: `python benchmarks/cpu.py [SECTION...]`.

SHAPES names another shape file for the sections `models` and `rotated`.
"""

from figures import LONG, ROOT, on_device, race, report, rotating, run_sections  # isort: skip

import os
import sys
from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np
import pyopencl.array as cl_array

import clgemm
from clgemm.bench.clblast import CLBlast
from clgemm.bench.probes import copy_bandwidth, launch_latency, read_bandwidth
from clgemm.bench.timer import Contestant, means_by_group
from clgemm.bench.workload import Workload
from clgemm.runtime.engine import engine_for, forget_plans
from clgemm.selection.shapes import Shape, read_shapes

queue = clgemm.default_queue()
SHAPES = read_shapes(os.environ.get("SHAPES", str(ROOT / "benchmarks/shapes.csv")))
PAST_CACHES = 2**28


def checked(work: Workload, b: object, **options: object) -> Contestant:
    work.blank()
    clgemm.gemm(work.a, b, out=work.out, **options)
    if not options and (fault := work.reference.fault(work.result())):
        sys.exit(f"{work.shape}: {fault}")
    return on_device(clgemm.gemm, work.a, b, out=work.out, **options)


def _against_peers(shapes: list[Shape], rotate: bool) -> None:
    library, launch = CLBlast(queue), launch_latency(queue)
    rows = []
    for shape in shapes:
        work = Workload(shape, queue)
        count = -(-PAST_CACHES // work.host_b.nbytes) if rotate else 1
        copies = [work.plain_b, *(work.plain_b.copy() for _ in range(count - 1))]
        host_out, out = np.empty(work.out.shape, np.float32), cl_array.zeros_like(work.out)
        best, _ = library.tuned(work.a, work.plain_b, out)
        host_copies = [work.host_b.copy() for _ in copies]
        t = race(
            plain=rotating([checked(work, b) for b in copies]),
            packed=rotating([checked(work, clgemm.pack(b)) for b in copies]),
            clblast=rotating([library.variants(work.a, b, out)[best] for b in copies]),
            numpy=rotating(
                [
                    Contestant(partial(np.matmul, work.host_a, b, out=host_out), spins=True)
                    for b in host_copies
                ]
            ),
        )
        size = work.host_a.nbytes + work.host_b.nbytes + host_out.nbytes
        floor = launch + size / (0.9 * read_bandwidth(queue, PAST_CACHES if rotate else size))
        t["allowed"] = max(t["clblast"] / 2, floor)
        rates = "".join(f" {name} {shape.flops / s / 1e9:6.1f}" for name, s in t.items())
        print(f"  {shape!s:18} {t['plain'] * 1e6:7.0f} us, GFLOPS:{rates}", flush=True)
        rows.append((shape, t))
    where = ", B rotated" * rotate
    for label, peer, ours, least in (
        ("tuned CLBlast / plain B", "clblast", "plain", None),
        ("allowed time / plain B", "allowed", "plain", 1.0),
        ("OpenBLAS / plain B", "numpy", "plain", 1.2),
        ("OpenBLAS / packed B", "numpy", "packed", 1.2),
    ):
        for group, mean in means_by_group((s.group, t[peer] / t[ours]) for s, t in rows).items():
            report(f"{label}, {group}{where}", mean, least)
    few = [t["numpy"] / t["packed"] for shape, t in rows if 2 <= shape.m <= 16]
    report(f"OpenBLAS / packed B, 2 to 16 rows{where}", geometric_mean(few), 2.0)
    ratio, shape = min((t["numpy"] / t["plain"], str(s)) for s, t in rows if t["numpy"] > LONG)
    report(f"OpenBLAS / plain B, the worst over 50 us, {shape}{where}", ratio, 0.8)
    worst = max(t["plain"] / max(1.05 * t["clblast"], t["clblast"] + 40e-6) for _, t in rows)
    report(f"worst time / (CLBlast's + 5% or 40 us){where}", worst, most=1.0)


def models() -> None:
    _against_peers(SHAPES, rotate=False)


def rotated() -> None:
    _against_peers([shape for shape in SHAPES if shape.m <= 16], rotate=True)


def awkward() -> None:
    """Products that are all launch, all memory or all edge, against their best form in NumPy."""
    rng = np.random.default_rng(0)
    for label, left, right, dtype, new in (
        ("784x240x40", (784, 40), (40, 240), np.float32, False),
        ("196x80x184", (196, 184), (184, 80), np.float32, False),
        ("one row by a plain B", (1, 2048), (2048, 2048), np.float32, False),
        ("a new result of 56 MB at K = 6", (3500, 6), (6, 4000), np.float32, True),
        ("8,000 tiny matrices", (8000, 7, 5), (8000, 5, 6), np.float32, False),
        ("the same in float16", (8000, 7, 5), (8000, 5, 6), np.float16, False),
        ("3x3 by millions of vectors", (12, 1, 3, 3), (12, 900_000, 3, 1), np.float32, False),
    ):
        a, b = (rng.random(shape, np.float32) for shape in (left, right))
        operands = [cl_array.to_device(queue, x.astype(dtype)) for x in (a, b)]
        if len(left) == 4:
            a, b = b[..., 0], a[:, 0].transpose(0, 2, 1)
        out, host_out = (None, None) if new else (clgemm.gemm(*operands), a @ b)
        t = race(
            15,
            ours=on_device(clgemm.gemm, *operands, out=out),
            numpy=Contestant(partial(np.matmul, a, b, out=host_out), spins=True),
        )
        least = 0.8 if t["numpy"] > LONG else None
        report(f"OpenBLAS ({t['numpy'] * 1e6:.0f} us) / {label}", t["numpy"] / t["ours"], least)


def halves() -> None:
    for sizes, packed, least in (
        ((1024, 1024, 1024), False, 0.9),
        ((197, 3072, 768), False, 0.9),
        ((1, 8192, 4096), True, 1.6),
    ):
        names = "float32", "float16", "bfloat16"
        works = {name: Workload(Shape(*sizes, dtype=name, packed=packed), queue) for name in names}
        t = race(9, **{name: checked(work, work.b()) for name, work in works.items()})
        for name in names[1:]:
            report(f"float32 / {name}, {works[name].shape}", t["float32"] / t[name], least)


def programs() -> None:
    big, engine = (
        cl_array.zeros(queue, 4096 * 1024, np.float32),
        engine_for(queue.context, queue.device),
    )
    for axis, fixed in product(range(3), (1, 64, 1024)):
        engine.programs.clear()
        forget_plans()
        for size in range(1, 4097):
            m, n, k = (size if i == axis else fixed for i in range(3))
            clgemm.Gemm().configure(big[: m * k].reshape(m, k), big[: k * n].reshape(k, n))
        label = f"programs for {'MNK'[axis]} from 1 to 4096, the others {fixed}"
        report(label, len(engine.programs), most=8)


def _matrix(rows: int, columns: int, pad: int = 0) -> clgemm.Matrix:
    values = np.random.default_rng(0).random(rows * (columns + pad) + pad, np.float32)
    descriptor = clgemm.MatrixDescriptor(rows, columns, np.float32, 4 * (columns + pad))
    return clgemm.Matrix(cl_array.to_device(queue, values).data, descriptor, 4 * pad)


def encode() -> None:
    for m, n, k in (197, 768, 768), (1024, 1024, 1024), (128, 1536, 384):
        sizes = {"result_rows": m, "result_columns": n, "interior_columns": k}
        contestants = {}
        for left, right, pad in [*product((False, True), (False, True), [0]), (False, False, 3)]:
            op = clgemm.MatrixMultiplication(
                queue.device, **sizes, transpose_left=left, transpose_right=right
            )
            shapes = (m, k)[:: 1 - 2 * left], (k, n)[:: 1 - 2 * right], (m, n)
            matrices = [_matrix(*shape, pad) for shape in shapes]
            name = "odd" if pad else "NT"[left] + "NT"[right]
            contestants[name] = on_device(op.encode, queue, *matrices)
            a, b, out = (cl_array.Array(queue, x.shape, x.dtype, data=x.buffer) for x in matrices)
            a, b = a.T if left else a, b.T if right else b
            contestants[f"gemm {name}"] = on_device(clgemm.gemm, a, b, out=out)
        t, names = race(9, **contestants), ("NN", "NT", "TN", "TT")
        worst = max(t[name] / t[f"gemm {name}"] for name in names)
        report(f"encode / gemm, worst of four transposes, {m}x{n}x{k}", worst, most=1.1)
        for name in *names[1:], "odd":
            report(f"encode NN / {name}, {m}x{n}x{k}", t["NN"] / t[name], 0.85)


def epilogue() -> None:
    work, bias = Workload(Shape(197, 3072, 768), queue), cl_array.zeros(queue, 3072, np.float32)
    fused = {name: checked(work, work.b(), bias=bias, activation=name) for name in ("relu", "gelu")}
    t = race(41, plain=checked(work, work.b()), **fused)
    for name, most in ("relu", 3), ("gelu", 10):
        report(
            f"cost of bias and {name} on {work.shape}, %",
            100 * t[name] / t["plain"] - 100,
            most=most,
        )


def reshape() -> None:
    for side, info in product(
        (1024, 4096),
        (
            clgemm.LhsInfo(4, 4, 2, False, True),
            clgemm.LhsInfo(6, 16, 1, True),
            clgemm.RhsInfo(4, 4, 2, True, True),
            clgemm.RhsInfo(16, 4, 4, False, True),
        ),
    ):
        plain = cl_array.zeros(queue, (side, side), np.float32)
        packed = cl_array.zeros(queue, info.packed_shape(plain.shape), np.float32)
        lhs = isinstance(info, clgemm.LhsInfo)
        kernel = (clgemm.ReshapeLhsKernel if lhs else clgemm.ReshapeRhsKernel)()
        kernel.configure(plain, packed, info)
        seconds = (
            race(ours=on_device(lambda k=kernel: [k.run(queue) for _ in range(4)]))["ours"] / 4
        )
        share = 2 * plain.nbytes / seconds / copy_bandwidth(queue, plain.nbytes)
        label = f"{type(info).__name__}{tuple(vars(info).values())[:5]}"
        report(f"reshape / copy bandwidth, {side} squared, {label}", share, 0.7)


if __name__ == "__main__":
    run_sections(models, rotated, awkward, halves, programs, encode, epilogue, reshape)
