"""Where a search starts besides the config in use: places that no short path may lead to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from clgemm.core.config import GemmConfig
from clgemm.device.profiles import Profile
from clgemm.selection import heuristics
from clgemm.selection.entries import can_pack
from clgemm.selection.lending import by_rules
from clgemm.stages.bodies import BODIES
from clgemm.tuner.space import Candidate, Space

Seed = tuple[float, Candidate | None]  # with its promise, where a usual move has 1

# One family for each set of rules. A device may resemble another more than the one it was given.
_GPU_FAMILIES = ("desktop", "valhall", "adreno7")


def other_families(profile: Profile, on_cpu: bool) -> list[str]:
    # A CPU's lone work-items could hold a GPU until its watchdog resets it.
    return [name for name in (("cpu",) if on_cpu else _GPU_FAMILIES) if name != profile.family]


def _by_other_rules(space: Space) -> Iterator[Seed]:
    profile, shape = space.profile, space.shape
    for family in other_families(profile, space.on_cpu):
        problem, weights = space.problem, shape.weights
        if space.free_layout:
            layout = heuristics.packing(replace(profile, family=family), shape.n, shape.k, weights)
            if can_pack(profile, layout, weights, shape.n, shape.k, 1):
                problem = problem._replace(packed=layout)
        yield 10 if space.on_cpu else 3, space.repaired(by_rules(profile, family, problem))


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
        others = list(_by_other_rules(space))
        found += others
        known = {config.body for config in configs} | {c.config.body for _, c in others if c}
    yield from found
    for name, body in BODIES.items():
        if name not in known:
            fits = body.rhs_across or problem.b_order == "column" or problem.n == 1
            yield (0.1 if known else 20) * (1 if fits else 0.01), space.opening(name)
