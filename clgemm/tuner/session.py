"""`tune`: search each shape, confirm the winner against the default, and save it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import comb
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.bench.timer import Timing
from clgemm.bench.workload import require_room
from clgemm.core.checks import record_faults, scalar
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.errors import Error, ValidationError, refuse
from clgemm.device.discovery import default_queue, profile_of
from clgemm.runtime.engine import forget_plans
from clgemm.selection import choice, database, heuristics
from clgemm.selection.entries import Entry
from clgemm.selection.shapes import Shape, ShapeLike, read_shapes
from clgemm.stages.bodies import BODIES
from clgemm.tuner.problems import problem_for
from clgemm.tuner.search import Experience, Search
from clgemm.tuner.space import Candidate, Space
from clgemm.tuner.worker import CandidateError, Worker

DEFAULT_BUDGET = 10.0
MAX_BUDGET = 86_400.0
LEAST_GAIN = 1.03
_CHANCE = 0.004  # that a config no faster than its rival wins as many rounds
_FINAL_ROUNDS = (12, 8, 16)  # each batch only if those before it left a doubt
# Weights serve decoding and prompts alike, so a new layout is tried on these rows too.
_OTHER_ROWS = (1, 128)


class Result(NamedTuple):
    """How one shape's tuning ended."""

    shape: Shape
    status: str  # "saved", "default kept", "entry kept", "done before" or "failed"
    config: GemmConfig | None = None
    seconds: float | None = None
    default_seconds: float | None = None
    candidates: int = 0
    failures: tuple[str, ...] = ()  # candidates that were wrong, hung or crashed

    @property
    def speedup(self) -> float | None:
        return self.seconds and self.default_seconds and self.default_seconds / self.seconds


def is_faster(ours: Timing, theirs: Timing) -> bool:
    """By a margin, and in too many rounds for noise to explain: a sign test."""
    rounds = len(ours.turns)
    wins = sum(mine < other for mine, other in zip(ours.turns, theirs.turns, strict=True))
    chance = sum(comb(rounds, count) for count in range(wins, rounds + 1)) / 2**rounds
    return bool(chance < _CHANCE and ours.speedup_over(theirs) > LEAST_GAIN)


def tune(
    shapes: ShapeLike | Iterable[ShapeLike],
    *,
    dtype: Any = None,
    b_dtype: Any = None,
    packed: bool | None = None,
    budget: float = DEFAULT_BUDGET,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    start: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
    progress: Callable[[Result, bool], None] | None = None,
) -> list[Result]:
    """Search about `budget` seconds a shape for faster configs, and save them for `gemm`.

    `shapes` are `MxNxK[xBATCH]` texts, tuples, `Shape`s or CSV files; `dtype`, `b_dtype` and
    `packed` apply to all. Entries go to the user's tuning folder, or to `output`, a file or a
    folder. Shapes searched before for as long are skipped, unless `force` is set. `start` is a
    config to search from in place of the heuristic's. `progress` is given a shape's result so far,
    and whether it is final.
    """
    listed = read_shapes(shapes, dtype=dtype, b_dtype=b_dtype, packed=packed)
    if not listed:
        raise ValidationError("shapes is empty; give at least one, such as '128x768x768'")
    budget = scalar("budget", budget)
    if not 0 < budget <= MAX_BUDGET:
        raise ValidationError(f"budget={budget} is not supported; use over 0 to {MAX_BUDGET:g} s")
    if start is not None:
        refuse(record_faults("start", start, GemmConfig))
    if not isinstance(output, str | os.PathLike | None):
        raise ValidationError(f"output={output!r} is not supported; use a path")
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise ValidationError(f"queue={queue!r} is not supported; use a pyopencl.CommandQueue")
    device = (queue or default_queue()).device
    planned = (Shape.of(problem_for(profile_of(device), s, ()), s.name) for s in listed)
    listed = list(dict.fromkeys(planned))
    for shape in listed:
        require_room(shape, device)
    with Worker(device) as worker:
        session = _Session(worker, device, budget, output, start, progress or (lambda *_: None))
        for group in _sharing_weights(listed):
            session.tune_group(group, force)
    return [session.results[shape] for shape in listed]


def output_path(output: str | os.PathLike[str] | None, model: str) -> Path:
    path = database.user_folder() if output is None else Path(output)
    is_folder = output is None or path.is_dir() or os.fspath(output).endswith(("/", os.sep))
    return path / database.file_name(model) if is_folder else path


def _sharing_weights(shapes: Sequence[Shape]) -> Iterable[list[Shape]]:
    """Groups of shapes that one packed B would serve, the most work first."""
    groups: dict[Any, list[Shape]] = {}
    for shape in shapes:
        key = (*shape.sizes[1:], shape.b_dtype or shape.dtype) if shape.packed else shape
        groups.setdefault(key, []).append(shape)
    return (sorted(group, key=lambda shape: -shape.m) for group in groups.values())


class _Session:
    def __init__(
        self,
        worker: Worker,
        device: cl.Device,
        budget: float,
        output: str | os.PathLike[str] | None,
        start: GemmConfig | None,
        progress: Callable[[Result, bool], None],
    ) -> None:
        self.worker, self.budget, self.start, self.progress = worker, budget, start, progress
        self.profile = profile = profile_of(device)
        self.path = output_path(output, profile.model)
        # A file for elsewhere must stand alone, whatever this machine has saved.
        self.sources = database.paths(profile.model) if output is None else (str(self.path),)
        # Shapes on which the default won. They are no entries, but a rerun need not repeat them.
        self.journal = database.user_folder() / "searched" / database.file_name(profile.model)
        self.experience = Experience()
        self.results: dict[Shape, Result] = {}
        with database.locked(self.path):  # Refuse now a file that could not be saved later.
            database.held_records(self.path, profile.model)

    def tune_group(self, group: list[Shape], force: bool) -> None:
        layout = problem_for(self.profile, group[0], self.sources).packed
        rival = None
        for shape in group:
            if not force and (entry := self._done_before(shape, layout)):
                self._report(Result(shape, "done before", *entry[1:4]))
                continue
            # The shape with the most work proposes another layout, if it finds a better one.
            proposes = bool(layout) and shape is group[0] and not shape.format
            try:
                search = self._tune_shape(shape, layout, proposes)
            except CandidateError as error:
                self._report(Result(shape, "failed", failures=(str(error),)))
                continue
            if proposes and search.best.config.rhs_info != layout:
                rival = search.best.config
        if rival and layout:
            with suppress(CandidateError):
                self._change_layout(group, layout, rival)

    def _report(self, result: Result) -> None:
        self.results[result.shape] = result
        self.progress(result, True)

    def _done_before(self, shape: Shape, layout: RhsInfo | None) -> Entry | None:
        problem = shape.problem(layout)
        current = self._current(problem)
        for files in (self.sources, [str(self.journal)]):
            with choice.using(files):
                found = choice.choose(self.profile, problem)
            entry = found.entry if found.source == "tuned" else None
            same = entry and (entry.config, entry.driver) == (current, self.profile.driver)
            if entry and same and entry.budget >= self.budget:
                return entry
        return None

    def _default(self, shape: Shape) -> GemmConfig:
        """What runs with no entry at all."""
        return heuristics.choose(self.profile, problem_for(self.profile, shape, ()))

    def _current(self, problem: Problem) -> GemmConfig:
        with choice.using(self.sources):
            return choice.choose(self.profile, problem).config

    def _seeds(self, space: Space) -> Iterator[tuple[float, Candidate | None]]:
        profile, problem = self.profile, space.problem
        for config in self.experience.winners[-8:]:
            yield 0.6, space.adopt(config)
        known = set()
        if self.start is None:
            # What the heuristics choose for related problems, in case this one is near a border.
            m, n = problem[:2]
            related = [problem._replace(m=rows) for rows in (max(1, m // 4), 4 * m)]
            related += [problem._replace(n=size) for size in (max(1, n // 4), 4 * n)]
            configs = [heuristics.choose(profile, other) for other in (problem, *related)]
            known = {config.body for config in configs}
            for config in heuristics.alternatives(profile, problem):
                yield 0.5, space.candidate(config)
            own = space.plausibility(configs[0])
            for config in configs:
                yield 0.5 * min(1, space.plausibility(config) / own), space.adopt(config)
        for name in BODIES:
            if name not in known and (candidate := space.opening(name)):
                fits = BODIES[name].rhs_across or problem.b_order == "column" or problem.n == 1
                yield (0.1 if known else 20) * (1 if fits else 0.01), candidate

    def _search(self, space: Space, first: Candidate, deadline: float) -> Search:
        def tick() -> None:
            times = search.best.seconds, search.leaders[0].seconds
            self.progress(Result(space.shape, "searching", None, *times, len(search.tried)), False)

        search = Search(space, self.worker, self.experience, tick)
        search.begin(first)
        search.suggest(self._seeds(space))
        # Time is kept for a heat of four and a final of two.
        search.run(deadline - 50 * (0.004 + search.best.seconds))
        self.experience.winners.append(search.best.config)
        return search

    def _tune_shape(self, shape: Shape, layout: RhsInfo | None, free_layout: bool) -> Search:
        deadline = time.monotonic() + self.budget
        self.worker.shape = shape
        self.progress(Result(shape, "searching"), False)
        space = Space(self.profile, shape, layout, free_layout)
        default, in_use = self._default(shape), self._current(space.problem)
        current, failures = heuristics.choose(self.profile, space.problem), []
        try:
            if in_use != current:
                self.worker.check(in_use)
                current = in_use
        except CandidateError as error:  # Perhaps since a driver update. It has to be replaced.
            failures.append(f"the saved entry: {error}")
        first = space.adopt(self.start) if self.start else space.candidate(current)
        if not first:
            raise CandidateError(f"{self.start or current} cannot run {shape}")
        search = self._search(space, first, deadline)
        # Whoever leads after many noisy timings was also lucky, so the verdict takes new ones.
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
        winner, seconds, default_seconds = self._final(finalists[0], current, default)
        entry = Entry(shape, winner, seconds, default_seconds, self.profile.driver, self.budget)
        if winner != in_use:
            status = "saved"
            self._save([entry])
        else:
            status = "default kept" if winner == default else "entry kept"
            with suppress(Error):
                database.save(self.journal, self.profile.model, [entry.to_record()])
        failures += search.failures
        self._report(Result(shape, status, *entry[1:4], len(search.tried), tuple(failures)))
        return search

    def _race(self, challenger: GemmConfig, *rivals: GemmConfig) -> dict[GemmConfig, Timing]:
        """Time them in turns, and for longer while a gain over the first rival is in doubt."""
        configs = list(dict.fromkeys([challenger, *rivals]))
        timings = dict.fromkeys(configs, Timing(()))
        for rounds in _FINAL_ROUNDS if len(configs) > 1 else (3,):
            for config, timing in zip(configs, self.worker.race(configs, rounds), strict=True):
                timings[config] = timings[config].then(timing)
            ours, theirs = timings[challenger], timings[rivals[0]]
            if is_faster(ours, theirs) or ours.speedup_over(theirs) <= LEAST_GAIN:
                break
        return timings

    def _final(
        self, winner: GemmConfig, current: GemmConfig, default: GemmConfig
    ) -> tuple[GemmConfig, float, float]:
        """The config to use from now on, its seconds and the default's."""
        timings = self._race(winner, current, default)
        packed = self.worker.shape and self.worker.shape.packed
        if not all(
            winner == c or is_faster(timings[winner], timings[c]) for c in (current, default)
        ):
            # An entry, or a neighbour's, that has become slower than the default gives way to it.
            stale = is_faster(timings[default], timings[current])
            winner = (
                default
                if stale and (not packed or default.rhs_info == current.rhs_info)
                else current
            )
        if winner != current:
            self.worker.check(winner)
        seconds = timings[winner].seconds
        return winner, seconds, seconds * timings[winner].speedup_over(timings[default])

    def _change_layout(self, group: list[Shape], layout: RhsInfo, lead: GemmConfig) -> None:
        """Move a group's weights to `lead`'s layout, if that helps one shape and hurts none."""
        first, entries = group[0], []
        weight = first.n, first.k, first.weights
        with choice.using(self.sources):
            saved = [e.shape for e in choice.packed_entries(self.profile, *weight)]
        others = [replace(first, m=rows, name="") for rows in _OTHER_ROWS]
        for shape in dict.fromkeys([*group, *saved, *others]):
            self.worker.shape = shape
            space = Space(self.profile, shape, lead.rhs_info)
            config = lead if shape is first else heuristics.choose(self.profile, space.problem)
            candidate = space.candidate(config)
            if not candidate:
                return
            if shape is not first and shape in (*group, *saved):
                deadline = time.monotonic() + self.budget / 3
                config = self._search(space, candidate, deadline).best.config
            self.worker.check(config)
            current, default = self._current(shape.problem(layout)), self._default(shape)
            timings = self._race(config, current, default)
            ours = timings[config]
            if shape is first and not is_faster(ours, timings[current]):
                return
            if ours.speedup_over(timings[current]) < 1 / LEAST_GAIN:
                return
            if shape in (*group, *saved):
                times = ours.seconds, ours.seconds * ours.speedup_over(timings[default])
                entries.append(Entry(shape, config, *times, self.profile.driver, self.budget))
        self._save(entries)
        for shape, config, seconds, default_seconds, *_ in entries:
            if shape in group:
                fields = {"config": config, "seconds": seconds, "default_seconds": default_seconds}
                self._report(self.results[shape]._replace(status="saved", **fields))  # type: ignore[arg-type]

    def _save(self, entries: list[Entry]) -> None:
        database.save(self.path, self.profile.model, [entry.to_record() for entry in entries])
        forget_plans()
