import numpy as np
import pytest

import clgemm
from clgemm import Shape
from clgemm.selection.shapes import read_shapes
from clgemm.tuner.problems import problem_for


def test_a_recording_holds_what_tune_needs_to_meet_the_same_problems(tmp_path, queue, profile):
    x, w = np.ones((2, 20, 8), np.float32), np.ones((8, 12), np.float32)
    clgemm.gemm(x, w, queue=queue)  # Its plan is cached from now on.
    with clgemm.record_shapes(tmp_path / "seen.csv") as shapes:
        for _ in range(2):
            clgemm.gemm(x, w, queue=queue)
        clgemm.gemm(x[0], clgemm.pack(w, queue=queue))
        clgemm.gemm(x, x.transpose(0, 2, 1), queue=queue)
    clgemm.gemm(x[0], w, queue=queue)
    expected = [
        Shape(40, 12, 8),
        Shape(20, 12, 8, packed=True),
        Shape(20, 20, 8, 2, b_order="column"),
    ]
    assert shapes == read_shapes(tmp_path / "seen.csv") == expected
    assert [Shape.of(problem_for(profile, shape)) for shape in shapes] == expected


def test_a_program_that_fails_early_does_not_empty_an_earlier_recording(tmp_path):
    (tmp_path / "seen.csv").write_text("1,2,3\n")
    with pytest.raises(ZeroDivisionError), clgemm.record_shapes(tmp_path / "seen.csv"):
        _ = 1 / 0
    assert read_shapes(tmp_path / "seen.csv") == [Shape(1, 2, 3)]


def test_a_path_that_cannot_be_written_is_refused_before_the_program_runs(tmp_path):
    with pytest.raises(clgemm.ValidationError, match="cannot be written"):
        clgemm.record_shapes(tmp_path / "missing" / "seen.csv").__enter__()
