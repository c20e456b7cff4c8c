"""The cases of `clgemm check`, drawn from the tables of bodies, types and formats.

A trial is pickled for a child process, so it is a function of this module with its arguments.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import prod
from random import Random
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.gemm import gemm
from clgemm.api.pack import pack_gguf
from clgemm.bench.exact_trials import Trial, Trials, exact_trials
from clgemm.bench.verify import Reference
from clgemm.bench.workload import Workload
from clgemm.core.config import GemmConfig, rhs_fields
from clgemm.core.errors import ValidationError
from clgemm.device.profiles import Profile
from clgemm.selection import heuristics
from clgemm.selection.shape import TYPES, Shape
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from clgemm.weights.formats import FORMATS, INT8_ROWS
from clgemm.weights.samples import random_blocks

_RAGGED = Shape(37, 51, 70)  # no side is a whole number of tiles
_DEPTH = 512  # two of the longest blocks of quantized weights


def _product(shape: Shape, config: GemmConfig | None, queue: cl.CommandQueue) -> str | None:
    work = Workload(shape, queue)
    gemm(work.a, work.b(config), out=work.out, mixed_precision=not shape.half_math, config=config)
    return work.reference.fault(work.result())


def _tiny_scales(format: str, queue: cl.CommandQueue) -> str | None:
    """Scales that are subnormal in float16, which some GPUs' half arithmetic takes for zero."""
    rng = np.random.default_rng(0)
    weights = pack_gguf(random_blocks(rng, FORMATS[format], 70, _DEPTH, 2**-17), format, queue)
    rows = rng.uniform(-1000, 1000, (1, _DEPTH)).astype(np.float16)
    return Reference(rows, weights.to_numpy()).fault(gemm(rows, weights, queue=queue))


def _small_config(profile: Profile, body: str, shape: Shape) -> GemmConfig | None:
    """The quickest to build of some draws from the body's knobs. None if none of them can run."""
    fixed: dict[str, Any] = {"kernel": "native", "m0": 2, "split_k": 1, "swap_operands": False}
    layout = heuristics.packing(profile, shape.n, shape.k, shape.b_dtype) if shape.packed else None
    if layout:
        fixed |= {"kernel": "reshaped_rhs", **rhs_fields(layout)}
    knobs, random = BODIES[body].knobs, Random(0)
    drawn: list[dict[str, Any]] = [
        {name: random.choice(values) for name, values in knobs.items()} for _ in range(400)
    ]
    configs = (GemmConfig(body=body, **fields | fixed) for fields in drawn)
    problem = shape.problem(layout)

    def size(config: GemmConfig) -> int:
        return prod(BODIES[body].tile(config)) * config.k0 * max(prod(config.work_group), 16)

    valid = (config for config in configs if not any(config_faults(profile, problem, config)))
    return min(valid, key=size, default=None)


def small_configs(profile: Profile) -> Iterator[tuple[Shape, GemmConfig]]:
    """Each body on the first kind of operands that it takes, favoured on this device or not."""
    shapes = (
        _RAGGED,
        Shape(37, 51, 70, dtype="float16"),
        Shape(5, 70, _DEPTH, b_dtype="q8_0", packed=True),
        Shape(5, 70, _DEPTH, b_dtype=f"q8_0{INT8_ROWS}", packed=True),
        Shape(5, 70, _DEPTH, dtype="float16", b_dtype="q8_0", packed=True),
    )
    for body in BODIES:
        for shape in shapes:
            if config := _small_config(profile, body, shape):
                yield shape, config
                break


def _bodies(profile: Profile) -> Trials:
    for shape, config in small_configs(profile):
        yield f"body {config.body}", partial(_product, shape, config)


def _types(profile: Profile) -> Trials:
    for a, b in product(TYPES, repeat=2):
        try:
            shape = Shape(70, 83, 132, dtype=a, b_dtype=b).checked()
        except ValidationError:  # clgemm does not multiply this pair
            continue
        yield shape.storage, partial(_product, shape, None)
    if profile.fp16:
        halves = Shape(70, 83, 132, dtype="float16", half_math=True)
        yield "half arithmetic", partial(_product, halves, None)


def _formats() -> Trials:
    """One row and many take different kernels. Each format meets both, and both kinds of row."""
    for index, format in enumerate(FORMATS):
        counts = (1, 37) if index % 2 else (37, 1)
        for rows, suffix, kind in zip(counts, ("", INT8_ROWS), ("float32", "int8"), strict=True):
            shape = Shape(rows, 70, _DEPTH, b_dtype=format + suffix, packed=True)
            yield f"{format}, {rows}x{_DEPTH} in {kind}", partial(_product, shape, None)
    # Scales are loaded in one of two ways: from each block, or from the head of a run of them.
    for format in "q4_0", "q6_k":
        yield f"{format}, tiny scales", partial(_tiny_scales, format)


def _layouts(profile: Profile) -> Trials:
    shapes = {
        "batch of transposed matrices": Shape(19, 24, 40, 5, a_order="column"),
        "one row": Shape(1, 200, 1030),
        "few rows by a transposed B": Shape(3, 50, 530, b_order="column"),
        "packed B": Shape(70, 83, 132, packed=True),
    }
    for name, shape in shapes.items():
        yield name, partial(_product, shape, None)
    split = GemmConfig("reshaped", split_k=3)
    yield "both operands packed, K split", partial(_product, _RAGGED, split)
    if profile.max_image[0]:
        image = GemmConfig("reshaped_rhs", 2, 8, 4, rhs_transpose=False, export_to_image=True)
        for dtype in "float32", "float16":
            yield f"{dtype} image", partial(_product, Shape(37, 51, 70, dtype=dtype), image)


def trials(profile: Profile) -> dict[str, Trial]:
    groups = _types(profile), _layouts(profile), _bodies(profile), _formats(), exact_trials(profile)
    return {name: trial for group in groups for name, trial in group}
