"""Timing calls in turns, so that a drifting clock speed or a busy neighbour hits all alike."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)

# A call longer than this has warmed the caches and woken the threads early in its own run.
_SELF_WARMING = 0.02


def _nothing() -> None:
    pass


class Contestant(NamedTuple):
    call: Callable[[], object]
    finish: Callable[[], object] = _nothing  # waits for what `call` enqueued
    prepare: Callable[[], object] = _nothing  # untimed, before each turn
    spins: bool = False  # its threads keep cores busy after a call, as OpenBLAS's do


class Timing(NamedTuple):
    turns: tuple[float, ...]  # the median seconds a call, in each turn

    @property
    def seconds(self) -> float:
        return median(self.turns)

    def then(self, later: "Timing") -> "Timing":
        return Timing(self.turns + later.turns)

    def speedup_over(self, other: "Timing") -> float:
        """The median ratio within a round, which slow spells cancel out of."""
        return median(theirs / ours for ours, theirs in zip(self.turns, other.turns, strict=True))


def wait_until_idle(limit: float = 0.5) -> None:
    """Sleep until no thread of this process is using a core."""
    step, deadline = 0.01, time.perf_counter() + limit
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(step)
        if time.process_time() - used < step / 5:
            return


def sample(contestant: Contestant, burst: int = 1) -> float:
    """Seconds a call, over `burst` calls and one wait."""
    call, start = contestant.call, time.perf_counter()
    for _ in range(burst):
        call()
    contestant.finish()
    return (time.perf_counter() - start) / burst


def take_turn(contestant: Contestant, seconds: float, burst: int = 1) -> float:
    """The median seconds a call, sampled for about `seconds`."""
    contestant.prepare()
    deadline = time.perf_counter() + seconds
    samples = [sample(contestant, burst)]
    if samples[0] * burst < _SELF_WARMING:
        samples = [sample(contestant, burst)]
    while time.perf_counter() + samples[-1] * burst < deadline:
        samples.append(sample(contestant, burst))
    if contestant.spins:
        wait_until_idle()
    return median(samples)


def time_interleaved(
    contestants: Mapping[Key, Contestant],
    turn: float = 0.02,
    rounds: int = 5,
    burst: int = 1,
    warm: bool = True,
) -> dict[Key, Timing]:
    """Give each contestant `rounds` turns of about `turn` seconds.

    `warm` first calls each once, untimed. `burst` calls are enqueued before each wait.
    """
    for contestant in contestants.values() if warm else ():
        contestant.prepare()
        sample(contestant)
        if contestant.spins:
            wait_until_idle()
    turns: dict[Key, list[float]] = {key: [] for key in contestants}
    order = list(contestants)
    for _ in range(rounds):
        for key in order:
            turns[key].append(take_turn(contestants[key], turn, burst))
        order.reverse()
    return {key: Timing(tuple(seconds)) for key, seconds in turns.items()}


def time_once_each(contestants: Sequence[Contestant], rounds: int) -> list[Timing]:
    """Turns of one call, which so meets what `prepare` left and not what an earlier call did."""
    turns: list[list[float]] = [[] for _ in contestants]
    order = list(zip(contestants, turns, strict=True))
    for _ in range(rounds):
        for contestant, seconds in order:
            contestant.prepare()
            seconds.append(sample(contestant))
        order.reverse()
    return [Timing(tuple(seconds)) for seconds in turns]


def means_by_group(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The geometric mean of each group's values."""
    groups: dict[str, list[float]] = {}
    for group, value in values:
        groups.setdefault(group, []).append(value)
    return {group: geometric_mean(members) for group, members in groups.items()}
