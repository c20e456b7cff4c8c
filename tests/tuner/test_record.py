import errno
import os

import numpy as np
import pytest

import clgemm
from clgemm import Shape
from clgemm.runtime.engine import forget_plans
from clgemm.selection import choice, database
from clgemm.selection.entries import Entry
from clgemm.selection.shapes import read_shapes
from clgemm.tuner.problems import problem_for
from tests.support import to_device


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
    assert [shape.count for shape in read_shapes(tmp_path / "seen.csv")] == [2, 1, 1]
    assert [Shape.of(problem_for(profile, shape)) for shape in shapes] == expected


def test_a_program_that_fails_early_does_not_empty_an_earlier_recording(tmp_path):
    (tmp_path / "seen.csv").write_text("1,2,3\n")
    with pytest.raises(ZeroDivisionError), clgemm.record_shapes(tmp_path / "seen.csv"):
        _ = 1 / 0
    assert read_shapes(tmp_path / "seen.csv") == [Shape(1, 2, 3)]


def test_a_path_that_cannot_be_written_is_refused_before_the_program_runs(tmp_path):
    with pytest.raises(clgemm.ValidationError, match="cannot be written"):
        clgemm.record_shapes(tmp_path / "missing" / "seen.csv").__enter__()


def test_convolutions_and_each_run_of_a_command_buffer_are_recorded(queue, profile):
    x, w = to_device(queue, np.ones((1, 6, 5, 8), np.float32), np.ones((3, 3, 8, 24), np.float32))
    commands = clgemm.CommandBuffer(queue)
    clgemm.conv2d(x, clgemm.pack_conv2d(w, queue=queue), padding=1, queue=commands)
    with clgemm.record_shapes() as shapes:
        for _ in range(3):
            commands.run()
    (shape,) = shapes
    assert (str(shape), shape.storage, shape.count) == (
        "30x24x72",
        "float32, packed, convolution",
        3,
    )
    (call,) = commands.recording.calls
    assert problem_for(profile, shape) == call.executable.plan.choices[0][0]


def test_the_file_stays_where_it_was_named_and_survives_a_full_disk(tmp_path, monkeypatch, queue):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    x = np.ones((8, 8), np.float32)
    monkeypatch.chdir(tmp_path)
    with clgemm.record_shapes("seen.csv"):
        clgemm.gemm(x, x, queue=queue)
        os.chdir(tmp_path.parent)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(clgemm.Error, match="No space"), clgemm.record_shapes(tmp_path / "seen.csv"):
        clgemm.gemm(x[:4], x, queue=queue)
    assert [read_shapes(path) for path in tmp_path.iterdir()] == [[Shape(8, 8, 8)]]


def test_a_depthwise_convolution_is_recorded_and_takes_its_entry(tmp_path, queue, profile):
    x, w = np.ones((1, 7, 8, 24), np.float32), np.ones((3, 3, 1, 24), np.float32)
    with clgemm.record_shapes() as shapes:
        clgemm.conv2d(x, w, groups=24, queue=queue)
    assert shapes == [Shape(30, 24, 9, depthwise=1)]
    entry = Entry(shapes[0], clgemm.GemmConfig(m0=3, n0=8), 1, 2, profile.driver)
    database.save(path := tmp_path / "entries.json", profile.model, [entry.to_record()])
    commands = clgemm.CommandBuffer(queue)
    forget_plans()
    with choice.using([str(path)]):
        out = clgemm.conv2d(*to_device(queue, x, w), groups=24, queue=commands)
    forget_plans()
    assert commands.profile()[0].config == entry.config
    assert (out.get() == 9).all()
