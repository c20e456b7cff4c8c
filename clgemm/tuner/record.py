"""Recording the shapes that a program multiplies, to tune them later."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clgemm.core.errors import ValidationError
from clgemm.runtime.executor import observers
from clgemm.runtime.plans import Plan
from clgemm.selection.shapes import Shape, write_shapes


@contextmanager
def record_shapes(path: str | os.PathLike[str] | None = None) -> Iterator[list[Shape]]:
    """Collect each distinct product that runs in the block, by any thread, in order of first use.

    They are saved to `path`, as the CSV that `tune` reads, even if the block raises.
    """
    if path is not None and (Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK)):
        raise ValidationError(f"path={str(path)!r} cannot be written; name a file in a folder")
    shapes: list[Shape] = []
    seen: set[Shape] = set()

    def observe(plan: Plan) -> None:
        for problem, _ in plan.choices:
            # Broadcasting can describe a product too large to be tuned with dense operands.
            with suppress(ValidationError):
                if not problem.patches and (shape := Shape.of(problem)) not in seen:
                    seen.add(shape)
                    shapes.append(shape)

    observers.append(observe)
    try:
        yield shapes
    finally:
        observers.remove(observe)
        if path is not None and (shapes or not os.path.exists(path)):
            write_shapes(path, shapes)
