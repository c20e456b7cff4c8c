"""Quantized weights and 8-bit products against their speed targets, on a CPU device.

scripts/python benchmarks/quantized.py [one_row] [many_rows]

It needs the `test` extra, for gguf and onnxruntime. Each result is checked before it is timed.
"""

import sys
from functools import partial
from statistics import geometric_mean

import figures  # first: it sets up OpenBLAS and the import path
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import clgemm
from clgemm.bench.timer import Contestant
from clgemm.bench.verify import Reference
from tests.gguf_blocks import FORMATS, dequantize, random_blocks
from tests.support import random, to_device

ONE_ROW = 32768, 8192  # N and K: 151 MB in Q4_0, and 1 GB in float32
ONE_ROW_TARGETS = {"q8_0": 2.5, "q4_0": 3.5, "q4_k": 3.5}
MANY_ROWS = (768, 768), (3072, 768), (5632, 2048), (4096, 4096)
DISTINCT = 256  # columns, which then repeat: the memory traffic is the same, and the oracle quick

queue, rng = clgemm.default_queue(), np.random.default_rng(0)


def ours(
    a: np.ndarray, weights: clgemm.PackedMatrix, columns: np.ndarray, int8_rows: bool = False
) -> Contestant:
    """`gemm`, once it has given the product with the matrix that repeats `columns`."""
    rows = to_device(queue, a)
    out = clgemm.gemm(rows, weights)
    result = out.get()[:, -DISTINCT:]
    if int8_rows:
        exact = a @ columns
        fault = np.linalg.norm(result - exact) > 0.01 * np.linalg.norm(exact) and "over 1% off"
    else:
        fault = Reference(a, columns).fault(result)
    if fault:
        sys.exit(f"{weights} gave a wrong result: {fault}")
    return figures.on_device(clgemm.gemm, rows, weights, out=out)


def quantized(a: np.ndarray, format: str, n: int) -> dict[str, Contestant]:
    """Contestants with exact rows and with int8 rows."""
    blocks = random_blocks(rng, format, DISTINCT, a.shape[1])
    weights = clgemm.pack_gguf(np.tile(blocks, (n // DISTINCT, 1)), format)
    columns = dequantize(blocks, format)
    rounding = ours(a, weights.with_int8_rows(), columns, int8_rows=True)
    return {format: ours(a, weights, columns), f"{format}, int8 rows": rounding}


def packed(a: np.ndarray, n: int) -> Contestant:
    columns = random(rng, (a.shape[1], DISTINCT), a.dtype)
    return ours(a, clgemm.pack(np.tile(columns, n // DISTINCT)), columns)


def matmul_nbits(a: np.ndarray, n: int, bits: int, int8_rows: bool) -> Contestant:
    """onnxruntime's operator, on as many threads as the device has, in blocks of 32."""
    k = a.shape[1]
    codes = np.tile(random(rng, (DISTINCT, k // 32, 4 * bits), np.uint8), (n // DISTINCT, 1, 1))
    constants = {"b": codes, "scales": np.full(n * k // 32, 1e-3, np.float32)}
    sizes = {
        "K": k,
        "N": n,
        "bits": bits,
        "block_size": 32,
        "accuracy_level": 4 if int8_rows else 1,
    }
    node = helper.make_node(
        "MatMulNBits", ["a", *constants], ["y"], domain="com.microsoft", **sizes
    )
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "ay"]
    values = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    model = helper.make_model(
        helper.make_graph([node], "layer", *ends, values),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = queue.device.max_compute_units
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Contestant(partial(session.run, None, {"a": a}), spins=True)


def one_row() -> None:
    n, k = ONE_ROW
    a, b = random(rng, (1, k)), np.tile(random(rng, (DISTINCT, k)), (n // DISTINCT, 1))
    # The same memory serves as a [K, N] matrix, so that OpenBLAS gets the faster of both orders.
    blas = {
        name: Contestant(partial(np.matmul, a, matrix), spins=True)
        for name, matrix in {"by rows": b.reshape(k, n), "by columns": b.T}.items()
    }
    for format in FORMATS:
        field = quantized(a, format, n)
        exact, rounding = field
        if format in ("q8_0", "q4_0"):
            field["MatMulNBits"] = matmul_nbits(a, n, int(format[1]), False)
            field["MatMulNBits, int8 rows"] = matmul_nbits(a, n, int(format[1]), True)
        seconds = figures.race(**blas, **field)
        peer = min(seconds.pop(name) for name in blas)
        print(f"1x{n}x{k}: OpenBLAS float32 takes {peer * 1e3:.1f} ms")
        best = min(exact, rounding, key=seconds.get)
        for name, time in seconds.items():
            target = ONE_ROW_TARGETS.get(format) if name == best else None
            figures.report(f"  {name} ({time * 1e3:.1f} ms), x OpenBLAS", peer / time, target)


def many_rows() -> None:
    ratios: dict[str, list[float]] = {}
    for n, k in MANY_ROWS:
        a = random(rng, (128, k))
        field = {"float32": packed(a, n), "int8": packed(random(rng, a.shape, np.int8), n)}
        for format in FORMATS:
            field |= quantized(a, format, n)
        seconds = figures.race(**field)
        peer = seconds.pop("float32")
        print(f"128x{n}x{k}: float32 runs at {2 * 128 * n * k / peer / 1e9:.0f} GFLOPS")
        for name, time in seconds.items():
            ratios.setdefault(name, []).append(peer / time)
    for name, values in ratios.items():
        target = 1.0 if name == "int8" else 0.85 if name in FORMATS else None
        label = f"128 rows, {name}, x our float32 (worst {min(values):.2f})"
        figures.report(label, geometric_mean(values), target)


if __name__ == "__main__":
    figures.run_sections(one_row, many_rows)
