"""Carrying an entry's config over to a shape that it was not measured on."""

from dataclasses import replace
from typing import Any

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.device.profiles import Profile
from clgemm.selection import heuristics
from clgemm.selection.entries import Entry, can_run
from clgemm.selection.heuristics.cpu import spread_items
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
    if entry.rules:  # They weigh that waste themselves.
        return entry.speedup
    return entry.speedup * min(1, _waste(entry.problem, entry.config) / _waste(problem, config))


def has_like_default(profile: Profile, entry: Entry, default: GemmConfig) -> bool:
    """Whether the rule gives the entry's own shape the same kind of config as `default`."""
    rival = heuristics.choose(profile, entry.problem)
    return (rival.body, rival.kernel, rival.m0) == (default.body, default.kernel, default.m0)


def by_rules(profile: Profile, family: str, problem: Problem) -> GemmConfig:
    """What this device would get if it were of another family."""
    return heuristics.choose(replace(profile, family=family), problem)


def _same_items(config: GemmConfig, there: Problem, here: Problem) -> dict[str, Any]:
    """For a shape nearby, as many work-items keep the cores as evenly loaded."""
    changes, free = {}, BODIES[config.body].free_knobs
    sides = zip(_sides(there, config), _sides(here, config), strict=True)
    for name, (old, new) in zip(("item_rows", "item_columns"), sides, strict=True):
        span = getattr(config, name)
        if name in free and 32 * span > old != new:
            changes[name] = ceil_div(new, ceil_div(old, span))
    return changes


def _spread(profile: Profile, config: GemmConfig, there: Problem, here: Problem) -> dict[str, Any]:
    """For any shape, lone work-items of about the size that fitted the cache there."""
    (height, width), rows = BODIES[config.body].tile(config), _sides(there, config)[0]
    # An item that took all the rows there takes up to twice as many, so that B is read once.
    most_rows = 2 * round_up(rows, height) if config.item_rows >= rows else config.item_rows
    most = round_up(most_rows, height), round_up(config.item_columns, width)
    seen = here.transposed() if config.swap_operands else here
    return spread_items(profile, seen, (height, width), most)


def resized(profile: Profile, entry: Entry, problem: Problem) -> GemmConfig:
    """The entry's tiles, with the fields that share the work out fitted to this problem."""
    config, there = entry.config, entry.problem
    body = BODIES[config.body]
    if there.sizes == problem.sizes:
        return config
    if entry.rules and can_run(profile, problem, ruled := by_rules(profile, entry.rules, problem)):
        return ruled
    lone = "work_group" not in body.knobs or config.work_group == (1, 1)
    if entry.calibration and lone and {"item_rows", "item_columns"} <= {*body.free_knobs}:
        return replace(config, **_spread(profile, config, there, problem))
    changes = _same_items(config, there, problem)
    if config.split_k > 1:
        # K is split to make up for too few outputs, into parts no shallower than were measured.
        outputs = there.m * there.n * there.batch / (problem.m * problem.n * problem.batch)
        changes["split_k"] = max(1, round(config.split_k * min(outputs, problem.k / there.k, 4)))
    return replace(config, **changes)
