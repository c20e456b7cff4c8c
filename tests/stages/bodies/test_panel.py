"""The blocked body's loop nest for packed panels."""

import numpy as np
import pytest

import clgemm
from clgemm.core.config import GemmConfig
from tests.support import Guarded, assert_product, random, to_device


def walks_panels(commands):
    (call,) = commands.recording.calls
    return any("WALKS_PANELS=1" in step.source.options for step in call.executable.plan.steps)


@pytest.mark.every_driver
@pytest.mark.parametrize("in_place", [False, True])
def test_ragged_rows_and_columns(queue, rng, in_place):
    fields = {"body": "blocked", "n_blocks": 2, "h0": 2, "depth_block": 8}
    config = GemmConfig("reshaped_rhs", 2, rhs_transpose=False, rhs_interleave=True, **fields)
    a, b, c = random(rng, (5, 7)), random(rng, (7, 14)), random(rng, (5, 14))
    out, commands = Guarded(queue, c, pad=1), clgemm.CommandBuffer(queue)
    addend = out.array if in_place else Guarded(queue, c, pad=2).array
    try:
        operands = Guarded(queue, a, pad=1).array, clgemm.pack(b, config=config), addend
        clgemm.gemm(*operands, out=out.array, config=config, queue=commands)
    except clgemm.ValidationError as error:
        assert "miscompiled" in str(error)
        pytest.skip(str(error))
    commands.run()
    assert walks_panels(commands)
    assert_product(out.get(), a, b, c)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((300, 24, 20), np.int8), ((131, 160, 2304), "f4"), ((1, 1000, 33), "f4")]
)
def test_cpus_choose_it_for_packed_layers(queue, profile, rng, shape, dtype):
    m, n, k = shape
    a, b, commands = random(rng, (m, k), dtype), random(rng, (k, n), dtype), clgemm.CommandBuffer()
    result = clgemm.gemm(to_device(queue, a), clgemm.pack(b), queue=commands)
    commands.run()
    assert walks_panels(commands) == profile.is_cpu
    assert_product(result, a, b)
