"""Search each shape, confirm the winner against the default, and save it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clgemm.bench.isolation import ChildError
from clgemm.bench.timer import Timing
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.errors import Error
from clgemm.device.profiles import Profile
from clgemm.runtime.engine import forget_plans
from clgemm.selection import choice, database, heuristics
from clgemm.selection.entries import Entry, can_run
from clgemm.selection.lending import by_rules, resized
from clgemm.selection.shape import Shape
from clgemm.tuner.agenda import Allowance, Task
from clgemm.tuner.problems import problem_for
from clgemm.tuner.search import SAMPLE_SECONDS, Experience, Search
from clgemm.tuner.seeds import other_families, seeds
from clgemm.tuner.space import Candidate, Space
from clgemm.tuner.verdict import LEAST_GAIN, is_faster, race_until_sure
from clgemm.tuner.worker import Worker

# Weights serve decoding and prompts alike, so a new layout is tried on these rows too.
_OTHER_ROWS = (1, 128)
_RULES_MAY_LOSE = 1.2  # to a searched config, which loses about as much on other shapes


class Result(NamedTuple):
    """How one shape's tuning ended. docs/tuning.md lists the statuses."""

    shape: Shape
    status: str
    config: GemmConfig | None = None
    seconds: float | None = None
    default_seconds: float | None = None
    candidates: int = 0
    failures: tuple[str, ...] = ()  # candidates that were wrong, hung or crashed

    @property
    def speedup(self) -> float | None:
        return self.seconds and self.default_seconds and self.default_seconds / self.seconds

    @classmethod
    def of(cls, entry: Entry, status: str, search: Search | None = None) -> "Result":
        tried, failures = (len(search.tried), tuple(search.failures)) if search else (0, ())
        times = entry.seconds, entry.default_seconds
        return cls(entry.shape, status, entry.config, *times, tried, failures)


Progress = Callable[[Result, bool], None]


@dataclass
class Session:
    worker: Worker
    profile: Profile
    on_cpu: bool  # whether the hardware is one, whatever rules the profile picks
    path: Path  # where entries are saved
    sources: Sequence[str]  # the files whose entries are in use
    progress: Progress
    force: bool = False
    start: GemmConfig | None = None
    # Every finished shape, even if the default won, so that a rerun need not repeat it.
    journal: Path | None = None
    experience: Experience = field(default_factory=Experience)
    results: dict[Shape, Result] = field(default_factory=dict)

    def run(self, groups: list[list[Task]], budget: float, limit: float | None) -> None:
        tasks = [task for group in groups for task in group]
        self.allowance = Allowance(tasks, budget, limit)
        for task in tasks:
            self.progress(Result(task.shape, "waiting"), False)
        with choice.using(self.sources):
            for group in groups:
                self._tune_group(group)

    def _tune_group(self, group: list[Task]) -> None:
        for task in group:
            if not self.force and (entry := self._done_before(task)):
                self.allowance.skip(task)
                self._report(Result.of(entry._replace(shape=task.shape), "done before"))
            elif not (seconds := self.allowance.take(task)):
                self._report(Result(task.shape, "out of time"))
            else:
                try:
                    # The first shape proposes another layout, if it finds a better one.
                    proposes = task is group[0] and task.shape.packed and not task.layout
                    search = self._search_from_current(task, seconds, proposes)
                    if proposes and self._change_layout(group, search, seconds):
                        return
                    self._conclude(task, search, seconds)
                except ChildError as error:
                    self._report(Result(task.shape, "failed", failures=(str(error),)))

    def _report(self, result: Result) -> None:
        self.results[result.shape] = result
        self.progress(result, True)

    def _problem(self, task: Task) -> Problem:
        if task.layout:
            return task.shape.problem(task.layout)
        return problem_for(self.profile, task.shape)

    def _current(self, task: Task) -> GemmConfig:
        return choice.choose(self.profile, self._problem(task)).config

    def _default(self, task: Task) -> GemmConfig:
        """What runs with no entry at all."""
        with choice.using(()):
            return self._current(task)

    def _done_before(self, task: Task) -> Entry | None:
        problem, now = self._problem(task), (self._current(task), self.profile.driver)
        for files in self.sources, [str(self.journal)]:
            with choice.using(files):
                _, source, entry = choice.choose(self.profile, problem)
            same = entry and source == "tuned" and (entry.config, entry.driver) == now
            if entry and same and entry.budget >= round(self.allowance.enough(task), 3):
                return entry
        return None

    def _search(self, space: Space, first: Candidate | None, deadline: float) -> Search:
        def tick() -> None:
            times = search.best.seconds, search.leaders[0].seconds
            self.progress(Result(space.shape, "searching", None, *times, len(search.tried)), False)

        if not first:
            raise ChildError(f"the config to start from cannot run {space.shape}")
        self.worker.shape = space.shape
        self.progress(Result(space.shape, "searching"), False)
        search = Search(space, self.worker, self.experience, tick)
        search.begin(first)
        search.suggest(seeds(space, self.experience.winners, use_rules=self.start is None))
        # Time is kept for a heat of four and a final of two.
        search.run(lambda: deadline - 50 * (SAMPLE_SECONDS + search.best.seconds))
        self.experience.winners.append(search.best.config)
        return search

    def _search_from_current(self, task: Task, seconds: float, free_layout: bool) -> Search:
        deadline, problem = time.monotonic() + seconds, self._problem(task)
        space = Space(self.profile, task.shape, problem.packed, free_layout, self.on_cpu)
        self.worker.shape = task.shape
        current, failures = heuristics.choose(self.profile, problem), []
        try:
            if (in_use := self._current(task)) != current:
                self.worker.check(in_use)
                current = in_use
        except ChildError as error:  # Perhaps since a driver update. It has to be replaced.
            failures.append(f"the saved entry: {error}")
        first = space.adopt(self.start) if self.start else space.candidate(current)
        search = self._search(space, first, deadline)
        search.incumbent, search.failures = current, failures + search.failures
        return search

    def _race(self, *configs: GemmConfig) -> dict[GemmConfig, Timing]:
        """Time them in turns, and for longer while the first's gain on the second is in doubt."""
        distinct = list(dict.fromkeys(configs))
        race = partial(self.worker.race, distinct)
        return dict(zip(distinct, race_until_sure(race) if distinct[1:] else race(3), strict=True))

    def _entry(
        self, task: Task, config: GemmConfig, timings: dict[GemmConfig, Timing], budget: float
    ) -> Entry:
        seconds = timings[config].seconds
        default_seconds = seconds * timings[config].speedup_over(timings[self._default(task)])
        measured = seconds, default_seconds, self.profile.driver, round(budget, 3)
        entry = Entry(task.shape, config, *measured, calibration=bool(task.neighbours))
        return self._with_rules(entry) if entry.calibration else entry

    def _with_rules(self, entry: Entry) -> Entry:
        """A rule fits every size, so one that does about as well is lent in place of the config."""
        if entry.speedup < choice.SURE_GAIN:
            return entry
        for family in other_families(self.profile, self.on_cpu):
            config = by_rules(self.profile, family, entry.problem)
            if config.body == entry.config.body and can_run(self.profile, entry.problem, config):
                with suppress(ChildError):
                    self.worker.check(config)
                    ours, theirs = self.worker.race([entry.config, config], 7)
                    if ours.speedup_over(theirs) < _RULES_MAY_LOSE:
                        return entry._replace(rules=family)
        return entry

    def _conclude(self, task: Task, search: Search, budget: float) -> None:
        """Whoever leads after many noisy timings was also lucky, so the verdict takes new ones."""
        self.worker.shape, layout = task.shape, search.space.problem.packed
        current, default = search.incumbent, self._default(task)
        usable = [
            config
            for config in dict.fromkeys([default, *(point.config for point in search.leaders)])
            if config != current and (not layout or config.rhs_info == layout)
        ]
        finalists = usable[-3:] or [current]
        if len(finalists) > 1:
            heat = self.worker.race(finalists, 5)
            scores = [timing.speedup_over(heat[0]) for timing in heat]
            finalists = [finalists[scores.index(max(scores))]]
        winner = finalists[0]
        timings = self._race(winner, current, default)
        if not all(winner == c or is_faster(timings[winner], timings[c]) for c in timings):
            # An entry, or a neighbour's, that has become slower than the default gives way to it.
            stale = default in usable and is_faster(timings[default], timings[current])
            winner = default if stale else current
        if winner != current:
            self.worker.check(winner)
        entry = self._entry(task, winner, timings, budget)
        if task.neighbours and winner != default and (not layout or default.rhs_info == layout):
            lends = entry.speedup >= choice.NEAR_GAIN and self._generalises(task, entry)
            entry = entry if lends else self._entry(task, default, timings, budget)
        changed = entry.config != self._current(task)
        kept = "default kept" if entry.config == default else "entry kept"
        # In calibration, an entry for the default keeps other entries away from its neighbours.
        self._save([entry], journal_only=not (changed or entry.calibration))
        self._report(Result.of(entry, "saved" if changed else kept, search))

    def _generalises(self, task: Task, entry: Entry) -> bool:
        """Whether it slows none of the task's neighbours, which played no part in the search."""
        for shape in task.neighbours if entry.speedup < choice.SURE_GAIN else ():
            problem = shape.problem(entry.problem.packed)
            config = resized(self.profile, entry, problem)
            if can_run(self.profile, problem, config):
                self.worker.shape = shape
                ours, theirs = self.worker.race([config, self._default(Task(shape, 0))], 7)
                if ours.speedup_over(theirs) < 1 / LEAST_GAIN:
                    return False
        return True

    def _change_layout(self, group: list[Task], lead: Search, budget: float) -> bool:
        """Move a group's weights to the layout that `lead` found, if that hurts none of them."""
        if lead.best.config.rhs_info == lead.space.problem.packed:
            return False
        try:
            outcomes = list(self._in_new_layout(group, lead, budget))
        except _Slower:
            return False
        except ChildError as error:
            lead.failures.append(f"a new layout: {error}")
            return False
        self._save([entry for entry, _ in outcomes])
        for entry, search in outcomes[: len(group)]:
            self._report(Result.of(entry, "saved", search))
        return True

    def _in_new_layout(
        self, group: list[Task], lead: Search, budget: float
    ) -> Iterator[tuple[Entry, Search]]:
        """An entry for each task, and for each shape that has one for the same weights."""
        first, layout = group[0].shape, lead.best.config.rhs_info
        tasks, calibrating = {task.shape: task for task in group}, bool(group[0].neighbours)
        if not calibrating:
            for entry in choice.packed_entries(self.profile, first.n, first.k, first.weights):
                tasks.setdefault(entry.shape, Task(entry.shape, 0))
        for task in tasks.values():
            search = lead
            if task is not group[0]:
                budget = self.allowance.take(task) if task in group else self.allowance.least
                search = self._search(*self._opening(task, layout), time.monotonic() + budget)
            margin = choice.NEAR_GAIN if calibrating else LEAST_GAIN
            timings = self._contest(task, search.best.config, margin if search is lead else None)
            entry = self._entry(task, search.best.config, timings, budget)
            if not self._generalises(task, entry):
                raise _Slower
            yield entry, search
        for shape in (replace(first, m=rows) for rows in _OTHER_ROWS if not first.patches):
            if shape not in tasks and not calibrating:
                config = choice.choose(self.profile, shape.problem(layout)).config
                self._contest(Task(shape, 0), config, None)

    def _opening(self, task: Task, layout: RhsInfo) -> tuple[Space, Candidate | None]:
        space = Space(self.profile, task.shape, layout, on_cpu=self.on_cpu)
        rule = space.candidate(heuristics.choose(self.profile, space.problem))
        return space, rule or space.adopt(self.experience.winners[-1])

    def _contest(
        self, task: Task, config: GemmConfig, margin: float | None
    ) -> dict[GemmConfig, Timing]:
        """Raises _Slower unless `config` gains `margin`, or with no margin, if it loses."""
        self.worker.shape, current = task.shape, self._current(task)
        self.worker.check(config)
        timings = self._race(config, current, self._default(task))
        ours, theirs = timings[config], timings[current]
        if ours.speedup_over(theirs) < 1 / LEAST_GAIN or (
            margin and not is_faster(ours, theirs, margin)
        ):
            raise _Slower
        return timings

    def _save(self, entries: list[Entry], journal_only: bool = False) -> None:
        if not journal_only:
            database.save(self.path, self.profile.model, [entry.to_record() for entry in entries])
            forget_plans()
        if self.journal:
            records = [entry._replace(calibration=False).to_record() for entry in entries]
            with suppress(Error):
                database.save(self.journal, self.profile.model, records)


class _Slower(Exception):
    """A new layout does not pay."""
