"""Shows that the tests can fail: EXTRAS=test scripts/python scripts/mutate.py

Each fault is planted in a copy of the checkout, whose tests must pass before and fail after.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PITFALLS, EVENTS = "tests/api/test_pitfalls.py", "tests/runtime/test_engine.py"
# The file, its text, the fault, and the test that has to notice.
FAULTS = {
    "a tail mask": (
        *("cl_kernels/shared/results.cl", "min(N0, p.n - start)", "N0"),
        f"{PITFALLS}::test_padding_is_not_read_and_neighbours_are_not_written[dot]",
    ),
    "the beta term": (
        *("cl_kernels/shared/epilogue.cl", "x += p.beta * added;", "x += added;"),
        f"{PITFALLS}::test_tails_on_every_side[default-37-51-23]",
    ),
    "an event dependency": (
        *("clgemm/runtime/executor.py", "in read + written:", "in written:"),
        f"{EVENTS}::test_a_call_waits_for_events_and_does_not_block[default-in order-a]",
    ),
    "a write that overtakes a read": (
        *("clgemm/runtime/ledger.py", "(self._writes, self._reads) if", "(self._writes,) if"),
        "tests/runtime/test_ledger.py::test_a_write_waits_for_an_earlier_read",
    ),
    "memory that is not held": (
        *("clgemm/runtime/ledger.py", "        if held:", "        if False:"),
        "tests/runtime/test_ledger.py::test_lent_memory_outlives_the_call",
    ),
}


def verdict(copy, test):
    """pytest's exit status: 0 if the test passed, and 1 if it ran and failed."""
    command = [sys.executable, "-B", "-m", "pytest", test]
    return subprocess.run(command, cwd=copy, capture_output=True).returncode


def is_noticed(name, right, wrong, test):
    with tempfile.TemporaryDirectory() as copy:
        left_out = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=left_out, dirs_exist_ok=True)
        path, before = Path(copy, name), verdict(copy, test)
        path.write_text(path.read_text().replace(right, wrong))
        return (before, verdict(copy, test)) == (0, 1)


noticed = {fault: is_noticed(*details) for fault, details in FAULTS.items()}
for fault, caught in noticed.items():
    print(f"breaking {fault}: {'noticed' if caught else 'NOT NOTICED'}")
sys.exit(not all(noticed.values()))
