import numpy as np
import pyopencl as cl
import pytest

import clgemm
from clgemm.api import host
from tests.paths import gpu_fields
from tests.support import assert_product, random


def starting_at(values, residue):
    """A copy whose address is `residue` past a multiple of 64."""
    memory = np.empty(values.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + residue
    placed = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    placed[...] = values
    return placed


@pytest.mark.parametrize(
    ("family", "unified"), [("cpu", True), ("valhall", True), ("valhall", False)]
)
def test_only_a_cpu_works_in_numpys_own_memory(profile, pretend, monkeypatch, rng, family, unified):
    if family == "cpu" and not profile.is_cpu:
        pytest.skip("the device is no CPU")
    if family != "cpu":
        pretend(**gpu_fields(profile, family), unified_memory=unified)
    flags, allocate, kinds = [], host.allocate, cl.mem_flags

    def record(*arguments, **options):
        buffer = allocate(*arguments, **options)
        flags.append(buffer.flags & ~(kinds.READ_ONLY | kinds.READ_WRITE))
        return buffer

    monkeypatch.setattr(host, "allocate", record)
    a, b, out = (starting_at(random(rng, (16, 16)), 4) for _ in range(3))
    # Vectors of 64 bytes, which must not assume more than NumPy's alignment.
    clgemm.gemm(a, b, out=out, config=clgemm.GemmConfig("native", 2, 16, 2))
    shared = kinds.ALLOC_HOST_PTR if unified else 0
    copied = [shared | kinds.COPY_HOST_PTR] * 2 + [shared]  # The output's old values stay behind.
    assert flags == ([kinds.USE_HOST_PTR] * 3 if family == "cpu" else copied)
    assert_product(out, a, b)
