import json
from itertools import product

import numpy as np
import pyopencl as cl
import pytest

from clgemm import (
    LhsInfo,
    MatrixDescriptor,
    ReshapeLhsKernel,
    ReshapeRhsKernel,
    RhsInfo,
    ValidationError,
)
from tests.support import FLOAT16, FLOAT32, ROOT, Guarded, random, to_device

# What Arm Compute Library 24.11's packers make of arange(1, rows * columns + 1).
GOLDEN = (ROOT / "tests" / "data" / "packed_blocks.jsonl").read_text().splitlines()


def packed(queue, source, info, *planes, parts=1):
    kernel = ReshapeLhsKernel() if isinstance(info, LhsInfo) else ReshapeRhsKernel()
    out = Guarded.empty(queue, info.packed_shape(source.shape, *planes), source.dtype)
    kernel.configure(source, out.array, info, *planes)
    for window in kernel.window.split(parts):
        kernel.run(cl.CommandQueue(queue.context), window)
    return out.get()


@pytest.mark.parametrize("case", list(map(json.loads, GOLDEN)))
def test_packed_bytes_equal_arms(queue, case):
    matrix = np.arange(1, case["rows"] * case["columns"] + 1, dtype=FLOAT32)
    kind = LhsInfo if case["side"] == "lhs" else RhsInfo
    info = kind(*(case[name] for name in ("block", "k0", "group", "transpose", "interleave")))
    result = packed(queue, to_device(queue, matrix.reshape(case["rows"], -1)), info)
    assert result.tolist() == case["packed"]


@pytest.mark.every_driver
@pytest.mark.parametrize("parts", [1, 5])
def test_padded_planes_are_packed_as_the_layout_says(queue, rng, parts):
    a, info = random(rng, (2, 5, 7, 13), FLOAT16), LhsInfo(4, 4, 2, interleave=True)
    result = packed(queue, Guarded(queue, a, pad=3).array, info, True, parts=parts)
    expected = np.zeros((2, result[0].size), FLOAT16)
    expected[:, info.layout(35, 13)(np.indices((35, 13)))] = a.reshape(2, 35, 13)
    assert result.shape == (2, 5, 128) and result.tobytes() == expected.tobytes()


def test_packed_shapes_keep_the_batch_in_front():
    for m0, k0, v0 in product((2, 3, 8), (2, 3, 16), (1, 5)):
        matrix = -(-37 // (m0 * v0)), -(-23 // k0) * m0 * k0 * v0
        assert LhsInfo(m0, k0, v0).packed_shape((2, 3, 37, 23)) == (2, 3, *matrix)
        assert RhsInfo(m0, k0, v0).packed_shape((3, 23, 37)) == (3, *matrix)


def test_the_defaults_of_the_info_records():
    assert LhsInfo(4, 4) == LhsInfo(4, 4, v0=1, transpose=False, interleave=False)
    assert RhsInfo(4, 4) == RhsInfo(
        4, 4, 1, transpose=True, interleave=False, export_to_image=False
    )


@pytest.mark.parametrize(
    ("out", "info", "message"),
    [
        ((2, 32, FLOAT32), LhsInfo(1, 4), "m0=1 is not supported; use an integer from 2 to 8"),
        ((2, 32, FLOAT32), LhsInfo(4, 4, 0), "v0=0 is not supported"),
        ((2, 32, FLOAT32), RhsInfo(4, 4), "use a clgemm.LhsInfo"),
        ((2, 32, FLOAT16), LhsInfo(4, 4), "out has type float16; use float32"),
        ((2, 28, FLOAT32), LhsInfo(4, 4), "out has shape (2, 28); LhsInfo(m0=4"),
    ],
)
def test_refusals(out, info, message):
    arguments = MatrixDescriptor(8, 7, FLOAT32), MatrixDescriptor(*out), info
    status = ReshapeLhsKernel.validate(*arguments)
    assert not status and message in status.message
    with pytest.raises(ValidationError) as raised:
        ReshapeLhsKernel().configure(*arguments)
    assert str(raised.value) == status.message


def test_packing_in_place_is_refused(queue, rng):
    b = to_device(queue, random(rng, (4, 4)))
    assert "out overlaps b" in ReshapeRhsKernel.validate(b, b.reshape(1, 16), RhsInfo(4, 4)).message
