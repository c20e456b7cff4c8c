"""Where a recorded network spends its time, and whether new entries make all of it faster."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from clgemm.api.command_buffer import CommandBuffer
from clgemm.bench.timer import Contestant, Timing, time_once_each
from clgemm.core.config import Problem
from clgemm.core.errors import ValidationError
from clgemm.runtime.executor import Call
from clgemm.selection import choice, database
from clgemm.selection.entries import Entry
from clgemm.selection.shape import Shape
from clgemm.tuner.agenda import Task, folded
from clgemm.tuner.replica import Replicas
from clgemm.tuner.verdict import is_faster, race_until_sure

MINOR_SHARE = 0.02  # of a run, which the shapes that are left untuned take together
_LEAST_GAIN = 1.01
_PROFILES = 9
_TURN_SECONDS = 0.01


class Verdict(NamedTuple):
    entries: list[Entry]  # those to save
    seconds_before: float
    seconds: float


def _problems(commands: CommandBuffer) -> Iterator[list[Problem]]:
    """For each call, the products whose configs are clgemm's to choose."""
    for call in commands.recording.calls:
        if isinstance(call, Call) and not getattr(call.executable.job.options, "config", None):
            yield [problem for problem, _ in call.executable.plan.choices]
        else:
            yield []


def require_products(commands: CommandBuffer) -> None:
    if not any(_problems(commands)):
        raise ValidationError(
            f"{commands!r} has no product to tune; record one without a config of your own"
        )


class Network:
    def __init__(self, commands: CommandBuffer) -> None:
        self.replicas = Replicas(commands)
        self.before = self.replicas.planned()

    def _profiles(self, *versions: CommandBuffer) -> list[list[float]]:
        """The median seconds of each call, for versions that are run in turns."""
        runs: list[list[list[float]]] = [[] for _ in versions]
        for _ in range(_PROFILES):
            for version, times in zip(versions, runs, strict=True):
                self.replicas.reset()
                times.append([call.seconds for call in version.profile()])
        return [list(map(median, zip(*times, strict=True))) for times in runs]

    def tasks(self) -> tuple[list[Task], list[Task]]:
        """Those worth tuning, and those too cheap to matter."""
        (times,), tasks = self._profiles(self.before), []
        for problems, seconds in zip(_problems(self.before), times, strict=True):
            for problem in problems:
                # Broadcasting can describe a product too large to be tuned with dense operands.
                with suppress(ValidationError):
                    cost = max(seconds, 1e-9) / len(problems)
                    tasks.append(Task(Shape.of(problem), cost, problem.packed))
        tasks = sorted(folded(tasks), key=lambda task: task.cost)
        minor, spare = list[Task](), MINOR_SHARE * sum(times)
        while len(tasks) > 1 and (spare := spare - tasks[0].cost) > 0:
            minor.insert(0, tasks.pop(0))
        return tasks, minor

    def _planned_with(
        self, entries: list[Entry], files: Sequence[str], path: Path
    ) -> CommandBuffer:
        database.save(path, self.replicas.engine.profile.model, [e.to_record() for e in entries])
        with choice.using([str(path), *files]):
            return self.replicas.planned()

    def _helpful(self, entries: list[Entry], files: Sequence[str], path: Path) -> list[Entry]:
        """The entries whose own calls became faster, in their places in the network."""
        after, profile = self._planned_with(entries, files, path), self.replicas.engine.profile
        saved: defaultdict[Shape, float] = defaultdict(float)
        calls = zip(_problems(after), *self._profiles(self.before, after), strict=True)
        with choice.using([str(path), *files]):
            for problems, old, new in calls:
                for problem in problems:
                    if entry := choice.choose(profile, problem).entry:
                        saved[entry.shape] += old - new * _LEAST_GAIN
        return [entry for entry in entries if saved[entry.shape] > 0]

    def _race(self, versions: list[CommandBuffer], rounds: int) -> list[Timing]:
        """A turn is the median of as many runs as fit, so that a short network is timed well."""
        contestants = [Contestant(v.run, v.queue.finish, self.replicas.reset) for v in versions]
        runs = min(25, 1 + int(_TURN_SECONDS / time_once_each(contestants, 1)[0].seconds))
        turns = [time_once_each(contestants, runs + runs % 2) for _ in range(rounds)]
        return [Timing(tuple(t.seconds for t in column)) for column in zip(*turns, strict=True)]

    def judge(self, entries: list[Entry], files: Sequence[str], folder: Path) -> Verdict:
        """Race the network with `entries` against itself with only `files`."""
        entries = entries and self._helpful(entries, files, folder / "all.json")
        if not entries:
            seconds = self._race([self.before], 3)[0].seconds
            return Verdict([], seconds, seconds)
        race = partial(
            self._race, [self._planned_with(entries, files, folder / "few.json"), self.before]
        )
        ours, theirs = race_until_sure(race, _LEAST_GAIN)
        if not is_faster(ours, theirs, _LEAST_GAIN):
            return Verdict([], theirs.seconds, theirs.seconds)
        return Verdict(entries, theirs.seconds, theirs.seconds / ours.speedup_over(theirs))
