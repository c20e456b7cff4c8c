"""Quantized weights on an NVIDIA GPU: scripts/python benchmarks/quantized_gpu.py [SECTION...]

Each time is the device's own for a burst of calls, beside packed floats in the same run. Each
result is checked. A missed target fails it.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from statistics import median

from device_time import device_seconds
from figures import report, run_sections
from gpu import BURST, workload

import clgemm
from clgemm.bench.verify import Reference

ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


def times(dtype: str, weights: str, size: int) -> dict[int, float]:
    """Seconds for each count of rows."""
    work = workload(ROWS[-1], size, size, dtype=dtype, b_dtype=weights, packed=True)
    b = work.b()
    matrix = b.to_numpy()[:, -256:]

    def prepare(m: int) -> clgemm.Gemm:
        return clgemm.Gemm().configure(work.a[:m], b, out=work.out[:m])

    with ThreadPoolExecutor() as pool:
        gemms = dict(zip(ROWS, pool.map(prepare, ROWS), strict=True))
    for m, gemm in gemms.items():
        work.blank()
        gemm.run(work.queue)
        reference = Reference(work.host_a[:m], matrix, half_b=dtype == "float16" and m > 128)
        if fault := reference.fault(work.result()[:m, -256:]):
            sys.exit(f"{m} rows of {dtype} by {weights}: {fault}")
    seconds = {
        m: median(device_seconds(gemm.run, BURST) for _ in range(3)) for m, gemm in gemms.items()
    }
    print(f"  {dtype} by {weights:8}", *(f"{m}: {t * 1e6:.1f} us " for m, t in seconds.items()))
    return seconds


def compare(dtype: str, size: int, targets: dict[int, float | None]) -> None:
    floats = times(dtype, dtype, size)
    for format in "q4_0", "q4_k":
        seconds, name = times(dtype, format, size), f"{dtype} by {size}x{size} {format}"
        for m, target in targets.items():
            report(f"{name}, {m} rows: x {dtype} weights", floats[m] / seconds[m], target)
        slowest = accumulate(seconds.values(), max)
        worst = max(fewer / time for fewer, time in zip(slowest, seconds.values(), strict=True))
        report(f"{name}: the most that fewer rows cost, x", worst, most=1.05)


def float16() -> None:
    compare("float16", 8192, {1: 2, 4: 2, 8: 2, 16: 2, 128: None, 512: 0.7})


def float32() -> None:
    compare("float32", 4096, dict.fromkeys((1, 16, 128, 512)))


if __name__ == "__main__":
    run_sections(float16, float32)
