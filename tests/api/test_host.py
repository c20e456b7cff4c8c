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
    ("unified", "residue", "lent"), [(True, 16, True), (True, 4, False), (False, 0, False)]
)
def test_a_gpu_that_shares_memory_works_in_numpys_own(
    profile, pretend, monkeypatch, rng, unified, residue, lent
):
    pretend(**gpu_fields(profile, "adreno7"), unified_memory=unified)
    flags, allocate = [], host.allocate

    def record(*arguments):
        buffer = allocate(*arguments)
        flags.append(bool(buffer.flags & cl.mem_flags.USE_HOST_PTR))
        return buffer

    monkeypatch.setattr(host, "allocate", record)
    a, b, out = (starting_at(random(rng, (16, 16)), residue) for _ in range(3))
    # Vectors of 64 bytes, which must not assume more than NumPy's alignment.
    clgemm.gemm(a, b, out=out, config=clgemm.GemmConfig("native", 2, 16, 2))
    assert flags == [lent] * 3
    assert_product(out, a, b)
