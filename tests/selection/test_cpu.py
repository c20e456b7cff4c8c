import random

import pytest

from clgemm.core.config import Problem
from clgemm.device.profiles import Profile
from clgemm.selection import heuristics
from clgemm.stages.limits import config_faults


@pytest.mark.parametrize("local_bytes", [2**15, 2**18, 2**21])
@pytest.mark.parametrize(("width", "registers"), [(4, 16), (4, 32), (8, 16), (16, 32)])
def test_every_default_can_run_whatever_the_cache_and_the_cores(local_bytes, width, registers):
    rng = random.Random(0)
    for _ in range(1500):
        unit = {"vector_width": width, "registers": registers, "local_bytes": local_bytes}
        profile = Profile("CPU", "cpu", compute_units=rng.choice([1, 2, 6, 64]), **unit)
        sizes = (round(2 ** rng.uniform(0, 9)) * rng.choice([1, 16]) for _ in range(3))
        dtype = rng.choice(["float32", "float32", "float16", "int8"])
        orders = rng.choices(["row", "column"], [3, 1], k=3)
        problem = Problem(*sizes, rng.choice([1, 12]), dtype, dtype, *orders)
        if rng.random() < 0.2:
            layout = heuristics.packing(profile, problem.n, problem.k, dtype)
            problem = problem._replace(packed=layout, b_order="row")
        config = heuristics.choose(profile, problem)
        assert next(config_faults(profile, problem, config), None) is None, (problem, config)
