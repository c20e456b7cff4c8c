"""What all kernel objects promise."""

import copy
import gc
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clgemm
from clgemm import Gemm, GemmConfig, GemmInfo, LhsInfo, RhsInfo, ValidationError
from clgemm.runtime.engine import Engine
from tests.support import assert_product, random, to_device


@dataclass
class Like:
    shape: Any
    dtype: Any = "float32"


LHS, RHS, INFO = LhsInfo(2, 2), RhsInfo(2, 2), GemmInfo(6, 4, 8)
A, B, OUT, PACKED_A, PACKED_B = map(Like, [(6, 8), (8, 4), (6, 4), (3, 16), (2, 16)])
REST = {
    "bias": OUT,
    "out": OUT,
    "alpha": 1,
    "beta": 1,
    "lhs_info": LHS,
    "rhs_info": RHS,
    "info": INFO,
}
VALID = {
    clgemm.ReshapeLhsKernel: {
        "a": A,
        "out": PACKED_A,
        "lhs_info": LHS,
        "reinterpret_input_as_3d": False,
    },
    clgemm.ReshapeRhsKernel: {"b": B, "out": PACKED_B, "rhs_info": RHS},
    clgemm.ReshapedMatmulKernel: {"a": PACKED_A, "b": PACKED_B, **REST},
    clgemm.ReshapedRhsMatmulKernel: {"a": A, "b": PACKED_B, **REST},
    clgemm.NativeMatmulKernel: {"a": A, "b": B, **REST},
    Gemm: {
        **{"a": A, "b": B, "c": OUT, "bias": Like((4,)), "out": OUT, "alpha": 1, "beta": 1},
        **{"activation": clgemm.Activation("relu"), "mixed_precision": True, "queue": None},
        "config": GemmConfig("reshaped", 2, 2, 2),
    },
}
each_kind = pytest.mark.parametrize("kind", VALID, ids=lambda kind: kind.__name__)
JUNK = [
    *(None, True, -1, 0, 1, 3, 2**31, 10**400, 4.0, float("nan"), 1j, "", "4", b"4", object()),
    *((), (4,), (2, 2), (0, 4), (-1, 4), (2**40, 2**40), (1,) * 40, ("x", "y"), [4, 4], {}),
    *(
        np.int8(4),
        np.uint8(16),
        np.int64(2**31 - 1),
        np.True_,
        np.ones(3),
        np.ones((6, 8)),
        np.ones(0),
    ),
    *(
        np.ones(1),
        np.array(4),
        np.float16,
        "float64",
        "int8",
        "V4",
        Like((8,)),
        Like(()),
        LHS,
        RHS,
        Like,
    ),
]


def spoiled(value):
    """Copies of an argument in which it, or one of its fields, is junk."""
    yield from JUNK
    if hasattr(value, "__dataclass_fields__"):
        yield from (replace(value, **{f.name: junk}) for f in fields(value) for junk in JUNK)


@each_kind
def test_validate_never_raises_builds_or_enqueues(kind, queue, monkeypatch):
    monkeypatch.delattr(Engine, "program")
    monkeypatch.delattr(cl, "enqueue_nd_range_kernel")
    valid, raised = VALID[kind] | {"device": queue.device}, []
    assert kind.validate(**valid) and kind.validate(**VALID[kind])
    for name, value in valid.items():
        for junk in spoiled(value):
            try:
                status = kind.validate(**valid | {name: junk})
                assert bool(status) != bool(status.message)
            except Exception as error:
                raised.append(f"{name}={junk!r:.150}: {error!r:.100}")
    assert not raised, "\n".join(raised)


@each_kind
@settings(max_examples=150)
@given(data=st.data())
def test_validate_never_raises_on_any_shapes(kind, data):
    shapes = st.lists(st.sampled_from([0, 1, 2, 4, 6, 8, 16, 2**16, 2**30]), max_size=5).map(tuple)
    arguments = {
        name: data.draw(st.just(value) | shapes.map(Like)) if isinstance(value, Like) else value
        for name, value in VALID[kind].items()
    }
    assert isinstance(kind.validate(**arguments).message, str)


@each_kind
def test_before_it_is_configured(kind, queue):
    kernel = kind(label="layer 3")
    assert (kernel.label, kernel.device) == ("layer 3", None)
    with pytest.raises(ValidationError, match="layer 3 is not configured; call configure"):
        kernel.run(queue)
    for duplicate in copy.copy, copy.deepcopy:
        with pytest.raises(TypeError, match="cannot be copied"):
            duplicate(kernel)
    with pytest.raises(ValidationError, match="is of type Like; use a pyopencl array"):
        kernel.configure(**VALID[kind])


@each_kind
def test_once_it_is_configured(kind, queue, foreign, rng, gate, enqueued):
    arguments = {
        name: to_device(queue, random(rng, value.shape)) if isinstance(value, Like) else value
        for name, value in VALID[kind].items()
    }
    kernel, out = kind().configure(**arguments), arguments["out"]
    assert not enqueued
    assert kernel.device == queue.device and "float32" in kernel.config_id
    assert hasattr(kernel, "window") == (kind is not Gemm)
    with pytest.raises(ValidationError, match="queue is for another context"):
        kernel.run(foreign)
    before = out.get()
    kernel.run(queue).wait()
    expected = out.get()
    assert not np.array_equal(expected, before)
    out.set(before)
    del arguments
    gc.collect()
    event = kernel.run(cl.CommandQueue(queue.context), wait_for=[gate.event])
    assert out.events == [event]
    assert event.command_execution_status > cl.command_execution_status.COMPLETE
    gate.open()
    assert np.array_equal(out.get(), expected)


def test_runs_of_one_gemm_on_two_queues_are_ordered(queue, rng, gate):
    a, b = random(rng, (6, 8)), random(rng, (8, 4))
    left, right, out = to_device(queue, a, b, np.zeros((6, 4), np.float32))
    whole = Gemm().configure(left, right, out, out=out, config=VALID[Gemm]["config"])
    assert 0 < whole.scratch_bytes <= a.nbytes + b.nbytes
    queues = [cl.CommandQueue(queue.context) for _ in range(2)]
    events = [whole.run(queues[i % 2], wait_for=None if i else [gate.event]) for i in range(16)]
    assert all(event.command_execution_status > 0 for event in events)
    gate.open()
    assert_product(out.get() / 16, a, b)


def test_validate_refuses_a_result_that_one_allocation_cannot_hold(queue, pretend):
    pretend(max_allocation=2**16)
    a = to_device(queue, np.ones((200, 1), np.float32))
    status = Gemm.validate(a, a.T)
    assert "the result needs 160000 bytes" in status.message
    with pytest.raises(ValidationError, match=status.message):
        Gemm().configure(a, a.T)


@pytest.mark.parametrize("shape", [None, 4, "ab", (4,), (4, None), (4.0, 4), (-1, 4), np.eye(2)])
def test_packed_shape_names_a_shape_that_is_none(shape):
    for info in LHS, RHS:
        with pytest.raises(ValidationError, match="shape="):
            info.packed_shape(shape)
