import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from clgemm import GemmConfig, Shape, tuner
from clgemm.bench import compare
from clgemm.cli import main
from clgemm.device import discovery
from clgemm.selection import database
from clgemm.selection.entries import Entry

FORMAT_1 = Path(__file__).parents[1] / "data" / "tuning-format-1.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    monkeypatch.setattr(database, "SHIPPED", tmp_path / "none")
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def data(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_devices_marks_one_default(profile):
    assert [row["name"] for row in data("devices") if row["default"]] == [profile.name]
    assert f"{profile.name}  (default)" in run("devices").stdout


def test_no_device_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(discovery, "all_devices", list)
    result = run("devices")
    assert result.exit_code == 1
    assert "pocl-opencl-icd" in result.stderr


@pytest.mark.parametrize("options", [(), ("--packed", "--dtype", "float16")])
def test_bench_verifies_and_compares(options):
    (row,) = data("bench", "37x51x23", "--against", "numpy", *options)["results"]
    assert row["verified"]
    assert row["gflops"] == pytest.approx(2 * 37 * 51 * 23 / row["seconds"] / 1e9)
    numpy = row["peers"]["numpy"]
    assert numpy["speedup"] == pytest.approx(numpy["seconds"] / row["seconds"])


def test_names_stay_text_in_the_table_and_the_plot(folder):
    (folder / "mine.csv").write_text("name,m,n,k\n[/bold]$\\x$\x1b[2J,37,51,23\n")
    result = run("bench", folder / "mine.csv", "--against", "none", "--plot", folder / "bars.png")
    assert "[/bold]$\\x$ [2J  37x51x23" in result.stdout
    assert (folder / "bars.png").read_bytes().startswith(b"\x89PNG")


def test_bench_fails_on_a_wrong_result(monkeypatch):
    right = compare.gemm
    monkeypatch.setattr(compare, "gemm", lambda *a, **k: right(*a, **k, alpha=1.001))
    result = run("bench", "37x51x23", "--against", "none")
    assert result.exit_code == 1
    assert "WRONG" in result.stdout


def test_explain_gives_a_config_that_gemm_takes_and_its_source(folder):
    arguments = "explain", "200x512x512", "--as", "mali-g610"
    assert data(*arguments)["source"] == "heuristic"
    entry = Entry(Shape(200, 512, 512), GemmConfig(m0=5), 1e-3, 2e-3, "r0p0")
    database.save(folder / "mali-g610.json", "mali-g610", [entry.to_record()])
    assert GemmConfig.from_dict(data(*arguments)) == entry.config
    words, fields = " ".join(run(*arguments).stdout.split()).split(" source ")
    assert "tile of 5x4 sums" in words and "was tuned: there this ran 2.00x as fast" in words
    assert "5x4x4" in fields


def test_a_row_past_a_limit_is_named_and_the_exit_status_says_so(folder):
    (folder / "rows.csv").write_text("m,n,k,patches\n8,8,8\n99999,99999,8\n49,64,576,192\n")
    result = run("explain", folder / "rows.csv", "--json")
    assert (result.exit_code, [row["m"] for row in json.loads(result.stdout)]) == (1, [8, 49])
    assert "convolution" in json.loads(result.stdout)[1]["summary"]
    assert "line 3: 99999x99999x8" in result.stderr


def test_db_merges_lists_and_names_a_damaged_file(folder):
    assert data("db", "list") == []
    assert data("db", "merge", FORMAT_1)[0]["taken"] == 2
    (folder / "broken.json").write_text("{")
    assert [row["m"] for row in data("db", "list")] == [128, 4]
    result = run("db", "list")
    assert "4x896x896" in result.stdout
    assert "broken.json is damaged" in result.stderr


def test_tune_prints_before_and_after():
    (row,) = data("tune", "37x51x23", "--budget", "0.1")["results"]
    assert row["status"] == "default kept"
    assert row["seconds"] == row["default_seconds"] > 0
    assert "done before" in run("tune", "37x51x23", "--budget", "0.1").stdout


def test_ctrl_c_prints_what_is_done(monkeypatch):
    def interrupted(shapes, progress, **options):
        progress(tuner.Result(shapes[0], "saved", GemmConfig(), 1e-3, 2e-3), True)
        raise KeyboardInterrupt

    monkeypatch.setattr(tuner, "tune", interrupted)
    result = run("tune", "8x8x8", "9x9x9")
    assert result.exit_code == 130
    assert "2.00x" in result.stdout
    assert "resume" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench 12x34", "has 2 values"),
        ("bench 8x8x8 --against mkl", "against='mkl'"),
        ("bench 8x8x8 --plot bars.txt", "'.txt'"),
        ("bench 8x8x8 --device nonesuch", "matches no device"),
        ("bench 99999x99999x99999", "the limit is"),
        ("tune 8x8x8 --budget -1", "budget=-1"),
        ("tune nothing.csv", "nothing.csv"),
        ("tune --packed", "--packed applies to SHAPES"),
        ("explain 8x8x8 --as toaster", "toaster"),
        ("explain 4x4x200000 --dtype int8", "K=200000 could overflow"),
        ("db merge nothing.json", "cannot be read"),
    ],
)
def test_mistakes_get_one_message_and_no_output(arguments, cause):
    result = run(*arguments.split(), "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
