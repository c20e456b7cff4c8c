import pytest

from clgemm.core.errors import ValidationError
from clgemm.layout import RowMajor, RowMajorTensorOpMultiplicandCrosswise, bank_conflicts, draw


@pytest.mark.parametrize(("stride", "expected"), [(32, 31), (33, 0), (2, 1), (0, 0)])
def test_a_column_of_words(stride, expected):
    assert bank_conflicts(RowMajor(stride), [(i, 0) for i in range(32)], 32, 32) == expected


def test_the_swizzle_frees_a_column_of_vectors():
    column = [(i, 0) for i in range(32)]
    assert bank_conflicts(RowMajor(64), column, 16) == 4 * 7
    assert bank_conflicts(RowMajorTensorOpMultiplicandCrosswise(64, 16, 64), column, 16) == 0


def test_the_grid_shows_offsets_and_colours_them_by_bank():
    grid = draw(RowMajor(32), (2, 5))
    assert grid.plain == "  0  1  2  3  4\n 32 33 34 35 36"
    colours = [span.style for span in grid.spans if span.style]
    assert colours[:5] == colours[5:]
    assert colours[0] == colours[3] != colours[4]


def test_a_grid_too_large_to_read_is_refused():
    with pytest.raises(ValidationError, match="extent=100000"):
        draw(RowMajor(8), (100_000, 8))
