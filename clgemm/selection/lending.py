"""Carrying an entry's config over to a shape that it was not measured on."""

from dataclasses import replace
from typing import Any

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.selection import heuristics
from clgemm.selection.entries import Entry
from clgemm.stages.bodies import BODIES


def _sides(problem: Problem, config: GemmConfig) -> tuple[int, int]:
    """The rows and columns as the kernel sees them."""
    return (problem.n, problem.m) if config.swap_operands else (problem.m, problem.n)


def _waste(problem: Problem, config: GemmConfig) -> float:
    """The work of whole tiles over the work that is needed."""
    (m, n), (rows, columns) = _sides(problem, config), BODIES[config.body].tile(config)
    return round_up(m, rows) / m * round_up(n, columns) / n


def expected_gain(entry: Entry, config: GemmConfig, problem: Problem) -> float:
    """The entry's gain, less what the tiles of `config` waste on this problem."""
    return entry.speedup * min(1, _waste(entry.problem, entry.config) / _waste(problem, config))


def has_like_default(profile: Profile, entry: Entry, default: GemmConfig) -> bool:
    """Whether the rule gives the entry's own shape the same kind of config as `default`."""
    rival = heuristics.choose(profile, entry.problem)
    return (rival.body, rival.kernel, rival.m0) == (default.body, default.kernel, default.m0)


def resized(profile: Profile, entry: Entry, problem: Problem) -> GemmConfig:
    """The entry's tiles, with the fields that share the work out fitted to this problem."""
    config, there = entry.config, entry.problem
    body, changes = BODIES[config.body], dict[str, Any]()
    sides = zip(_sides(there, config), _sides(problem, config), body.tile(config), strict=True)
    for name, (old, new, tile) in zip(("item_rows", "item_columns"), sides, strict=True):
        span = getattr(config, name)
        if name in body.free_knobs and 32 * span > old != new:
            # As many work-items keep the cores as evenly loaded. So do two or three times as
            # many, where each would otherwise outgrow its cache.
            items = ceil_div(old, span)
            items *= max(1, round(new / (items * max(span, tile))))
            changes[name] = ceil_div(new, items)
    if config.split_k > 1:
        # K is split to make up for too few outputs, into parts no shallower than were measured.
        outputs = there.m * there.n * there.batch / (problem.m * problem.n * problem.batch)
        changes["split_k"] = max(1, round(config.split_k * min(outputs, problem.k / there.k, 4)))
    return replace(config, **changes)
