import time

import numpy as np
import pyopencl as cl
import pytest

import clgemm
from clgemm.runtime import recording
from tests.support import assert_product, random, to_device


@pytest.fixture
def operands(queue, rng):
    return to_device(queue, random(rng, (9, 40)), random(rng, (40, 21)))


def test_repeated_runs_keep_their_own_arguments(queue, operands, monkeypatch):
    a, b = operands
    total = to_device(queue, np.zeros((9, 21), np.float32))
    adding = clgemm.Gemm().configure(a, b, total, out=total)
    other = clgemm.Gemm().configure(a, b, to_device(queue, np.zeros((9, 21), np.float32)), alpha=-1)
    adding.run(queue), other.run(queue)
    monkeypatch.delattr(recording, "commands_of")  # which sets the arguments
    for _ in range(3):
        event = adding.run(queue)
        other.run(queue)
    assert total.events == [event]
    assert_product(total, a, b, alpha=4)
    assert_product(other.out, a, b, alpha=-1)


def test_a_repeated_run_waits_for_a_new_write(queue, rng, operands):
    a, b = operands
    gemm = clgemm.Gemm().configure(a, b)
    gemm.run(queue), gemm.run(queue).wait()
    fresh, gate = to_device(queue, random(rng, a.shape)), cl.UserEvent(queue.context)
    other = cl.CommandQueue(queue.context)
    a.events.append(cl.enqueue_copy(other, a.data, fresh.data, wait_for=[gate]))
    try:
        gemm.run(queue)
        queue.flush()
        time.sleep(0.05)  # Long enough for a run that does not wait to read the old values.
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_product(gemm.out, fresh, b)
