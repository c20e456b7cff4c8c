import json
from pathlib import Path

import numpy as np
import pytest

from clgemm import layout as layouts
from clgemm.core.errors import ValidationError

# Offsets printed by a program built on CUTLASS 4.2's headers.
DATA = Path(__file__).parents[1] / "data" / "swizzled_offsets.jsonl"
TABLES = [json.loads(line) for line in DATA.read_text().splitlines()]


def name_of(table):
    return f"{table['layout']}-{table['element_bits']}-{table['parameter']}"


def layout_of(table):
    kind = getattr(layouts, table["layout"])
    return kind.packed(table["extent"], table["element_bits"], table["parameter"])


@pytest.mark.parametrize("table", TABLES, ids=name_of)
def test_offsets_equal_cutlass(table):
    layout, extent = layout_of(table), table["extent"]
    assert [layout(at) for at in np.ndindex(*extent)] == table["offsets"]
    assert layout(tuple(np.indices(extent, np.uint8))).ravel().tolist() == table["offsets"]
    assert (layout.stride, layout.capacity(extent)) == (table["stride"], table["capacity"])
    assert layout == type(layout)(table["stride"], table["element_bits"], table["parameter"])


@pytest.mark.parametrize(
    "table", [t for t in TABLES if "Interleaved" not in t["layout"]], ids=name_of
)
def test_inverse_finds_each_coordinate(table):
    found = layout_of(table).inverse(np.array(table["offsets"]))
    assert np.array_equal(found, np.indices(table["extent"]).reshape(2, -1))


def test_offsets_are_exact_past_32_bits():
    layout = layouts.TensorOpMultiplicand(2**20, 16, 64)
    assert layout((np.int32(8), np.int32(2**20 + 1))) == 2**40 + 2**20
    assert layout.inverse(2**40 + 2**20) == (8, 2**20 + 1)


@pytest.mark.parametrize(
    ("kind", "bits", "parameter", "message"),
    [
        (layouts.TensorOpMultiplicand, 12, 64, "element_bits=12"),
        (layouts.TensorOpMultiplicandCrosswise, 16, 128, "crosswise=128 .* 8, 16, 32, 64"),
        (layouts.TensorOpMultiplicandRowMajorInterleaved, 8, 0, "interleave=0"),
    ],
)
def test_impossible_parameters_are_refused(kind, bits, parameter, message):
    with pytest.raises(ValidationError, match=message):
        kind.packed((128, 8), bits, parameter)
