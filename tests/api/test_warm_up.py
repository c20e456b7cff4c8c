import numpy as np
import pytest

import clgemm
from clgemm.runtime import programs
from tests.support import random, to_device


@pytest.mark.parametrize("options", [{}, {"format": "q4_0", "int8_rows": True}])
def test_no_row_count_builds_a_program_afterwards(
    queue, engine, rng, monkeypatch, enqueued, options
):
    monkeypatch.setattr(engine, "programs", {})
    monkeypatch.setattr(engine, "plans", {})
    weights, x = (
        clgemm.pack(random(rng, (64, 80)), **options),
        to_device(queue, random(rng, (20, 64))),
    )
    assert clgemm.warm_up([weights], 20) > 0
    groups = {local for _, local in enqueued}
    monkeypatch.delattr(programs, "build")
    for rows in range(1, 21):
        clgemm.gemm(x[:rows], weights)
    assert {local for _, local in enqueued} == groups


def test_refusals(queue):
    weights = to_device(queue, np.ones((4, 4), np.float32))
    for arguments, options, words in (
        ((weights, 0), {}, "rows=0"),
        ((weights.get(), 4), {}, "weights is of type ndarray"),
        ((weights[0], 4), {}, "weights has shape"),
        ((weights, 4), {"dtype": "f8"}, "dtype='f8'"),
    ):
        with pytest.raises(clgemm.ValidationError, match=words):
            clgemm.warm_up(*arguments, **options)
