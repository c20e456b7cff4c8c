from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clgemm import ValidationError, Window
from clgemm.core.dtypes import FLOAT32
from clgemm.core.views import dense
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.plan.matmul import GemmOptions, plan_gemm
from clgemm.stages.window import MAX_GRID

sizes = st.integers(1, 20)


def tiles(window):
    return Counter(product(window.columns, window.rows, window.batch))


@given(sizes, sizes, st.integers(1, 3), sizes, sizes, sizes)
def test_split_covers_each_tile_once(columns, rows, batch, width, height, count):
    window = Window.covering(columns, rows, batch, width, height)
    parts = window.split(count)
    assert min(count, window.tiles) / 2 <= len(parts) <= count
    assert sum(map(tiles, parts), Counter()) == tiles(window)
    assert all(part.tiles and not any(window.faults(part)) for part in parts)


def test_split_needs_a_count():
    with pytest.raises(ValidationError, match="count=0 is not supported"):
        Window.covering(4, 4, 1, 1, 1).split(0)


def launches(profile, a, b):
    views = {"a": dense(a, FLOAT32, "a"), "b": dense(b, FLOAT32, "b")}
    return plan_gemm(profile, views, GemmOptions()).steps


@pytest.mark.parametrize("profile", NAMED_PROFILES.values(), ids=NAMED_PROFILES)
def test_launches_fit_a_gpus_watchdog_and_grid(profile):
    assert len(launches(profile, (4096, 4096), (4096, 4096))) >= 4096**3 / profile.launch_work
    for shapes in ((70_000, 2, 2), (70_000, 2, 2)), ((2**21, 2), (2, 2)):
        grids = [step.grid for step in launches(profile, *shapes) if hasattr(step, "grid")]
        assert max(max(grid[1:]) for grid in grids) <= MAX_GRID
