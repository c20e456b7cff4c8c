import json
from pathlib import Path

import numpy as np
import pytest

from clgemm.layout import Blocked

# What Arm Compute Library 24.11's packers make of arange(1, rows * columns + 1).
DATA = Path(__file__).parents[1] / "data" / "packed_blocks.jsonl"


@pytest.mark.parametrize("case", [json.loads(line) for line in DATA.read_text().splitlines()])
def test_layout_equals_arms_packers(case):
    matrix = np.arange(1, case["rows"] * case["columns"] + 1).reshape(case["rows"], -1)
    is_rhs = case["side"] == "rhs"
    matrix = matrix.T if is_rhs else matrix
    sizes = case["block"], case["k0"], case["group"]
    layout = Blocked.packed(matrix.shape, *sizes, case["transpose"] != is_rhs, case["interleave"])
    everywhere = np.indices(matrix.shape)
    packed = np.zeros(layout.capacity(matrix.shape), int)
    packed[layout(everywhere)] = matrix
    assert packed.reshape(-1, layout.stride).tolist() == case["packed"]
    assert np.array_equal(layout.inverse(layout(everywhere)), everywhere)
