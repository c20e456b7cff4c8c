from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig, Shape
from clgemm.core.config import Problem
from clgemm.device.profiles import named_profile
from clgemm.runtime.engine import forget_plans
from clgemm.selection import database, heuristics
from clgemm.selection.choice import choose, choose_packing
from clgemm.selection.entries import Entry
from tests.support import assert_product, random, to_device

MALI = named_profile("mali-g610")
TUNED = GemmConfig(m0=2, n0=8, k0=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    yield tmp_path
    forget_plans()


def save(shape, config, speedup=2.0, profile=MALI, folder=None):
    path = (folder or database.user_folder()) / database.file_name(profile.model)
    entry = Entry(shape, config, 1.0, speedup, f"{profile.driver} (older)")
    database.save(path, profile.model, [entry.to_record()])
    return path


@pytest.mark.parametrize(
    ("problem", "source"),
    [
        (Problem(200, 512, 512), "tuned"),
        (Problem(220, 512, 512), "nearest"),
        (Problem(200, 480, 544), "nearest"),
        (Problem(400, 512, 512), "heuristic"),
        (Problem(200, 512, 512, 2), "heuristic"),
        (Problem(200, 512, 512, b_order="column"), "heuristic"),
        (Problem(200, 512, 512, b_dtype="float16"), "heuristic"),
        (Problem(200, 512, 512, patches=64), "heuristic"),
    ],
)
def test_exact_then_nearest_then_heuristic(problem, source):
    save(Shape(200, 512, 512), TUNED)
    expected = heuristics.choose(MALI, problem) if source == "heuristic" else TUNED
    assert choose(MALI, problem)[:2] == (expected, source)


def test_the_further_an_entry_is_lent_the_more_it_must_have_gained():
    save(Shape(200, 512, 512), TUNED, speedup=1.04)
    assert choose(MALI, Problem(200, 512, 512)).source == "tuned"
    assert choose(MALI, Problem(204, 512, 512)).source == "heuristic"
    save(Shape(200, 512, 512), TUNED, speedup=1.15)
    assert choose(MALI, Problem(204, 512, 512)).source == "nearest"
    assert choose(MALI, Problem(280, 512, 512)).source == "heuristic"


def test_a_tile_that_a_neighbour_would_half_waste_is_not_lent():
    save(Shape(24, 512, 512), GemmConfig(m0=8), speedup=1.2)
    assert choose(MALI, Problem(25, 512, 512)).source == "heuristic"


def test_a_neighbour_keeps_the_number_of_work_items():
    cpu = replace(MALI, family="cpu", local_bytes=2**20)
    save(Shape(200, 512, 512), GemmConfig(body="blocked", item_rows=100), profile=cpu)
    assert choose(cpu, Problem(220, 512, 512)).config.item_rows == 110


@pytest.mark.parametrize(
    "config",
    [
        GemmConfig(n0=5),
        GemmConfig(body="future"),
        GemmConfig(body="blocked", stage_rhs=True, depth_block=4096, item_columns=4096),
        GemmConfig(split_k=1024),
        GemmConfig(body={}),
    ],
)
def test_an_entry_that_cannot_run_here_is_passed_over(config):
    save(Shape(2000, 4096, 4096), config)
    for m in (2000, 2008):
        assert choose(MALI, Problem(m, 4096, 4096)).source == "heuristic"


def test_entries_outlive_a_new_name_and_driver():
    save(Shape(200, 512, 512), TUNED)
    renamed = replace(MALI, name="Mali-LODX r0p0", driver="ARM Platform 4.0")
    assert choose(renamed, Problem(200, 512, 512)).source == "tuned"


def test_the_users_entry_comes_before_a_shipped_one(folder, monkeypatch):
    monkeypatch.setattr(database, "SHIPPED", folder / "shipped")
    save(Shape(200, 512, 512), GemmConfig(m0=3), folder=folder / "shipped")
    assert choose(MALI, Problem(200, 512, 512)).config.m0 == 3
    save(Shape(200, 512, 512), TUNED)
    assert choose(MALI, Problem(200, 512, 512)).config == TUNED


def test_pack_takes_the_layout_of_the_entries_for_that_weight():
    config = GemmConfig("reshaped_rhs", n0=8, k0=8, h0=3)
    save(Shape(200, 512, 256, b_dtype="float16", packed=True), config)
    assert choose_packing(MALI, 512, 256, "float16") == config.rhs_info
    default = heuristics.packing(MALI, 512, 256, "float32")
    assert choose_packing(MALI, 512, 256, "float32") == default != config.rhs_info
    packed_earlier = Problem(200, 512, 256, b_dtype="float16", packed=default)
    assert choose(MALI, packed_earlier).source == "heuristic"


def test_gemm_uses_an_entry_and_survives_a_damaged_file(queue, profile, rng):
    a, b = random(rng, (37, 23), np.float32), random(rng, (23, 51), np.float32)
    path = save(Shape(37, 51, 23), GemmConfig(), profile=profile)
    assert clgemm.Gemm().configure(*to_device(queue, a, b)).config == GemmConfig()
    path.write_text("{")
    forget_plans()
    with pytest.warns(database.TuningWarning, match=path.name):
        assert_product(clgemm.gemm(a, b, queue=queue), a, b)


def test_an_entry_whose_program_will_not_build_stops_no_multiply(
    queue, profile, engine, rng, monkeypatch
):
    def refusing(source):
        if "-DM0=7" in source.options:
            raise clgemm.DeviceError("the compiler gave up")
        return build(source)

    build, (a, b) = engine.program, (random(rng, s, np.float32) for s in ((37, 23), (23, 51)))
    monkeypatch.setattr(engine, "program", refusing)
    save(Shape(37, 51, 23), GemmConfig(m0=7), profile=profile)
    forget_plans()
    with pytest.warns(database.TuningWarning, match="the compiler gave up"):
        assert_product(clgemm.gemm(a, b, queue=queue), a, b)
