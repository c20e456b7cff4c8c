from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools as cl_tools
import pytest

import clgemm
from clgemm import Shape
from clgemm.runtime.engine import forget_plans
from clgemm.selection import heuristics
from clgemm.tuner.network import Network
from clgemm.tuner.replica import Replicas
from clgemm.tuner.verdict import is_faster
from tests.support import assert_product, random, to_device

# Fills the next cell of a cache at each run, as a decoder does.
STEP = "kernel void advance(global int *at, global int *cache) { cache[at[0]++] += 1; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_TUNING_DB", str(tmp_path))
    yield tmp_path
    forget_plans()


class Model:
    """One product that a poor rule slows down, a tiny one, and a kernel with a state."""

    def __init__(self, monkeypatch, queue, profile, rng):
        rule = heuristics.choose
        self.good = rule(profile, Shape(96, 128, 512).problem())
        monkeypatch.setattr(heuristics, "choose", lambda *_: replace(self.good, split_k=128))
        forget_plans()
        self.queue, self.program = queue, cl.Program(queue.context, STEP).build()
        self.step = self.program.advance
        self.host = random(rng, (96, 512), np.float32), random(rng, (512, 128), np.float32)
        state = np.zeros(1, np.int32), np.zeros(4, np.int32), np.ones((96, 128), np.float32)
        self.arrays = to_device(queue, *self.host, *state)

    def record(self):
        (a, b, position, cache, out), commands = self.arrays, clgemm.CommandBuffer(self.queue)
        for _ in range(20):
            clgemm.gemm(a, b, out=out, queue=commands)
        clgemm.gemm(a[:8, :4], b[:4, :64], queue=commands)
        commands.launch(self.step, (1,), (1,), position, cache)
        return commands


@pytest.fixture
def model(monkeypatch, queue, profile, rng):
    return Model(monkeypatch, queue, profile, rng)


def test_a_network_gets_faster_and_its_arrays_stay_as_they_were(model):
    contents = [array.get() for array in model.arrays]
    results = clgemm.tune(model.record(), budget=0.1, start=model.good)
    assert [(str(r.shape), r.shape.count, r.status) for r in results] == [
        ("96x128x512", 20, "saved"),
        ("8x64x4", 1, "too cheap to tune"),
    ]
    assert results.speedup > 1
    for array, before in zip(model.arrays, contents, strict=True):
        np.testing.assert_array_equal(array.get(), before)
    assert model.record().profile()[0].config == results[0].config
    assert_product(model.arrays[-1], *model.host)


def test_nothing_is_saved_unless_the_whole_network_is_faster(model, monkeypatch, folder):
    monkeypatch.setattr("clgemm.tuner.network.is_faster", lambda a, b, gain: is_faster(b, a, gain))
    results = clgemm.tune(model.record(), budget=0.1, start=model.good)
    assert (results[0].status, results.speedup) == ("no gain in the network", 1)
    assert not list(folder.rglob("*.json"))


def test_every_run_of_a_replica_starts_from_the_same_state(model):
    network = Network(model.record())
    network.tasks()
    position, cache = network.before.recording.calls[-1].arguments
    assert network.replicas._read(position).view(np.int32).tolist() == [1]
    assert network.replicas._read(cache).view(np.int32).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("memory", ["pool", "shared virtual"])
def test_a_replica_writes_no_memory_of_the_users(queue, memory):
    if memory == "pool":
        allocator = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
    elif queue.device.svm_capabilities:
        allocator = cl_tools.SVMAllocator(queue.context, 0, cl.svm_mem_flags.READ_WRITE, queue)
    else:
        pytest.skip("this device has no shared virtual memory")
    ones = np.ones((8, 8), np.float32)
    x, total = (cl_array.to_device(queue, ones, allocator=allocator) for _ in range(2))
    commands = clgemm.CommandBuffer(queue)
    clgemm.gemm(x, x, total, out=total, queue=commands)
    replicas = Replicas(commands)
    (call,) = replicas.planned().recording.calls
    assert (replicas._read(call.buffers["out"])[: ones.nbytes].view(np.float32) == 9).all()
    assert (total.get() == 1).all()


def test_what_cannot_apply_to_a_network_is_refused(queue):
    with pytest.raises(clgemm.ValidationError, match="no product to tune"):
        clgemm.tune(clgemm.CommandBuffer(queue))
    with pytest.raises(clgemm.ValidationError, match="packed=True applies only"):
        clgemm.tune(clgemm.CommandBuffer(queue), packed=True)
