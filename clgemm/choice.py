"""Which config a problem gets, when the caller gave none."""

from collections.abc import Callable
from typing import NamedTuple

from clgemm import heuristics
from clgemm.config import GemmConfig, Problem, RhsInfo
from clgemm.profiles import Profile

# Told of each problem as it is planned. Plans are cached: see runtime.engine.forget_plans.
observers: list[Callable[[Problem], None]] = []


class Choice(NamedTuple):
    config: GemmConfig
    source: str  # "tuned", "nearest" or "heuristic"


def choose(profile: Profile, problem: Problem) -> Choice:
    return Choice(heuristics.choose(profile, problem), "heuristic")


def choose_packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    return heuristics.packing(profile, n, k, dtype)
