from types import SimpleNamespace

from clgemm.bench import timer
from clgemm.bench.timer import Contestant, time_interleaved


def test_a_slowing_clock_speed_cancels_out_and_preparation_is_not_timed(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timer, "time", clock)

    def spend(seconds):
        def call():
            clock.now += seconds * (1 + clock.now / 20)

        return call

    contestants = {
        "fast": Contestant(spend(1e-3), prepare=spend(0.1)),
        "slow": Contestant(spend(1e-3), finish=spend(2e-3)),
    }
    timings = time_interleaved(contestants, rounds=40)
    assert timings["slow"].turns[-1] > 1.2 * timings["slow"].turns[0]
    assert 2.97 < timings["fast"].speedup_over(timings["slow"]) < 3.03
