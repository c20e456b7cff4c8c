"""The ways through the kernels, found from the body registry so that a new body is tested too."""

from functools import cache
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np
import pytest

import clgemm
from clgemm.core.config import KERNELS, VECTOR_WIDTHS, GemmConfig, Problem, rhs_fields
from clgemm.selection import heuristics
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from tests.support import FLOAT32, FLOATS, to_device, to_host

_FLAGS = "lhs_transpose", "lhs_interleave", "rhs_transpose", "rhs_interleave", "export_to_image"
# Values that a caller may give, though no body lists them as worth tuning.
_ODD_VALUES = {
    "kernel": KERNELS,
    "m0": range(1, 9),
    "n0": VECTOR_WIDTHS,
    "k0": VECTOR_WIDTHS,
    "v0": range(1, 6),
    "h0": range(1, 6),
    "n_blocks": range(1, 4),
    "work_group": [(1, 1), (3, 5), (2, 64), (1024, 1024)],
    "split_k": (1, 1, 3),
    **dict.fromkeys(("item_rows", "item_columns", "depth_block"), (0, 1, 7, 20, 50)),
    **dict.fromkeys((*_FLAGS, "stage_lhs", "stage_rhs"), (False, True)),
}


def draw_config(random, profile, problem, *, odd=0.0, most_unrolled=256, **fixed):
    """A random config that `validate` accepts, or None. `odd` is the chance of an odd value.

    The compiler's time grows with the multiply-adds that it unrolls.
    """
    if problem.packed:
        fixed = {"kernel": "reshaped_rhs", **rhs_fields(problem.packed), **fixed}
    for attempt in range(600):
        fields = {name: random.choice(v) for name, v in BODIES[fixed["body"]].knobs.items()}
        fields |= {
            name: random.choice(v) for name, v in _ODD_VALUES.items() if random.random() < odd
        }
        config = GemmConfig(**fields | fixed)
        unrolled = config.m0 * config.n0 * config.k0 * config.n_blocks
        if unrolled <= most_unrolled + attempt and not any(config_faults(profile, problem, config)):
            return config
    return None


def gpu_fields(profile, family):
    """What `pretend` needs to plan as for a GPU of this family, within the real device's means."""
    return {
        "family": family,
        "model": "pretended",
        "compute_units": 4,
        "local_bytes": min(profile.local_bytes, 48 * 1024),
        "max_group": min(profile.max_group, 256),
        "dot": "none" if profile.is_cpu else profile.dot,
    }


class Path(NamedTuple):
    """`fields` are fixed in the config; with none, the library chooses it."""

    name: str
    fields: dict
    pack: dict | None = None  # the options of `pack`, if B is packed beforehand
    family: str | None = None  # of the GPU to plan for

    def config(self, profile, dtype):
        """None if its body cannot run this type on this device."""
        return _small_config(profile, np.dtype(dtype).name, self.name)


@cache
def _small_config(profile, dtype, name):
    """The least of a few draws, so that it builds quickly and small matrices have many tiles."""
    path = next(path for path in PATHS if path.name == name)
    problem, random = Problem(512, 512, 512, 1, dtype, dtype), Random(name)
    if path.pack:
        layout = heuristics.packing(profile, 64, 64, path.pack["format"])
        problem = problem._replace(b_dtype=path.pack["format"], packed=layout)
    fields = {"m0": 2, "split_k": 1, "swap_operands": False, "export_to_image": False}
    if not draw_config(random, profile, problem, **fields | path.fields):
        return None

    def size(config):
        tile = prod(BODIES[config.body].tile(config))
        return tile * max(config.k0, config.depth_block) * max(prod(config.work_group), 16)

    drawn = (draw_config(random, profile, problem, **fields | path.fields) for _ in range(12))
    return min(filter(None, drawn), key=size)


def _body_path(name):
    if BODIES[name].reads_quantized and "kernel" not in BODIES[name].knobs:
        return Path(name, {"body": name}, {"format": "q8_0"})
    return Path(name, {"body": name, "kernel": "native"})


PATHS = [
    Path("default", {}),
    Path("packed", {}, {}),
    Path("mobile", {}, None, "valhall"),
    # Rounded rows cannot give the exact answers that these tests expect.
    *(_body_path(name) for name in BODIES if name != "rounded"),
    Path("reshaped", {"body": "tile", "kernel": "reshaped", "split_k": 3, "swap_operands": True}),
    Path("image", {"body": "tile", "kernel": "reshaped_rhs", "export_to_image": True, "h0": 1}),
]


class Multiplier:
    """Calls `gemm` down one path, on the device. `dtype` is the widest type that the path takes."""

    def __init__(self, queue, profile, path):
        self.queue, self.profile, self.path = queue, profile, path
        able = (dtype for dtype in FLOATS if not path.fields or path.config(profile, dtype))
        self.dtype = next(able, FLOAT32)

    def arguments(self, a, b, c=None, **options):
        given = {"a": a, "b": b, "c": c, **options}
        for name, value in given.items():
            if isinstance(value, np.ndarray):
                given[name] = to_device(self.queue, value)
        given["config"] = self.path.config(self.profile, a.dtype) if self.path.fields else None
        if self.path.fields and not given["config"]:
            pytest.skip(f"{self.profile.name} has no path {self.path.name!r} for {a.dtype}")
        if self.path.pack is not None:
            given["b"] = clgemm.pack(given["b"], config=given["config"], **self.path.pack)
        return given

    def __call__(self, a, b, c=None, **options):
        return clgemm.gemm(**self.arguments(a, b, c, **options))

    def used(self, b):
        """B as the product sees it, which only quantizing changes."""
        if not self.path.pack:
            return to_host(b)
        return clgemm.pack(to_host(b), queue=self.queue, **self.path.pack).to_numpy()
