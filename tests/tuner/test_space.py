import pytest

from clgemm import Shape
from clgemm.device.profiles import named_profile
from clgemm.selection import heuristics
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from clgemm.tuner.problems import problem_for
from clgemm.tuner.space import Space

SHAPES = [
    Shape(197, 768, 768),
    Shape(1, 896, 4864, b_order="column"),
    Shape(4, 1024, 64, 8, dtype="float16", packed=True),
    Shape(128, 256, 256, dtype="int8"),
    Shape(196, 64, 576, packed=True, patches=192),
]


def neighbours(space, config):
    candidates = (space.repaired(move.config, move.changed) for move in space.moves(config))
    return [candidate.config for candidate in candidates if candidate]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("gpu", [None, "adreno-740"])
def test_every_move_can_run_and_keeps_a_packed_layout(profile, gpu, shape):
    profile = named_profile(gpu) if gpu else profile
    problem = problem_for(profile, shape)
    space = Space(profile, shape, problem.packed)
    openings = [found.config for found in map(space.opening, BODIES) if found]
    for start in (heuristics.choose(profile, problem), *openings):
        configs = neighbours(space, start)
        assert configs
        assert not any(next(config_faults(profile, problem, config), None) for config in configs)


def test_two_moves_reach_every_field_of_the_mobile_body():
    profile, shape = named_profile("adreno-740"), Shape(256, 256, 2048)
    space = Space(profile, shape, None)
    start = space.opening("tile").config
    first = neighbours(space, start)
    packed = next(config for config in first if config.kernel == "reshaped")
    reached = [*first, *neighbours(space, packed)]
    for field in BODIES["tile"].knobs:
        assert len({getattr(config, field) for config in reached}) > 1, field
