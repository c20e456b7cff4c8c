from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import Shape, ValidationError
from clgemm.bench.timer import Timing
from clgemm.device.profiles import named_profile
from clgemm.runtime.engine import forget_plans
from clgemm.selection import database, heuristics
from clgemm.selection.choice import choose
from clgemm.tuner import search, session
from clgemm.tuner.problems import problem_for
from clgemm.tuner.worker import CandidateError
from tests.support import assert_product, random, to_device

MALI = named_profile("mali-g610")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    yield tmp_path
    forget_plans()


class Simulated:
    """A Mali whose speeds a test dictates, on a clock that only its work advances."""

    patience = 100.0

    def __init__(self, monkeypatch, seconds, wrong=lambda config: False):
        self.seconds, self.wrong, self.now, self.shape = seconds, wrong, 0.0, None
        self.built = set()
        monkeypatch.setattr(session, "Worker", lambda device: self)
        monkeypatch.setattr(session, "profile_of", lambda device: MALI)
        for module in (session, search):
            monkeypatch.setattr(module, "time", self)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def monotonic(self):
        return self.now

    def build(self, config, limit=None):
        program = replace(config, work_group=None, split_k=config.split_k > 1)
        ready = 0.003 if program in self.built else 0.3
        self.now += ready
        self.built.add(program)
        return ready, self.seconds(self.shape, config)

    def race(self, configs, rounds, limit=None):
        self.now += 0.005 * rounds * len(configs)
        return [Timing(tuple(self.seconds(self.shape, c) for _ in range(rounds))) for c in configs]

    def check(self, config, limit=None):
        if self.wrong(config):
            raise CandidateError("3 values are wrong")


def chosen(shape):
    return choose(MALI, problem_for(MALI, shape))


def off(value, best):
    return 1 + abs(np.log2(value / best))


def test_the_search_finds_a_distant_optimum_and_gemm_gets_it(monkeypatch):
    Simulated(monkeypatch, lambda _, c: 1e-3 * off(c.m0, 7) * off(c.k0, 16) * off(c.split_k, 2))
    (result,) = clgemm.tune("224x256x2048", budget=30)
    assert (result.status, result.seconds) == ("saved", 1e-3)
    assert chosen(Shape(224, 256, 2048))[:2] == (result.config, "tuned")


def test_a_wrong_candidate_never_wins_however_fast(monkeypatch):
    Simulated(monkeypatch, lambda _, c: 1e-3 / c.m0, wrong=lambda config: config.m0 > 6)
    (result,) = clgemm.tune("840x256x256")
    assert result.config.m0 == 6
    assert "3 values are wrong" in result.failures[0]


def test_noise_alone_saves_nothing(monkeypatch, folder):
    rng = np.random.default_rng(1)
    Simulated(monkeypatch, lambda *_: 1e-3 * rng.lognormal(0, 0.3))
    results = clgemm.tune([(m, 256, 256) for m in range(64, 72)], budget=1)
    assert {result.status for result in results} == {"default kept"}
    assert not list(folder.glob("*.json"))


def test_an_interrupted_run_keeps_its_work_and_a_rerun_resumes(monkeypatch):
    def seconds(shape, config):
        if shape.m == stop_at:
            raise KeyboardInterrupt
        return 1e-3 * (off(config.k0, 8) if shape.m == 64 else 1)

    Simulated(monkeypatch, seconds)
    shapes, stop_at = [(64, 64, 64), (200, 64, 64), (600, 64, 64)], 600
    with pytest.raises(KeyboardInterrupt):
        clgemm.tune(shapes, budget=10)
    assert chosen(Shape(64, 64, 64)).source == "tuned"
    stop_at = None
    statuses = [result.status for result in clgemm.tune(shapes, budget=10)]
    assert statuses == ["done before", "done before", "default kept"]
    assert clgemm.tune(shapes[:1], budget=11)[0].status == "entry kept"


def test_an_entry_that_has_become_slower_gives_way(monkeypatch):
    default = heuristics.choose(MALI, problem_for(MALI, Shape(64, 64, 64)))
    Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.k0, 16))
    clgemm.tune("64x64x64", budget=10)
    Simulated(monkeypatch, lambda _, config: 1e-3 * (1 + (config != default)))
    clgemm.tune("64x64x64", budget=0.1, force=True)
    assert chosen(Shape(64, 64, 64)).config == default


def test_an_entry_that_has_become_wrong_is_replaced(monkeypatch):
    Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.k0, 16))
    clgemm.tune("64x64x64", budget=10)
    Simulated(monkeypatch, lambda *_: 1e-3, wrong=lambda config: config.k0 == 16)
    (result,) = clgemm.tune("64x64x64", budget=0.1, force=True)
    assert result.failures == ("the saved entry: 3 values are wrong",)
    assert chosen(Shape(64, 64, 64)).config.k0 != 16


@pytest.mark.parametrize("hurts_one_row", [False, True])
def test_shapes_that_share_a_weight_get_one_layout_that_hurts_none(monkeypatch, hurts_one_row):
    default = heuristics.packing(MALI, 256, 256, "float32")
    other = 8 if default.n0 != 8 else 4

    def seconds(shape, config):
        return 1e-3 * off(config.n0, default.n0 if shape.m == 1 and hurts_one_row else other)

    Simulated(monkeypatch, seconds)
    clgemm.tune(["8x256x256", "200x256x256"], packed=True)
    choices = [chosen(Shape(m, 256, 256, packed=True)) for m in (1, 8, 200)]
    (layout,) = {choice.config.rhs_info for choice in choices}
    assert layout.n0 == (default.n0 if hurts_one_row else other)


def test_output_leaves_the_users_entries_alone(monkeypatch, tmp_path_factory):
    Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.k0, 16))
    output = tmp_path_factory.mktemp("out")
    clgemm.tune("64x64x64", budget=10, output=output)
    assert chosen(Shape(64, 64, 64)).source == "heuristic"
    database.merge([output / "mali-g610.json"])
    assert clgemm.tune("64x64x64", budget=1, force=True)[0].status == "entry kept"
    assert clgemm.tune("64x64x64", budget=1, output=output / "new.json")[0].status != "done before"


def test_a_device_whose_default_is_wrong_fails_that_shape_only(monkeypatch):
    device = Simulated(monkeypatch, lambda *_: 1e-3, wrong=lambda _: device.shape.m == 64)
    results = clgemm.tune(["64x64x64", "65x64x64"], budget=1)
    assert [result.status for result in results] == ["failed", "default kept"]


def test_bad_arguments_are_refused_before_any_search(monkeypatch, folder):
    Simulated(monkeypatch, None)
    for options, cause in [
        ({"budget": 0}, "budget=0"),
        ({"budget": float("nan")}, "budget=nan"),
        ({"dtype": "float64"}, "dtype='float64'"),
        ({"queue": "gpu"}, "queue='gpu'"),
        ({"output": 3}, "output=3"),
    ]:
        with pytest.raises(ValidationError, match=cause):
            clgemm.tune("8x8x8", **options)
    (folder / "mali-g610.json").write_text("notes")
    with pytest.raises(ValidationError, match="damaged"), pytest.warns(database.TuningWarning):
        chosen(Shape(8, 8, 8))
        clgemm.tune("8x8x8")


def test_is_faster_needs_a_margin_and_nearly_every_round():
    rival = Timing((1.0,) * 12)
    assert session.is_faster(Timing((0.9,) * 11 + (1.5,)), rival)
    assert not session.is_faster(Timing((0.99,) * 12), rival)
    assert not session.is_faster(Timing((0.5, 0.5, 1.1) * 4), rival)


def test_a_real_device_confirms_a_winner_and_gemm_runs_it(monkeypatch, queue, profile, rng):
    shape = Shape(96, 128, 512)
    good = heuristics.choose(profile, shape.problem())
    poor = replace(good, split_k=128)
    monkeypatch.setattr(heuristics, "choose", lambda *_: poor)
    (result,) = clgemm.tune(shape, budget=0.1, start=good, queue=queue)
    a, b = random(rng, (96, 512), np.float32), random(rng, (512, 128), np.float32)
    assert clgemm.Gemm().configure(*to_device(queue, a, b)).config == result.config != poor
    assert_product(clgemm.gemm(a, b, queue=queue), a, b)
