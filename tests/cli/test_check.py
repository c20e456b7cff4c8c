import json

import pytest
from click.testing import CliRunner

from clgemm import DeviceError
from clgemm.bench import trials as check
from clgemm.cli import main


def run(*arguments):
    return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)


@pytest.fixture
def small_device(monkeypatch):
    monkeypatch.setattr(check, "_SLOW_DEVICE", float("inf"))
    monkeypatch.setattr(check, "read_bandwidth", lambda queue, size: 1e10)


def test_a_sound_device_passes_every_check(small_device, profile):
    result = run("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (0, True)
    assert report["device"]["model"] == profile.model
    assert [kernel["name"] for kernel in report["kernels"]] == list(check.trials(profile))
    for speed in report["speeds"]:
        peak = report["limits"]["half_flops" if speed["half_math"] else "flops"]
        flops = 2 * speed["m"] * speed["n"] * speed["k"]
        assert speed["peak_share"] == pytest.approx(flops / speed["seconds"] / peak)


def test_wrong_results_and_failed_builds_are_all_reported(small_device, profile, monkeypatch):
    def fail(*arguments, **options):
        raise DeviceError("multiply failed to build")

    monkeypatch.setattr(check, "gemm", lambda *arguments, **options: 0)
    monkeypatch.setattr(check, "quantized_gemm", lambda *arguments, **options: 0)
    monkeypatch.setattr(check, "conv2d", fail)
    result = run()
    assert result.exit_code == 1
    assert result.stdout.count("FAILED") > len(check.trials(profile))
    assert " ok" not in result.stdout
    assert "multiply failed to build" in result.stdout
