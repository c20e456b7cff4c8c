"""Arm Compute Library's float kernels as a peer, read from its source folder (release 24.11).

Debian has it: `apt-get source arm-compute-library`. Its block sizes and layouts mean what ours do,
so a GemmConfig names one of its kernels.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from clgemm import GemmConfig
from clgemm.bench.workload import Workload
from clgemm.core.checks import ceil_div, round_up
from clgemm.selection.shapes import Shape

KERNELS = "src/core/CL/cl_kernels"
_INCLUDE = re.compile(r'#include "(.+)"')


class ArmKernel(NamedTuple):
    text: str
    options: str
    entry: str


def blocks() -> Iterator[GemmConfig]:
    """Those that the library picks on Bifrost and Valhall, and larger ones in every layout."""
    for m0, n0, k0 in (1, 4, 4), (4, 4, 4):
        yield GemmConfig("native", m0, n0, k0)
    few_rows = [(1, 2, 16), (1, 4, 8), (1, 4, 16), (2, 2, 4), (2, 2, 16), (2, 4, 8), (4, 2, 16)]
    for m0, n0, k0 in (*few_rows, (4, 4, 4), (4, 4, 8), (5, 4, 4), (4, 8, 4), (8, 4, 4)):
        for transpose in (True, False) if n0 > 2 else (True,):
            layout = {"h0": 16, "rhs_transpose": transpose, "rhs_interleave": True}
            yield GemmConfig("reshaped_rhs", m0, n0, k0, **layout)
    for m0, n0, k0 in (4, 4, 4), (4, 8, 4), (8, 4, 4), (8, 4, 2), (8, 8, 2):
        for transpose in True, False:
            layout = {"v0": 8, "lhs_transpose": not transpose, "lhs_interleave": True}
            layout |= {"h0": 16, "rhs_transpose": transpose, "rhs_interleave": True}
            yield GemmConfig("reshaped", m0, n0, k0, **layout)


@cache
def _text(folder: Path, name: str) -> str:
    """With each header pasted in once, as the library's own build does."""
    seen = set()

    def paste(include: re.Match[str]) -> str:
        if include[1] in seen:
            return ""
        seen.add(include[1])
        return _INCLUDE.sub(paste, (folder / KERNELS / include[1]).read_text())

    return _INCLUDE.sub(paste, (folder / KERNELS / "common" / name).read_text())


def _options(entry: str, values: dict[str, Any], flags: dict[str, bool]) -> str:
    words = [f"-D{name}={value}" for name, value in values.items()]
    words += [f"-D{name}" for name, is_set in flags.items() if is_set]
    return " ".join(["-w", f"-D{entry.upper()}", "-DUNROLL_WITH_PRAGMA", *words])


def _turn(transposed: bool) -> str:
    return "t" if transposed else "nt"


def multiply_kernel(folder: Path, shape: Shape, config: GemmConfig) -> ArmKernel:
    rhs = _turn(config.rhs_transpose) + ("_texture" if config.export_to_image else "")
    entry = {
        "native": "gemm_mm_native",
        "reshaped_rhs": f"gemm_mm_reshaped_only_rhs_{rhs}",
        "reshaped": f"gemm_mm_reshaped_lhs_{_turn(config.lhs_transpose)}_rhs_{rhs}",
    }[config.kernel]
    scalar = "half" if shape.half_math else "float"
    m0 = config.m0 if config.kernel == "reshaped" else min(config.m0, shape.m)
    values: dict[str, Any] = {"DATA_TYPE": scalar, "M0": m0, "N0": config.n0, "K0": config.k0}
    values |= {"PARTIAL_STORE_M0": shape.m % m0, "PARTIAL_STORE_N0": shape.n % config.n0}
    if config.kernel != "native":
        values["H0"] = config.h0
    if config.kernel == "reshaped":
        values |= {"V0": config.v0, "DATA_TYPE_ACCUMULATOR": scalar}
    if config.export_to_image:
        values["RHS_HEIGHT"] = ceil_div(shape.n, config.n0 * config.h0)
    flags = {
        "LHS_INTERLEAVE": config.lhs_interleave,
        "LHS_TRANSPOSE": config.lhs_transpose,
        "RHS_INTERLEAVE": config.rhs_interleave,
        "OPENCL_IMAGE_SUPPORT": config.export_to_image,
        "ARM_COMPUTE_OPENCL_FP16_ENABLED": shape.half_math,
        # Their check for work-items past the edge, which they too turn on where groups are uniform.
        "DUMMY_WORK_ITEMS": True,
    }
    return ArmKernel(_text(folder, "gemm.cl"), _options(entry, values, flags), entry)


def _packing_kernel(folder: Path, shape: Shape, config: GemmConfig) -> ArmKernel:
    turn = _turn(config.lhs_transpose)
    values = {"DATA_TYPE": "uint", "M0": config.m0, "K0": config.k0}
    values |= {"PARTIAL_M0": shape.m % config.m0, "PARTIAL_K0": shape.k % config.k0}
    options = _options(f"reshape_lhs_{turn}", values, {"INTERLEAVE": config.lhs_interleave})
    return ArmKernel(_text(folder, "gemm_utils.cl"), options, f"gemm_reshape_lhs_matrix_{turn}")


def kernels(folder: Path, shape: Shape, config: GemmConfig) -> list[ArmKernel]:
    """All that a call launches: A's packing, if the config has it, and then the multiply."""
    packing = [_packing_kernel(folder, shape, config)] if config.kernel == "reshaped" else []
    return [*packing, multiply_kernel(folder, shape, config)]


@cache
def build(context: cl.Context, kernel: ArmKernel) -> cl.Program:
    return cl.Program(context, kernel.text).build(kernel.options)


def _unsigned(*values: int) -> list[np.uint32]:
    return [np.uint32(value) for value in values]


def gemm(folder: Path, work: Workload, b: Any, config: GemmConfig) -> Callable[[], cl.Event]:
    """A call that writes a float32 `work.out`. `b` is B's device array, in `config`'s layout."""
    queue, shape, a = work.queue, work.shape, work.a
    m, n, k, batch = shape.sizes
    *packing, multiply = (
        cl.Kernel(build(queue.context, kernel), kernel.entry)
        for kernel in kernels(folder, shape, config)
    )
    launches = []

    def pitches(array: Any) -> tuple[int, int]:
        return array.strides[-2], array.strides[-2] * array.shape[-2]

    if packing:
        a = cl_array.empty(queue, config.lhs_info.packed_shape(a.shape), a.dtype)
        tensors = (
            [x.data, *_unsigned(*pitches(x), *x.shape[:-3:-1], batch, 0)] for x in (work.a, a)
        )
        packing[0].set_args(*next(tensors), *next(tensors), *_unsigned(m, config.v0))
        # It has no check for the edge, so the driver must find a work-group that divides this.
        grid = ceil_div(k, config.k0), ceil_div(m, config.m0), batch
        launches.append((packing[0], grid, None))
    arrays = a, b, work.out
    images = [part for x in arrays for part in (x.data, *_unsigned(4, 0, pitches(x)[0], 0, 0))]
    multiply.set_args(*images, *_unsigned(*(pitches(x)[1] for x in arrays), m, n, k))
    across, down = config.work_group
    grid = round_up(ceil_div(n, config.n0), across), round_up(ceil_div(m, config.m0), down), batch
    launches.append((multiply, grid, (across, down, 1)))

    def call(keep: object = arrays) -> cl.Event:
        return [cl.enqueue_nd_range_kernel(queue, *launch) for launch in launches][-1]

    return call
