from dataclasses import replace

import pytest

from clgemm import Shape
from clgemm.bench import isolation
from clgemm.bench.isolation import ChildError
from clgemm.device.discovery import all_devices
from clgemm.runtime.executor import Call
from clgemm.selection import heuristics
from clgemm.tuner.child import Bench
from clgemm.tuner.problems import problem_for
from clgemm.tuner.worker import Worker

SHAPE = Shape(37, 51, 23)
# In the child, a config's v0 says how its kernel misbehaves.
SABOTAGE = """
import os, time
from clgemm import gemm
from clgemm.bench.workload import Workload
multiply = Workload.multiply
def sabotaged(self, b, config, queue):
    if config.v0 == 11:
        print("driver's last words", flush=True)
        os._exit(134)
    if config.v0 == 12:
        time.sleep(1000)
    if config.v0 != 13:
        multiply(self, b, config, queue)
    if config.v0 == 14:
        gemm(self.a[36:], b[:, 50:], out=self.out[36:, 50:], alpha=1.01, queue=queue)
Workload.multiply = sabotaged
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
    monkeypatch.setattr(isolation, "BOOT", SABOTAGE + isolation.BOOT)
    good = heuristics.choose(profile, SHAPE.problem())
    with Worker(queue.device) as worker:
        worker.shape = SHAPE
        worker.check(good)
        process = worker.child.process
        with pytest.raises(ChildError, match=cause):
            worker.check(replace(good, v0=v0), 2 if v0 == 12 else None)
        assert process.poll() is not None
        if v0 == 11:
            assert worker.race([good], 3)[0].seconds > 0


def test_the_child_ends_when_the_tuner_is_gone(queue, profile):
    with Worker(queue.device) as worker:
        worker.shape = SHAPE
        worker.check(heuristics.choose(profile, SHAPE.problem()))
        worker.child.process.stdin.close()
        assert worker.child.process.wait(30) == 0


@pytest.mark.parametrize(
    "shape",
    [
        Shape(30, 24, 72, 2, packed=True, patches=24),
        Shape(30, 24, 8, patches=8),
        Shape(30, 24, 72, packed=True, patches=8),
        Shape(30, 24, 9, depthwise=2),
        Shape(30, 24, 36, dtype="uint8", b_dtype="int8", packed=True, patches=12),
        Shape(1, 64, 256, b_dtype="q4_k", packed=True),
    ],
    ids=lambda shape: shape.storage,
)
def test_a_sample_runs_the_shape_on_weights_that_it_has_not_just_read(queue, profile, shape):
    bench = Bench(all_devices().index(queue.device))
    bench.load(shape)
    config = heuristics.choose(profile, problem_for(profile, shape))
    bench.burst = 3
    assert bench.check(config) is None
    calls = bench._contestant(config).call.__self__.recording.calls
    assert [isinstance(call, Call) for call in calls] == [False, True] * 3
    assert len({(call.buffers.get("b") or call.buffers["w"]).int_ptr for call in calls[1::2]}) == 3
    assert Shape.of(calls[1].executable.plan.choices[0][0]).flops == shape.flops
