"""Which config a problem gets when the caller gave none: an entry's, or else a rule's."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import log, prod
from typing import NamedTuple, TypeVar

from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.dtypes import BY_NAME, BYTES
from clgemm.core.errors import Error
from clgemm.device.profiles import Profile
from clgemm.selection import database, heuristics
from clgemm.selection.entries import Entry, Record, can_pack, can_run
from clgemm.selection.lending import expected_gain, has_like_default, resized
from clgemm.selection.shape import SIZES
from clgemm.stages.limits import packing_faults
from clgemm.stages.storage import WORD
from clgemm.weights.formats import format_named, rounds_rows

# An entry is lent to shapes whose size ratios multiply to at most NEAR. It must have gained
# NEAR_GAIN, and more the further it goes: gains of 15% did not survive a ratio of 1.25.
NEAR, NEAR_GAIN = 1.5, 1.1
# A calibrated config must have gained this much to replace a rule that it was never raced with.
SURE_GAIN = 1.5
_MANY_ROWS = 256  # From here on, more rows change little about which config is best.

Made = TypeVar("Made")
_files: ContextVar[Sequence[str] | None] = ContextVar("tuning files", default=None)


class Choice(NamedTuple):
    config: GemmConfig
    source: str  # "tuned", "nearest", "calibrated" or "heuristic"
    entry: Entry | None = None


@contextmanager
def using(files: Sequence[str]) -> Iterator[None]:
    """Choose from these tuning files, the first preferred, in place of the device's own."""
    token = _files.set(files)
    try:
        yield
    finally:
        _files.reset(token)


def despite_entries(attempt: Callable[[], Made]) -> Made:
    """`attempt()`, which plans and builds. If that fails only with the entries, do without them.

    Only a driver can tell that it will not build an entry's program.
    """
    try:
        return attempt()
    except Error as error:
        cause = str(error)
    with using(()):
        made = attempt()
    warnings.warn(f"a tuning entry is passed over: {cause:.300}", database.TuningWarning, 2)
    return made


def _tables(profile: Profile) -> list[database.Table]:
    files = _files.get()
    return list(database.tables(database.paths(profile.model) if files is None else files))


def choose(profile: Profile, problem: Problem) -> Choice:
    tables = _tables(profile) if problem.m * problem.n * problem.k * problem.batch else []
    near = [pair for table in tables for pair in _near(profile, problem, table)]
    for distance, entry in near:
        if distance == 1 and can_run(profile, problem, entry.config):
            return Choice(entry.config, "tuned", entry)
    default = heuristics.choose(profile, problem)
    for distance, entry in near:
        if entry.runs_on(profile) and has_like_default(profile, entry, default):
            config, least = resized(profile, entry, problem), NEAR_GAIN * distance**0.25
            if can_run(profile, problem, config) and expected_gain(entry, config, problem) >= least:
                return Choice(config, "nearest", entry)
    return _calibrated(profile, problem, tables, default) or Choice(default, "heuristic")


def _is_stored_alike(record: Record, problem: Problem) -> bool:
    """But for B's type, which calibration compares more loosely."""
    packed = problem.packed is not None
    return (
        record["dtype"] == problem.dtype
        and record["packed"] == packed
        and record["half_math"] == problem.half_math
        and record["depthwise"] == problem.depthwise
        and bool(record["patches"]) == bool(problem.patches)
        and record["orders"].split()
        == [problem.a_order, "row" if packed else problem.b_order, problem.out_order]
    )


def _ratio(one: int, other: int) -> float:
    return max(one, other) / min(one, other)


def _near(profile: Profile, problem: Problem, table: database.Table) -> list[tuple[float, Entry]]:
    """The closest few entries, nearest first. A distance of 1 is the same shape."""
    found = []
    for record in table.tuned(problem.n, NEAR):
        if record["b_dtype"] == problem.b_dtype and _ratio(record["k"], problem.k) <= NEAR:
            distance = prod(_ratio(record[name], getattr(problem, name)) for name in SIZES)
            if record["patches"] != problem.patches:
                distance *= 1.01
            if distance <= NEAR and _is_stored_alike(record, problem):
                found += [(distance, entry) for entry in table.entries(profile, [record])]
    return sorted(found, key=lambda pair: (pair[0], -pair[1].speedup))[:4]


def _calibration_distance(entry: Entry, problem: Problem) -> float:
    """Rows count most: they decide whether memory or arithmetic is the limit."""
    shape = entry.shape
    rows = _ratio(min(shape.m, _MANY_ROWS), min(problem.m, _MANY_ROWS))
    others = prod(_ratio(getattr(shape, name), getattr(problem, name)) for name in SIZES)
    return rows**3 * others


def _shares_calibration(record: Record, b_dtype: str) -> bool:
    """The quantized formats differ only in their decoding, so one stands for all."""
    theirs: str = record["b_dtype"]
    if theirs in BY_NAME or b_dtype in BY_NAME:
        return theirs == b_dtype
    return rounds_rows(theirs) == rounds_rows(b_dtype)


def _calibrated(
    profile: Profile, problem: Problem, tables: list[database.Table], default: GemmConfig
) -> Choice | None:
    """The nearest calibrated config that can run, unless the rule did as well there."""
    for table in tables:
        records = (
            record
            for record in table.calibration
            if _shares_calibration(record, problem.b_dtype) and _is_stored_alike(record, problem)
        )
        entries = [entry for entry in table.entries(profile, records) if entry.runs_on(profile)]
        for entry in sorted(entries, key=lambda e: _calibration_distance(e, problem))[:2]:
            least = NEAR_GAIN if has_like_default(profile, entry, default) else SURE_GAIN
            if problem.packed == entry.config.rhs_info and _has_new_layout(profile, entry):
                least = 0  # The rule was not written for this layout.
            if entry.speedup < least:
                return None
            config = resized(profile, entry, problem)
            if can_run(profile, problem, config) and expected_gain(entry, config, problem) >= least:
                return Choice(config, "calibrated", entry)
    return None


def choose_packing(
    profile: Profile, n: int, k: int, dtype: str, batch: int = 1, run: int = 0
) -> RhsInfo:
    """The layout of this weight's entries, or else calibration's, or else the rule's.

    If merged files disagree, the layout that gains most wins. For a convolution's filter, `run` is
    how many values of a patch are sure to lie side by side.
    """
    weights = dtype if dtype in BY_NAME else format_named(dtype).name
    for entries in packed_entries(profile, n, k, weights), _calibrated_packing(profile, weights):
        gains: dict[RhsInfo, float] = {}
        for entry in entries:
            layout = entry.config.rhs_info
            suits = layout == _for_runs(layout, weights, run)
            if suits and can_pack(profile, layout, weights, n, k, batch):
                gains[layout] = gains.get(layout, 0) + log(entry.speedup)
        if gains:
            return max(gains, key=gains.__getitem__)
    layout = heuristics.packing(profile, n * batch, k, weights)
    # Each matrix of a batch starts a row of its own, which can make an image too tall.
    if layout.export_to_image and next(packing_faults(profile, layout, weights, n, k, batch), None):
        layout = replace(layout, export_to_image=False)
    return _for_runs(layout, weights, run)


def _for_runs(layout: RhsInfo, weights: str, run: int) -> RhsInfo:
    """Only evenly spaced depths let a patch's run end inside a block."""
    if run % layout.k0 == 0:
        return layout
    if BY_NAME.get(weights) in BYTES:
        return replace(layout, k0=WORD)
    return replace(layout, transpose=False, interleave=True, export_to_image=False)


def packed_entries(profile: Profile, n: int, k: int, weights: str) -> list[Entry]:
    """The usable entries for a packed [k, n] weight, from the first file that has any."""
    for table in _tables(profile):
        records = (record for record in table.tuned(n) if record["packed"] and record["k"] == k)
        entries = [e for e in table.entries(profile, records) if e.shape.weights == weights]
        if usable := [entry for entry in entries if entry.runs_on(profile)]:
            return usable
    return []


def _calibrated_packing(profile: Profile, weights: str) -> list[Entry]:
    """The calibration entries of such weights, if they gained. If not, the rule knows better."""
    for table in _tables(profile):
        records = (r for r in table.calibration if r["packed"] and _shares_calibration(r, weights))
        if entries := [e for e in table.entries(profile, records) if e.runs_on(profile)]:
            return [entry for entry in entries if _has_new_layout(profile, entry)]
    return []


def _has_new_layout(profile: Profile, entry: Entry) -> bool:
    shape = entry.shape
    return entry.config.rhs_info != heuristics.packing(profile, shape.n, shape.k, shape.weights)
