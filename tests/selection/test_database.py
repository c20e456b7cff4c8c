import errno
import json
import os
import signal
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

from clgemm import Error, GemmConfig, Shape, ValidationError
from clgemm.device.profiles import named_profile
from clgemm.selection import database
from clgemm.selection.database import TuningWarning
from clgemm.selection.entries import Entry

FORMAT_1 = Path(__file__).parents[1] / "data" / "tuning-format-1.json"
MALI = named_profile("mali-g610")
WRITER = """
import os, signal, sys
from pathlib import Path
from clgemm import GemmConfig, Shape
from clgemm.selection import database
from clgemm.selection.entries import Entry
if sys.argv[3:]:
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
print(flush=True), sys.stdin.read()
for m in range(1, 31):
    entry = Entry(Shape(m, int(sys.argv[2]), 8), GemmConfig(), 1.0, 2.0, "driver")
    database.save(Path(sys.argv[1]), "gpu", [entry.to_record()])
"""


def record(m=8, n=8, k=8, seconds=1.0, driver="ARM Platform 3.0", **config):
    return Entry(Shape(m, n, k), GemmConfig(**config), seconds, 2.0, driver).to_record()


def near(path, m=8, n=8, profile=MALI):
    (table,) = database.tables([str(path)])
    return [entry for entry in table.entries(profile, table.tuned(n)) if entry.shape.m == m]


def run_writers(*argument_lists):
    command = [sys.executable, "-c", WRITER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([*command, *map(str, more)], **pipes) for more in argument_lists]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    return [writer.wait(60) for writer in writers]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    database.save(tmp_path / "gpu.json", "gpu", [record(m0=5)])
    return tmp_path / "gpu.json"


def test_a_file_of_format_1_still_opens():
    model, records = database.read(FORMAT_1)
    first = Entry.from_record(records[1])
    assert model == "amd-epyc-512bit"
    assert first.shape == Shape(4, 896, 896)
    assert (first.seconds, first.default_seconds) == (8.545e-05, 0.0001551)
    assert near(FORMAT_1, 4, 896, replace(MALI, driver=first.driver)) == [first]
    # Files leave out fields that are at their defaults, so the defaults are part of the format.
    assert (
        first.config.to_dict().items()
        >= {
            **{"kernel": "native", "body": "blocked", "m0": 4, "n0": 16, "k0": 16, "n_blocks": 4},
            **{"item_rows": 6, "item_columns": 192, "depth_block": 304, "stage_lhs": True},
        }.items()
    )
    assert (
        GemmConfig().to_dict().items()
        >= {
            **dict.fromkeys(("v0", "h0", "n_blocks", "split_k"), 1),
            **dict.fromkeys(("item_rows", "item_columns", "depth_block"), 0),
            **dict.fromkeys(("lhs_transpose", "lhs_interleave", "rhs_interleave"), False),
            **dict.fromkeys(("export_to_image", "swap_operands", "stage_lhs", "stage_rhs"), False),
            **{"rhs_transpose": True, "work_group": [8, 8]},
        }.items()
    )


def test_a_file_of_format_2_opens_whole():
    _, records = database.read(FORMAT_1.with_name("tuning-format-2.json"))
    entries = [Entry.from_record(record) for record in records]
    assert [(entry.shape, entry.calibration, entry.rules) for entry in entries] == [
        (Shape(784, 192, 9, depthwise=1), True, "cpu"),
        (Shape(784, 128, 1152, packed=True, patches=384), True, "cpu"),
    ]
    assert [entry.to_record() for entry in entries] == records


def test_a_file_of_format_1_keeps_every_entry_when_it_is_added_to(tmp_path):
    path = tmp_path / "old.json"
    path.write_bytes(FORMAT_1.read_bytes())
    database.save(path, "amd-epyc-512bit", [record()])
    document = json.loads(path.read_text())
    assert (document["format"], document["entries"][0]) == (2, record())
    old = json.loads(FORMAT_1.read_text())["entries"]
    assert document["entries"][1:] == [
        r | {"patches": 0, "depthwise": 0, "calibration": False} for r in old
    ]


def test_a_file_edited_by_hand_works_and_keeps_what_this_release_does_not_know(path):
    document = json.loads(path.read_text())
    document["entries"][0]["config"]["m0"] = 6
    document["entries"].append(record(m=9) | {"config": {"warp_drive": 9}, "note": "mine"})
    path.write_text(json.dumps(document, indent=4, sort_keys=True), encoding="utf-8-sig")
    assert near(path)[0].config.m0 == 6
    assert near(path, m=9) == []
    database.save(path, "gpu", [record(m=10)])
    assert database.read(path)[1] == [*document["entries"], record(m=10)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("[\n", "[3,"), "a list of entries"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"m": 8', '"m": "8"'), "entry 1 has m='8'"),
        (lambda text: text.replace('"seconds": 1.0', '"seconds": NaN'), "seconds=nan"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "newer clgemm"),
    ],
)
def test_an_unreadable_file_warns_once_and_is_never_overwritten(path, spoil, cause):
    path.write_text(spoiled := spoil(path.read_text()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert near(path) == near(path, m=9) == []
    assert [warning.category for warning in caught] == [TuningWarning]
    assert str(path) in str(caught[0].message)
    with pytest.raises(ValidationError, match=cause):
        database.save(path, "gpu", [record(m=9)])
    assert path.read_text() == spoiled


def test_two_writers_at_once_lose_nothing(path):
    assert run_writers((path, 100), (path, 200)) == [0, 0]
    assert len(database.read(path)[1]) == 61


def test_a_kill_during_a_write_loses_nothing_and_blocks_no_one(path):
    assert run_writers((path, 100, "die")) == [-signal.SIGKILL]
    database.save(path, "gpu", [record(m=9)])
    assert database.read(path)[1] == [record(m0=5), record(m=9)]


def test_a_full_disk_loses_nothing(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Error, match="No space left"):
        database.save(path, "gpu", [record(m=9)])
    assert database.read(path)[1] == [record(m0=5)]
    assert not list(path.parent.glob("*.draft"))


def test_merge_keeps_the_larger_gain_and_sorts_files_by_model(path, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("theirs")
    database.save(theirs / "a.json", "gpu", [record(seconds=1.5), record(m=9)])
    database.save(theirs / "b.json", "../other", [record()])
    assert [row["taken"] for row in database.merge(sorted(theirs.glob("*.json")))] == [1, 1]
    assert database.read(path)[1] == [record(m0=5), record(m=9)]
    assert database.read(path.with_name("other.json"))[1] == [record()]


@pytest.mark.parametrize(
    "config",
    [
        {"field_of_a_later_release": 2},
        {"body": "future"},
        {"body": "local", "depth_block": 4096, "item_rows": 4096, "item_columns": 4096},
    ],
)
def test_merge_never_trades_a_working_entry_for_one_that_cannot_run(path, config):
    theirs, own = path.with_name("theirs.txt"), path.with_name("mali-g610.json")
    unusable = record(seconds=0.1) | {"config": config}
    database.save(own, "mali-g610", [record(m0=5), unusable | {"m": 9}])
    database.save(theirs, "mali-g610", [unusable, record(m=9)])
    assert database.merge([theirs], devices=[MALI])[0]["taken"] == 1
    assert database.read(own)[1] == [record(m0=5), record(m=9), unusable | {"m": 9}]


@pytest.mark.parametrize(
    "drivers",
    [
        ("ARM Platform 3.0", "rusticl 25.1"),
        ("Intel(R) OpenCL 2026.3", "Portable Computing Language 3.1+debian"),
    ],
)
def test_each_kind_of_driver_has_entries_of_its_own(path, drivers):
    one, other = (replace(MALI, driver=driver) for driver in drivers)
    database.save(path, "gpu", [record(m=9, m0=2, driver=one.driver)])
    assert near(path, 9, profile=other) == []
    database.save(path, "gpu", [record(m=9, m0=3, driver=other.driver)])
    database.save(theirs := path.with_name("a.txt"), "gpu", [record(9, 8, 8, 0.1, other.driver)])
    database.merge([theirs])
    assert [entry.config.m0 for entry in near(path, 9, profile=one)] == [2]
    assert [entry.config.m0 for entry in near(path, 9, profile=other)] == [4]


def test_one_bad_file_stops_a_merge_before_it_writes(path):
    with pytest.raises(ValidationError, match=r"missing\.json cannot be read"):
        database.merge([FORMAT_1, path.with_name("missing.json")])
    assert list(path.parent.glob("*.json")) == [path]


def test_another_models_file_is_not_added_to(path):
    with pytest.raises(ValidationError, match="is for 'gpu', not 'mali-g610'"):
        database.save(path, "mali-g610", [record()])


def test_shipped_files_are_whole_and_named_for_their_models():
    for shipped in [*database.SHIPPED.glob("*.json"), FORMAT_1]:
        model, records = database.read(shipped)
        assert all(map(Entry.from_record, records))
        assert shipped == FORMAT_1 or shipped.name == database.file_name(model)
