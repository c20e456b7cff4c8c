"""Where a search starts besides the config in use: places that no short path may lead to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from clgemm.core.config import GemmConfig
from clgemm.selection import heuristics
from clgemm.selection.entries import can_pack
from clgemm.stages.bodies import BODIES
from clgemm.tuner.space import Candidate, Space

Seed = tuple[float, Candidate | None]  # with its promise, where a usual move has 1

# One family for each set of rules. A device may resemble another more than the one it was given.
_GPU_FAMILIES = ("desktop", "valhall", "adreno7")


def _other_families(space: Space) -> Iterator[Seed]:
    shape = space.shape
    # A CPU's lone work-items could hold a GPU until its watchdog resets it.
    for family in ("cpu",) if space.on_cpu else _GPU_FAMILIES:
        if family == space.profile.family:
            continue
        profile, problem = replace(space.profile, family=family), space.problem
        if space.free_layout:
            layout = heuristics.packing(profile, shape.n, shape.k, shape.weights)
            if can_pack(space.profile, layout, shape.weights, shape.n, shape.k, 1):
                problem = problem._replace(packed=layout)
        yield 10 if space.on_cpu else 2, space.repaired(heuristics.choose(profile, problem))


def seeds(space: Space, winners: Sequence[GemmConfig], use_rules: bool) -> Iterator[Seed]:
    """`winners` are those of the shapes before this one."""
    profile, problem = space.profile, space.problem
    if problem.depthwise:  # It has one kernel, and three fields.
        return
    found = [(0.6, space.adopt(config)) for config in winners[-8:]]
    known = set()
    if use_rules:
        # What the rules choose for related problems, in case this one is near a border.
        related = [problem._replace(m=rows) for rows in (max(1, problem.m // 4), 4 * problem.m)]
        related += [problem._replace(n=size) for size in (max(1, problem.n // 4), 4 * problem.n)]
        configs = [heuristics.choose(profile, other) for other in (problem, *related)]
        own = space.plausibility(configs[0])
        found += [(0.5 * min(1, space.plausibility(c) / own), space.adopt(c)) for c in configs]
        found += [(0.5, space.candidate(c)) for c in heuristics.alternatives(profile, problem)]
        others = list(_other_families(space))
        found += others
        known = {config.body for config in configs} | {c.config.body for _, c in others if c}
    yield from found
    for name, body in BODIES.items():
        if name not in known:
            fits = body.rhs_across or problem.b_order == "column" or problem.n == 1
            yield (0.1 if known else 20) * (1 if fits else 0.01), space.opening(name)
