"""Which config a problem gets when the caller gave none: its entry, a near one, or a rule's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import log
from typing import Any, NamedTuple

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.device.profiles import Profile
from clgemm.selection import database, heuristics
from clgemm.selection.database import Entry
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults, packing_faults

# Told of each problem as it is planned. Plans are cached: see runtime.engine.forget_plans.
observers: list[Callable[[Problem], None]] = []

# An entry is lent to shapes whose size ratios multiply to at most NEAR. It must have gained
# NEAR_GAIN, and more the further it goes: gains of 15% did not survive a ratio of 1.25.
NEAR, NEAR_GAIN = 1.5, 1.1

Files = Sequence[str] | None  # tuning files, the first preferred; None for the device's own


class Choice(NamedTuple):
    config: GemmConfig
    source: str  # "tuned", "nearest" or "heuristic"
    entry: Entry | None = None


def choose(profile: Profile, problem: Problem, files: Files = None) -> Choice:
    near = _entries(profile, problem, files, NEAR)
    for distance, entry in near:
        if distance == 1 and _can_run(profile, problem, entry.config):
            return Choice(entry.config, "tuned", entry)
    default = heuristics.choose(profile, problem)
    for distance, entry in near:
        if _is_likely_to_win(profile, problem, entry, default, NEAR_GAIN * distance**0.25):
            config = _resized(entry, problem)
            if _can_run(profile, problem, config):
                return Choice(config, "nearest", entry)
    return Choice(default, "heuristic")


def exact_entry(profile: Profile, problem: Problem, files: Files = None) -> Entry | None:
    entries = (entry for _, entry in _entries(profile, problem, files, 1))
    return next((entry for entry in entries if _can_run(profile, problem, entry.config)), None)


def choose_packing(
    profile: Profile, n: int, k: int, dtype: str, batch: int = 1, files: Files = None
) -> RhsInfo:
    """The layout that this B's entries share. If merged files disagree, the one that gains most."""
    gains: dict[RhsInfo, float] = {}
    for entry in packed_entries(profile, n, k, dtype, batch, files):
        layout = entry.config.rhs_info
        gains[layout] = gains.get(layout, 0) + log(entry.speedup)
    if gains:
        return max(gains, key=gains.__getitem__)
    layout = heuristics.packing(profile, n * batch, k, dtype)
    # Each matrix of a batch starts a row of its own, which can make an image too tall.
    too_tall = layout.export_to_image and next(
        packing_faults(profile, layout, dtype, n, k, batch), 0
    )
    return replace(layout, export_to_image=False) if too_tall else layout


def packed_entries(
    profile: Profile, n: int, k: int, dtype: str, batch: int = 1, files: Files = None
) -> list[Entry]:
    """The usable entries for a packed B, from the first file that has any."""
    for table in _tables(profile, files):
        entries = [
            entry
            for entry in table.packed(n, k, dtype, batch)
            if not next(packing_faults(profile, entry.config.rhs_info, dtype, n, k, batch), None)
            and _can_run(profile, entry.shape.problem(entry.config.rhs_info), entry.config)
        ]
        if entries:
            return entries
    return []


def _tables(profile: Profile, files: Files) -> Iterator[database.Table]:
    return database.tables(database.paths(profile.model) if files is None else files)


def _entries(
    profile: Profile, problem: Problem, files: Files, limit: float
) -> list[tuple[float, Entry]]:
    if problem.patches or 0 in problem[:4]:
        return []
    return [pair for table in _tables(profile, files) for pair in table.near(problem, limit)]


def _can_run(profile: Profile, problem: Problem, config: GemmConfig) -> bool:
    if next(config_faults(profile, problem, config), None):
        return False
    # The entry may come from a board with more memory, and its scratch has to fit here.
    m, n, k, batch = problem[:4]
    m, n = (n, m) if config.swap_operands else (m, n)
    scratch = [(config.split_k > 1) * config.split_k * m * round_up(n, 16)]
    if config.kernel != "native" and not problem.packed:
        scratch.append(round_up(n, config.n0 * config.h0) * round_up(k, 16))
    if config.kernel == "reshaped":
        scratch.append(round_up(m, config.m0 * config.v0) * round_up(k, 16))
    return 4 * batch * max(scratch) <= min(profile.max_allocation, 2**32)


def _is_likely_to_win(
    profile: Profile, problem: Problem, entry: Entry, default: GemmConfig, gain: float
) -> bool:
    """It reached `gain`, over the same kind of default, and its tiles suit this shape as well."""
    config, there = entry.config, entry.shape.problem(problem.packed)
    if entry.speedup < gain or config.body not in BODIES:
        return False
    rival = heuristics.choose(profile, there)
    if (rival.body, rival.kernel, rival.m0) != (default.body, default.kernel, default.m0):
        return False
    waste = _waste(problem, config) / _waste(there, config)
    return entry.speedup / waste >= gain


def _waste(problem: Problem, config: GemmConfig) -> float:
    """The work of whole tiles over the work that is needed."""
    m, n = problem[:2][:: -1 if config.swap_operands else 1]
    rows, columns = BODIES[config.body].tile(config)
    return round_up(m, rows) / m * round_up(n, columns) / n


def _resized(entry: Entry, problem: Problem) -> GemmConfig:
    """Keeps the number of a CPU's work-items, which is what balances its cores."""
    config, changes = entry.config, dict[str, Any]()
    names = ("item_columns", "item_rows") if config.swap_operands else ("item_rows", "item_columns")
    for name, there, here in zip(names, entry.shape.sizes, problem[:2], strict=False):
        span = getattr(config, name)
        if name in BODIES[config.body].free_knobs and span * 32 > there != here:
            changes[name] = ceil_div(here, ceil_div(there, span))
    return replace(config, **changes)
