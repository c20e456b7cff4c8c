from dataclasses import replace

import pytest

from clgemm import Shape
from clgemm.selection import heuristics
from clgemm.tuner import worker
from clgemm.tuner.worker import CandidateError, Worker

SHAPE = Shape(37, 51, 23)
# In the child, a config's v0 says how its kernel misbehaves.
SABOTAGE = """
import os, time
from clgemm import Gemm
run = Gemm.run
def sabotaged(self, queue):
    if self.config.v0 == 11:
        print("driver's last words", flush=True)
        os._exit(134)
    if self.config.v0 == 12:
        time.sleep(1000)
    if self.config.v0 != 13:
        run(self, queue)
    if self.config.v0 == 14:
        self.out[36, 50:].set(self.out[36, 50:].get() + 0.01)
Gemm.run = sabotaged
"""


@pytest.mark.parametrize(
    ("v0", "cause"),
    [
        (11, "the process died. driver's last words"),
        (12, "no answer in 2 s"),
        (13, "1887 of 1887 values are not finite"),
        (14, "1 of 1887 values are wrong"),
    ],
)
def test_a_bad_candidate_costs_only_itself(monkeypatch, queue, profile, v0, cause):
    monkeypatch.setattr(worker, "BOOT", SABOTAGE + worker.BOOT)
    good = heuristics.choose(profile, SHAPE.problem())
    with Worker(queue.device) as child:
        child.shape = SHAPE
        child.check(good)
        process = child._process
        with pytest.raises(CandidateError, match=cause):
            child.check(replace(good, v0=v0), 2 if v0 == 12 else None)
        assert process.poll() is not None
        if v0 == 11:
            assert child.race([good], 3)[0].seconds > 0


def test_the_child_ends_when_the_tuner_is_gone(queue, profile):
    with Worker(queue.device) as child:
        child.shape = SHAPE
        child.check(heuristics.choose(profile, SHAPE.problem()))
        child._process.stdin.close()
        assert child._process.wait(30) == 0
