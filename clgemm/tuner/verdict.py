"""Whether one thing is really faster than another."""

from collections.abc import Callable, Sequence
from math import comb

from clgemm.bench.timer import Timing

LEAST_GAIN = 1.03
_CHANCE = 0.004  # that a config no faster than its rival wins as many rounds
_ROUNDS = (12, 8, 16)  # each batch only if those before it left a doubt


def is_faster(ours: Timing, theirs: Timing, margin: float = LEAST_GAIN) -> bool:
    """By a margin, and in too many rounds for noise to explain: a sign test."""
    rounds = len(ours.turns)
    wins = sum(mine < other for mine, other in zip(ours.turns, theirs.turns, strict=True))
    chance = sum(comb(rounds, count) for count in range(wins, rounds + 1)) / 2**rounds
    return bool(chance < _CHANCE and ours.speedup_over(theirs) > margin)


def race_until_sure(
    race: Callable[[int], Sequence[Timing]], margin: float = LEAST_GAIN
) -> Sequence[Timing]:
    """Call `race` with more rounds while its first contestant's gain on the second is in doubt."""
    timings = race(_ROUNDS[0])
    for rounds in _ROUNDS[1:]:
        ours, theirs = timings[:2]
        if is_faster(ours, theirs, margin) or ours.speedup_over(theirs) <= margin:
            break
        timings = [old.then(new) for old, new in zip(timings, race(rounds), strict=True)]
    return timings
