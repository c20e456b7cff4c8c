from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import Shape, ValidationError
from clgemm.bench.isolation import ChildError
from clgemm.bench.timer import Timing
from clgemm.device.profiles import named_profile
from clgemm.runtime.engine import forget_plans
from clgemm.selection import database, heuristics
from clgemm.selection.choice import choose, choose_packing
from clgemm.tuner import agenda, search, session, tuning, verdict
from clgemm.tuner.problems import problem_for
from tests.support import assert_product, random, to_device

MALI = named_profile("mali-g610")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    yield tmp_path
    forget_plans()


class Simulated:
    """A Mali whose speeds a test dictates, on a clock that only its work advances."""

    def __init__(self, monkeypatch, seconds, wrong=lambda config: False):
        self.seconds, self.wrong, self.now, self.shape = seconds, wrong, 0.0, None
        self.built = set()
        monkeypatch.setattr(tuning, "Worker", lambda device: self)
        monkeypatch.setattr(tuning, "profile_of", lambda device: MALI)
        monkeypatch.setattr(tuning, "is_cpu", lambda device: False)
        for module in (agenda, session, search):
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
            raise ChildError("3 values are wrong")


def chosen(shape):
    return choose(MALI, problem_for(MALI, shape))


def off(value, best):
    return 1 + abs(np.log2(value / best))


def test_the_search_finds_a_distant_optimum_and_gemm_gets_it(monkeypatch):
    def seconds(_, c):
        return (
            (1e-3 if c.body == "tile" else 2e-3) * off(c.m0, 7) * off(c.k0, 16) * off(c.split_k, 2)
        )

    Simulated(monkeypatch, seconds)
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
    results = clgemm.tune([(2**power, 256, 256) for power in range(3, 11)], budget=1)
    assert {result.status for result in results} == {"default kept"}
    assert not list(folder.glob("*.json"))


def test_an_interrupted_run_keeps_its_work_and_a_rerun_resumes(monkeypatch):
    def seconds(shape, config):
        if shape.m == stop_at:
            raise KeyboardInterrupt
        return 1e-3 * (off(config.k0, 8) if shape.m == 600 else 1)

    Simulated(monkeypatch, seconds)
    shapes, stop_at = [(600, 64, 64), (200, 64, 64), (64, 64, 64)], 64
    with pytest.raises(KeyboardInterrupt):
        clgemm.tune(shapes, budget=10)
    assert chosen(Shape(600, 64, 64)).source == "tuned"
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


@pytest.mark.parametrize("storage", [{"b_dtype": "q4_0_a8"}, {"packed": True, "patches": 192}])
def test_layouts_of_quantized_weights_and_of_filters_are_tuned(monkeypatch, storage):
    Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.h0, 2))
    shape = Shape(64, 256, 576, **storage).checked()
    default = chosen(shape).config.h0
    clgemm.tune(shape)
    assert chosen(shape).source == "tuned"
    assert choose_packing(MALI, 256, 576, shape.weights).h0 < default


def test_a_growing_context_is_tuned_as_a_few_shapes_that_serve_the_rest(monkeypatch):
    Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.k0, 16))
    context = [Shape(3, 64, length, 3, count=30) for length in range(36, 100)]
    weights = [Shape(1, n, 576, packed=True) for n in (512, 544, 576, 608)]
    results = clgemm.tune(context + weights, budget=5)
    few = [result.shape for result in results if not result.shape.packed]
    assert (len(few), len(results), sum(shape.count for shape in few)) == (2, 6, 30 * 64)
    assert {chosen(shape).config.k0 for shape in context} == {16}


def test_the_costliest_come_first_and_the_time_limit_holds(monkeypatch):
    device = Simulated(monkeypatch, lambda _, config: 1e-3 * off(config.work_group[0], 4))
    shapes = [Shape(512, 512, 512), Shape(32, 512, 512, count=100), Shape(8, 64, 64)]
    seen = []
    results = clgemm.tune(shapes, time_limit=9, progress=lambda *news: seen.append(news))
    assert [result.shape.m for result, final in seen if final] == [32, 512, 8]
    assert [result.status for result in results] == ["saved", "saved", "out of time"]
    assert device.now <= 9
    statuses = [result.status for result in clgemm.tune(shapes, time_limit=9)]
    assert statuses == ["done before", "done before", "saved"]


def test_calibration_serves_shapes_that_it_never_saw(monkeypatch):
    def seconds(shape, config):
        return 1e-3 * off(config.work_group[0], 32 if shape.m > 16 else 4) ** 2

    device = Simulated(monkeypatch, seconds)
    results = clgemm.tune()
    assert 60 < device.now <= 300
    assert "out of time" not in {result.status for result in results}
    for shape in [
        Shape(1, 3000, 500),
        Shape(700, 200, 1400),
        Shape(90, 2000, 320, packed=True),
        Shape(784, 64, 576, packed=True, patches=192),
        Shape(200, 2048, 512, b_dtype="q6_k", packed=True),
    ]:
        config, source, _ = chosen(shape)
        assert source == "calibrated", shape
        assert config.work_group[0] == (32 if shape.m > 16 else 4), shape
    assert chosen(Shape(700, 200, 1400, a_order="column")).source == "heuristic"


def test_a_gpu_that_we_guessed_wrong_gets_the_rules_that_suit_it(monkeypatch):
    def seconds(shape, config):
        return 1e-3 if config.body == "local" else 4e-3

    Simulated(monkeypatch, seconds)
    clgemm.tune(budget=2)
    for shape in Shape(2000, 3000, 500), Shape(100, 500, 700):
        expected = heuristics.choose(replace(MALI, family="desktop"), shape.problem())
        assert chosen(shape)[:2] == (expected, "calibrated")


def test_calibration_keeps_a_rule_if_the_gain_does_not_carry_over(monkeypatch):
    def seconds(shape, config):
        default = heuristics.choose(MALI, problem_for(MALI, shape))
        return 1e-3 if config == default else 0.8e-3 if shape.n % 64 == 0 else 1.2e-3

    Simulated(monkeypatch, seconds)
    assert {result.status for result in clgemm.tune(budget=1)} == {"default kept"}
    assert chosen(Shape(256, 768, 768)).source == "heuristic"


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
        ({"time_limit": -1}, "time_limit=-1"),
    ]:
        with pytest.raises(ValidationError, match=cause):
            clgemm.tune("8x8x8", **options)
    (folder / "mali-g610.json").write_text("notes")
    with pytest.raises(ValidationError, match="damaged"), pytest.warns(database.TuningWarning):
        chosen(Shape(8, 8, 8))
        clgemm.tune("8x8x8")


def test_is_faster_needs_a_margin_and_nearly_every_round():
    rival = Timing((1.0,) * 12)
    assert verdict.is_faster(Timing((0.9,) * 11 + (1.5,)), rival)
    assert not verdict.is_faster(Timing((0.99,) * 12), rival)
    assert not verdict.is_faster(Timing((0.5, 0.5, 1.1) * 4), rival)


def test_a_real_device_confirms_a_winner_and_gemm_runs_it(monkeypatch, queue, profile, rng):
    shape = Shape(96, 128, 512)
    good = heuristics.choose(profile, shape.problem())
    poor = replace(good, split_k=128)
    monkeypatch.setattr(heuristics, "choose", lambda *_: poor)
    (result,) = clgemm.tune(shape, budget=0.1, start=good, queue=queue)
    a, b = random(rng, (96, 512), np.float32), random(rng, (512, 128), np.float32)
    assert clgemm.Gemm().configure(*to_device(queue, a, b)).config == result.config != poor
    assert_product(clgemm.gemm(a, b, queue=queue), a, b)
