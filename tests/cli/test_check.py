"""CI also runs the whole of `clgemm check`, on the embedded device."""

import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from click.testing import CliRunner

from clgemm.bench import exact_trials, trials
from clgemm.cli import main
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.plan.winograd import METHODS
from clgemm.selection.shape import TYPES, Shape
from clgemm.stages.bodies import BODIES
from clgemm.weights.formats import FORMATS
from tests.cli.stand_in_trials import crash, hang, sound, wrong

command = import_module("clgemm.cli.check")


class Zero(float):
    def get(self):
        return self


def run(*arguments):
    return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)


def test_a_sound_device_passes(profile, monkeypatch):
    trial = trials.trials(profile)["float32"]
    monkeypatch.setattr(command, "trials", lambda profile: {"float32": trial})
    monkeypatch.setattr(command, "timed_shapes", lambda limits: [Shape(70, 83, 132)])
    result = run("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (0, True)
    assert report["device"]["model"] == profile.model
    assert report["kernels"] == [{"name": name, "fault": None} for name in ("float32", "probes")]
    (speed,) = report["speeds"]
    peak = report["limits"]["flops"]
    assert speed["peak_share"] == pytest.approx(2 * 70 * 83 * 132 / speed["seconds"] / peak)


def test_a_crash_or_a_hang_is_reported_and_the_rest_still_run(monkeypatch):
    cases = {trial.__name__: trial for trial in (crash, wrong, hang, sound)}
    monkeypatch.setattr(command, "trials", lambda profile: cases)
    monkeypatch.setattr(command, "measure_limits", crash)
    result = run("--timeout", "3")
    verdicts = dict(line.split(None, 1) for line in result.stdout.splitlines() if " " in line)
    assert result.exit_code == 1
    assert verdicts["crash"] == verdicts["probes"]
    assert verdicts["crash"] == "FAILED: the process died. the driver's last words"
    assert verdicts["hang"] == "FAILED: no answer in 3 s"
    assert verdicts["wrong"] == "FAILED: 1 of 2 values are wrong"
    assert verdicts["sound"] == "ok"


def test_no_body_type_or_format_is_left_out():
    phone = NAMED_PROFILES["mali-g610"]
    nvidia = replace(phone, family="desktop", nvidia_capability=80, local_bytes=48 * 1024)
    devices = phone, nvidia, replace(phone, family="cpu", vector_width=16, registers=32)
    names = {name for device in devices for name in trials.trials(device)}
    assert {f"body {body}" for body in BODIES} | set(TYPES) <= names
    assert sum(name.startswith("Winograd") for name in names) == len(METHODS)
    for format in FORMATS:
        rows = {name.split()[-1] for name in names if name.startswith(f"{format},")}
        assert rows >= {"float32", "int8"}


def test_every_trial_notices_a_wrong_result(queue, profile, monkeypatch):
    """The products write nothing, and the other calls return zeros."""
    monkeypatch.setattr(trials, "gemm", lambda a, b, **options: np.zeros((1, 70), np.float16))
    calls = "gemm quantized_gemm conv2d quantized_conv2d conv_transpose2d pack_conv2d"
    for name in calls.split():
        monkeypatch.setattr(exact_trials, name, lambda *arguments, **options: Zero())
    assert [name for name, trial in trials.trials(profile).items() if not trial(queue)] == []
