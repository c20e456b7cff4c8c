"""What the benchmark scripts share: contestants, and a line for each figure beside its target."""

import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

# These slow OpenBLAS down, and are read when NumPy is first imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import clgemm  # noqa: E402
from clgemm.bench.timer import Contestant, time_interleaved  # noqa: E402

LONG = 50e-6  # Below this, the cost of a launch decides a race against a host library.
missed: list[str] = []


def on_device(function: Callable[..., object], *arguments: Any, **options: Any) -> Contestant:
    return Contestant(partial(function, *arguments, **options), clgemm.default_queue().finish)


def rotating(contestants: list[Contestant]) -> Contestant:
    """Each call goes to the next contestant."""
    calls = cycle([contestant.call for contestant in contestants])
    return contestants[0]._replace(call=lambda: next(calls)())


def race(rounds: int = 5, turn: float = 0.02, **contestants: Contestant) -> dict[str, float]:
    """Median seconds a call."""
    timings = time_interleaved(contestants, turn, rounds)
    return {name: timing.seconds for name, timing in timings.items()}


def report(name: str, value: float, least: float | None = None, most: float | None = None) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least}" if least is not None else f"at most {most}" if most else ""
    print(f"{name:72} {value:8.2f}  {target}{'' if met else '  MISSED'}", flush=True)
    if not met:
        missed.append(name)


def run_sections(*sections: Callable[[], None]) -> None:
    """Run those named on the command line, or all. The exit status says if a target was missed."""
    by_name = {section.__name__: section for section in sections}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no section {', '.join(unknown)}; use {', '.join(by_name)}")
    print(clgemm.default_queue().device.name)
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    sys.exit(bool(missed))
