import ml_dtypes
import numpy as np
import pytest

from clgemm.bench import verify
from clgemm.bench.verify import Reference


def operands(rng, dtype, m=40, n=50, k=4096):
    return rng.uniform(-1, 1, (m, k)).astype(dtype), rng.uniform(-1, 1, (k, n)).astype(dtype)


def summed_in_order(a, b, dtype=np.float32):
    sums = np.zeros((len(a), b.shape[1]), dtype)
    for column, row in zip(a.T.astype(dtype), b.astype(dtype), strict=True):
        sums += np.outer(column, row)
    return sums.astype(a.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_rounding_passes_and_one_dropped_term_does_not(rng, dtype):
    a, b = operands(rng, dtype)
    reference = Reference(a, b)
    assert reference.fault(summed_in_order(a, b)) is None
    assert "values are wrong" in reference.fault(summed_in_order(a[:, :-1], b[:-1]))


def test_half_sums_pass_only_where_they_are_allowed(rng):
    a, b = operands(rng, np.float16, k=2048)
    result = summed_in_order(a, b, np.float16)
    assert Reference(a, b).fault(result)
    assert Reference(a, b, half_sums=True).fault(result) is None
    assert Reference(a, b, half_sums=True).fault(summed_in_order(a[:, :-64], b[:-64]))


def test_integers_must_be_exact(rng):
    a, b = rng.integers(0, 256, (2, 3, 8, 8), np.uint8)
    result = a.astype(np.int32) @ b
    assert Reference(a, b).fault(result) is None
    result[2, 7, 7] += 1
    assert Reference(a, b).fault(result).startswith("1 of 192")


@pytest.mark.parametrize(("at", "value"), [((39, 17), 99), ((17, 49), 99), ((17, 17), np.nan)])
def test_a_sampled_check_still_sees_the_edges_and_every_gap(rng, monkeypatch, at, value):
    monkeypatch.setattr(verify, "FULL_CHECK", 10_000)
    a, b = operands(rng, np.float32, k=64)
    reference, result = Reference(a, b), a @ b
    assert reference.fault(result) is None
    result[at] = value
    assert reference.fault(result)
