"""What to tune, in which order, and for how long."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf, sqrt
from typing import NamedTuple

from clgemm.core.config import RhsInfo
from clgemm.selection.choice import NEAR
from clgemm.selection.shape import Shape

LEAST_SECONDS = 4.0  # A shorter search builds too few programs to find anything.
# Fetching a weight from memory takes about as long as multiplying it by this many rows, and a
# launch as long as this many multiply-adds.
_FETCH_ROWS, _LAUNCH_WORK = 8, 2**19
_GROWTH, _LEAST_SERIES = 1.15, 4  # the largest step in a series, and the fewest shapes that are one


class Task(NamedTuple):
    shape: Shape
    cost: float  # of all its runs, in any unit that the tasks share
    layout: RhsInfo | None = None  # of a packed B, if the tuner may not change it
    neighbours: tuple[Shape, ...] = ()  # in calibration, shapes that the winner must not slow

    @classmethod
    def estimated(cls, shape: Shape) -> "Task":
        work = (shape.m + _FETCH_ROWS) * shape.n * shape.k * shape.batch
        return cls(shape, max(1, shape.count) * (work + _LAUNCH_WORK))


def _joined(into: Task, tasks: Sequence[Task]) -> Task:
    count = sum(task.shape.count for task in tasks)
    return into._replace(shape=replace(into.shape, count=count), cost=sum(t.cost for t in tasks))


def _series(tasks: list[Task], side: str) -> Iterator[list[Task]]:
    """Cuts tasks that differ only in one side into runs in which it grows by small steps."""
    run: list[Task] = []
    for task in sorted(tasks, key=lambda task: getattr(task.shape, side)):
        if run and getattr(task.shape, side) > _GROWTH * getattr(run[-1].shape, side):
            yield run
            run = []
        run.append(task)
    yield run


def _stand_ins(series: list[Task], side: str) -> Iterator[Task]:
    """A few of a series, each near enough to lend its entry to those that it stands for."""
    while series:
        sizes = [getattr(task.shape, side) for task in series]
        middle = sum(size <= NEAR * sizes[0] for size in sizes) - 1
        count = sum(size <= NEAR * sizes[middle] for size in sizes)
        yield _joined(series[middle], series[:count])
        series = series[count:]


def _families(tasks: Iterable[Task], **ignored: int) -> Iterable[list[Task]]:
    families: defaultdict[Hashable, list[Task]] = defaultdict(list)
    for task in tasks:
        families[replace(task.shape, **ignored), task.layout].append(task)  # type: ignore[arg-type]
    return families.values()


def folded(tasks: Iterable[Task]) -> list[Task]:
    """Equal shapes as one, and those that differ only in a growing context as a few."""
    listed = [_joined(family[0], family) for family in _families(tasks)]
    for side in "nkm":
        kept: list[Task] = []
        for family in _families(listed, **{side: 0}):
            for series in _series(family, side):
                # Packed weights of other sizes are other weights, each with a layout of its own.
                grows = len(series) >= _LEAST_SERIES and (side == "m" or not family[0].shape.packed)
                kept += _stand_ins(series, side) if grows else series
        listed = kept
    return listed


def grouped(tasks: Iterable[Task]) -> list[list[Task]]:
    """The costliest first, in groups that one packed B would serve."""
    groups: defaultdict[Hashable, list[Task]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: -task.cost):
        shape = task.shape
        shares = shape.packed and not task.layout
        groups[(shape.n, shape.k, shape.weights) if shares else task].append(task)
    return sorted(groups.values(), key=lambda group: -sum(task.cost for task in group))


class Allowance:
    """Gives each task the budget, or under a limit on the total, its share of what is left."""

    def __init__(self, tasks: Iterable[Task], budget: float, limit: float | None) -> None:
        limit = limit or inf
        self.budget, self._end = budget, time.monotonic() + limit
        self.least = min(budget, limit / 2, LEAST_SECONDS)
        self._waiting = {task: sqrt(task.cost) for task in tasks}
        self._rate = limit / (sum(self._waiting.values()) or 1)

    def enough(self, task: Task) -> float:
        """A search that was given this long is not worth repeating."""
        return min(self.budget, max(self._rate * sqrt(task.cost), self.least) / 2)

    def take(self, task: Task) -> float:
        """The seconds for a task; 0 once the time is up."""
        self.skip(task)
        left, weight = self._end - time.monotonic(), sqrt(task.cost)
        share = left * weight / (weight + sum(self._waiting.values()))
        return min(self.budget, max(share, self.least), left) if left >= self.least / 2 else 0

    def skip(self, task: Task) -> None:
        self._waiting.pop(task, 0)
