import numpy as np
import pytest

from clgemm.layout import Blocked, ColumnMajor, RowMajor, TensorNHWC, TensorOpMultiplicand


@pytest.mark.parametrize(("kind", "order"), [(RowMajor, "C"), (ColumnMajor, "F")])
def test_offsets_are_numpys(kind, order):
    layout, everywhere = kind.packed((5, 7)), np.indices((5, 7))
    offsets = np.arange(35).reshape((5, 7), order=order)
    assert np.array_equal(layout(everywhere), offsets)
    assert np.array_equal(layout.inverse(offsets), everywhere)
    assert layout.capacity((5, 7)) == 35


def test_padding_counts_towards_capacity():
    assert RowMajor(10).capacity((5, 7)) == 50
    assert ColumnMajor(10).capacity((5, 7)) == 70


def test_narrow_indices_do_not_wrap():
    rows = np.array([70_000], np.int32)
    assert RowMajor(70_000)((rows, rows)).tolist() == [4_900_070_000]


def test_narrow_strides_do_not_wrap():
    stride = np.int32(70_000)
    assert RowMajor(stride)((70_000, 1)) == ColumnMajor(stride)((1, 70_000)) == 4_900_000_001
    assert Blocked(stride, 1, 1)((70_000, 1)) == 4_900_000_001
    assert TensorNHWC(np.array([1, 1, stride], np.int32))((70_000, 0, 0, 1)) == 4_900_000_001
    assert TensorOpMultiplicand(stride, 16, 64).capacity((1, 70_000)) == 4_900_000_000
