"""A best-first search that weighs what each move promises against the time it will cost.

A new program costs a hundred times as much as a timing. So configs are kept in families that share
their programs, and each family's fastest member offers the moves: to its own family, or a new one.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from heapq import nlargest
from math import sqrt
from statistics import median

from clgemm.bench.isolation import ChildError
from clgemm.bench.timer import Timing
from clgemm.core.config import GemmConfig
from clgemm.tuner.space import Candidate, Move, Space
from clgemm.tuner.worker import Worker

# A candidate's time limit: this many usual builds, or seconds if more, plus that many calls.
BUILD_ALLOWANCE, LEAST_LIMIT, CALL_ALLOWANCE = 5, 6.0, 100
SAMPLE_SECONDS = 0.006  # what a timing takes besides one call: emptying the cache, and a burst
_TOO_SLOW_TO_RACE = 0.02  # seconds a call, for a config that is far behind
_OFFERING = 5  # families whose moves are considered
_MOST_LUCK = 2.0
_FATIGUE = 0.85  # Each miss puts a field further back, so that every field gets its turn.
_HOPELESS = 3e-3  # The search ends early when no move promises more.


@dataclass
class Point:
    candidate: Candidate
    recipe: Hashable
    seconds: float  # on one scale for the whole search, whatever the clock speed does meanwhile
    moves: list[Move] | None = None

    @property
    def config(self) -> GemmConfig:
        return self.candidate.config


@dataclass
class Experience:
    """What one shape's search leaves to the next."""

    built: set[Hashable] = field(default_factory=set)
    build_seconds: list[float] = field(default_factory=list)
    recipes: set[Hashable] = field(default_factory=set)  # likely to need no build
    broken: set[frozenset[Hashable]] = field(default_factory=set)
    winners: list[GemmConfig] = field(default_factory=list)

    @property
    def usual_build(self) -> float:
        return median(self.build_seconds[-5:] or [1.0])


class Search:
    def __init__(
        self, space: Space, worker: Worker, experience: Experience, tick: Callable[[], None]
    ) -> None:
        self.space, self.worker, self.experience, self.tick = space, worker, experience, tick
        self.families: dict[frozenset[Hashable], Point] = {}
        self.leaders: list[Point] = []  # each was the best in its time, and is verified
        self.failures: list[str] = []
        self.tried: set[Hashable] = set()
        self._seeds: list[Move] = []
        self._luck: defaultdict[Hashable, float] = defaultdict(lambda: 1.0)
        self._misses: Counter[str] = Counter()  # of each field, since a change of it last gained

    @property
    def best(self) -> Point:
        return self.leaders[-1]

    def begin(self, candidate: Candidate) -> None:
        """Measure the config to beat. If that fails, ChildError says why."""
        self.incumbent = candidate.config  # what a winner would replace
        self._build(candidate, None)
        self.worker.check(candidate.config)
        seconds = self.worker.race([candidate.config], 3)[0].seconds
        self.families[candidate.programs] = Point(
            candidate, self.space.recipe(candidate.config), seconds
        )
        self.leaders.append(self.families[candidate.programs])

    def suggest(self, seeds: Iterable[tuple[float, Candidate | None]]) -> None:
        """Offer configs that no short path may lead to, each with its promise."""
        for promise, candidate in seeds:
            if candidate:
                config = candidate.config
                # A seed that promises as much as a move is not held back by its body's misses.
                kind = config if promise >= 1 else config.body
                self._seeds.append(Move(kind, promise, config, (), self.space.recipe(config)))
        self._seeds.sort(key=lambda move: -move.promise)

    def run(self, deadline: Callable[[], float]) -> None:
        while (left := deadline() - time.monotonic()) > 0 and (step := self._next(left)):
            origin, move = step
            candidate = self.space.repaired(move.config, move.changed)
            if candidate and self._is_open(candidate):
                builds = not candidate.programs <= self.experience.built
                if self._cost(builds) < left:
                    self._try(origin, move, candidate)
                    self.tick()

    def _cost(self, builds: bool) -> float:
        # A new family also needs some time for its run-time fields.
        return (
            3 * SAMPLE_SECONDS + 5 * self.best.seconds + 1.3 * builds * self.experience.usual_build
        )

    def _luck_key(self, origin: Point | None, move: Move) -> Hashable:
        # What was learnt of a run-time field says little about it in another family.
        return move.kind, origin and origin.recipe == move.recipe and origin.recipe

    def _next(self, left: float) -> tuple[Point | None, Move] | None:
        """Takes the move with the most promise for its cost off its list."""
        points = sorted(self.families.values(), key=lambda point: point.seconds)
        explored = Counter(point.config.body for point in points)
        fastest = {point.config.body: point.seconds for point in reversed(points)}

        def standing_of(point: Point) -> float:
            # A body gets the benefit of the doubt until a few of its programs have been tried.
            body = point.config.body
            standing = min(1.0, self.best.seconds / fastest[body]) ** min(2 + explored[body], 8)
            return standing * (fastest[body] / point.seconds) ** 12

        offers: list[tuple[float, Point | None, list[Move]]] = [(1.0, None, self._seeds)]
        for point in nlargest(_OFFERING, points, key=standing_of):
            if point.moves is None:
                point.moves = sorted(self.space.moves(point.config), key=lambda m: -m.promise)
            offers.append((standing_of(point), point, point.moves))
        thrift = [(cost < left) / sqrt(cost) for cost in map(self._cost, (False, True))]
        chosen, highest = None, 0.0
        for standing, origin, moves in offers:
            for index, move in enumerate(moves):
                if standing * move.promise * _MOST_LUCK * thrift[0] < highest:
                    break
                promise = standing * move.promise * self._luck.get(self._luck_key(origin, move), 1)
                worth = promise * thrift[move.recipe not in self.experience.recipes]
                worth *= _FATIGUE ** max((self._misses[name] for name in move.changed), default=0)
                if promise > _HOPELESS and worth > highest:
                    chosen, highest = (origin, moves, index), worth
        return chosen and (chosen[0], chosen[1].pop(chosen[2]))

    def _is_open(self, candidate: Candidate) -> bool:
        return candidate.key not in self.tried and candidate.programs not in self.experience.broken

    def _build(self, candidate: Candidate, limit: float | None) -> float:
        """Get a candidate ready, and return the seconds of one call."""
        self.tried.add(candidate.key)
        ready, seconds = self.worker.build(candidate.config, limit)
        self.experience.recipes.add(self.space.recipe(candidate.config))
        if not candidate.programs <= self.experience.built:
            if ready > 2 * seconds:  # Otherwise it was built before the search began.
                self.experience.build_seconds.append(ready - seconds)
            self.experience.built |= candidate.programs
        return seconds

    def _measure(self, candidate: Candidate) -> Point:
        """Race it with the best, for as long as it might be better."""
        best, config = self.best, candidate.config
        slowest_build = max(self.experience.build_seconds[-5:], default=0)
        limit = max(LEAST_LIMIT, BUILD_ALLOWANCE * slowest_build) + CALL_ALLOWANCE * best.seconds
        seconds = self._build(candidate, limit)
        ratio, ours, theirs = seconds / best.seconds, Timing(()), Timing(())
        # A build is too dear to be judged in one round.
        first = 1 if candidate.programs in self.families else 3
        for rounds, bar in ((first, 1.04), (2, 0.99), (4, 0.99)):
            if ratio > 3 and seconds > _TOO_SLOW_TO_RACE:
                break
            timings = self.worker.race([config, best.config], rounds, 2 * limit)
            ours, theirs = ours.then(timings[0]), theirs.then(timings[1])
            ratio = min(ours.turns) / min(theirs.turns)  # Noise only ever adds time.
            if ratio < bar:
                ratio = max(ratio, 1 / ours.speedup_over(theirs))
            if ratio > bar:
                break
        else:
            self.worker.check(config, 2 * limit)
            self.leaders.append(Point(candidate, self.space.recipe(config), ratio * best.seconds))
            return self.best
        return Point(candidate, self.space.recipe(config), max(ratio, 1.001) * best.seconds)

    def _try(self, origin: Point | None, move: Move, candidate: Candidate) -> None:
        key = self._luck_key(origin, move)
        before = (origin or self.best).seconds
        try:
            point = self._measure(candidate)
        except ChildError as error:
            self.failures.append(f"{candidate.config.name(self.space.problem)}: {error}")
            if candidate.programs not in self.families:
                self.experience.broken.add(candidate.programs)
            self._luck[key] *= 0.1
            return
        gain = before / point.seconds
        for name in move.changed:
            self._misses[name] = 0 if gain > 1.02 else self._misses[name] + 1
        if gain > 1.02:
            self._luck[key] = min(_MOST_LUCK, 2 * sqrt(self._luck[key]))
        else:
            self._luck[key] *= max(0.1, 0.5 * gain**4)
        family = self.families.get(candidate.programs)
        if not family or point.seconds < family.seconds:
            self.families[candidate.programs] = point
