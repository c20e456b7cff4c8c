"""Recording the shapes that a program multiplies, to tune them later."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from clgemm.core.config import Problem
from clgemm.core.errors import ValidationError
from clgemm.runtime.executor import observers
from clgemm.runtime.plans import Plan
from clgemm.selection.shape import Shape
from clgemm.selection.shapes import MAX_ROWS, write_shapes
from clgemm.tuner.agenda import Task, folded


def _writable(path: object) -> Path:
    """Absolute, since the program may change its folder before the file is written."""
    if isinstance(path, str | os.PathLike):
        full = Path(os.path.realpath(path))
        is_file = full.is_file() or not full.exists()
        if is_file and full.parent.is_dir() and os.access(full.parent, os.W_OK):
            return full
    raise ValidationError(f"path={str(path)!r} cannot be written; name a file in a folder")


def _within_a_file(shapes: list[Shape]) -> list[Shape]:
    """A long context makes more shapes than a file may hold. Then save what `tune` would take."""
    if len(shapes) < MAX_ROWS:
        return shapes
    tasks = sorted(folded(map(Task.estimated, shapes)), key=lambda task: -task.cost)
    return [task.shape for task in tasks[: MAX_ROWS - 1]]


@contextmanager
def record_shapes(path: str | os.PathLike[str] | None = None) -> Iterator[list[Shape]]:
    """Collect each distinct product that runs in the block, by any thread, in order of first use.

    When the block ends, even by raising, each gets its `count`, and they are saved to `path` as
    the CSV that `tune` reads.
    """
    target = None if path is None else _writable(path)
    shapes: list[Shape] = []
    known: dict[Problem, Shape | None] = {}
    counts: Counter[Shape | None] = Counter()
    lock = threading.Lock()

    def observe(plan: Plan) -> None:
        with lock:
            for problem, _ in plan.choices:
                if problem not in known:
                    known[problem] = None
                    # Broadcasting can describe a product too large to be tuned with dense operands.
                    with suppress(ValidationError):
                        shape = known[problem] = Shape.of(problem)
                        if shape not in counts:
                            shapes.append(shape)
                counts[known[problem]] += 1

    observers.append(observe)
    try:
        yield shapes
    finally:
        observers.remove(observe)
        shapes[:] = [replace(shape, count=counts[shape]) for shape in shapes]
        if target and (shapes or not target.exists()):
            write_shapes(target, _within_a_file(shapes))
