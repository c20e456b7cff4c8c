"""The checks that every other test relies on can fail."""

import numpy as np
import pyopencl as cl
import pytest

from tests.support import FLOATS, Guarded, assert_product, random


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("k", [3, 4096])
def test_the_oracle_passes_numpy_and_notices_one_dropped_term(rng, dtype, k):
    a, b = random(rng, (9, k), dtype), random(rng, (k, 7), dtype)
    left, right = a.astype(np.float32), b.astype(np.float32)
    assert_product((left @ right).astype(dtype), a, b)
    with pytest.raises(AssertionError, match="values are wrong"):
        assert_product((left[:, 1:] @ right[1:]).astype(dtype), a, b)


@pytest.mark.parametrize(
    ("given", "result"), [(1, np.nan), (1, np.inf), (np.nan, 0), (np.inf, 3e38), (np.inf, np.nan)]
)
def test_the_oracle_holds_nan_and_infinity_to_their_places(given, result):
    with pytest.raises(AssertionError, match="values are wrong"):
        assert_product(np.float32([[result]]), np.float32([[given]]), np.float32([[1]]))


@pytest.mark.parametrize("element", [-1, 3, 8])
def test_a_write_before_between_or_after_the_rows_is_noticed(queue, rng, element):
    values = random(rng, (2, 3))
    guarded = Guarded(queue, values, pad=2)
    assert np.array_equal(guarded.get(), values)
    at = guarded.array.offset + 4 * element
    cl.enqueue_copy(queue, guarded.array.base_data, np.float32([0]), dst_offset=at)
    with pytest.raises(AssertionError, match="outside the array"):
        guarded.get()
