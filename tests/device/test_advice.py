import platform
import sys
from pathlib import Path

import pytest

from clgemm.device import advice

CLUES = {"pkg install", "apt install", "pip install", "Import clgemm", "GPU's maker", "conda-forge"}


@pytest.mark.parametrize(
    ("system", "machine", "embedded", "clues"),
    [
        ("android", "aarch64", None, {"pkg install"}),
        ("linux", "aarch64", None, {"apt install"}),
        ("linux", "x86_64", None, {"apt install", "pip install"}),
        ("linux", "x86_64", Path("libintelocl.so"), {"apt install", "Import clgemm"}),
        ("win32", "AMD64", None, {"GPU's maker"}),
        ("darwin", "arm64", None, {"conda-forge"}),
    ],
)
def test_the_advice_is_for_this_system_alone(monkeypatch, system, machine, embedded, clues):
    if system == "android":
        monkeypatch.setattr(sys, "getandroidapilevel", lambda: 24, raising=False)
    else:
        monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(advice, "embedded_driver", lambda: embedded)
    assert {clue for clue in CLUES if clue in advice.no_device_advice()} == clues
