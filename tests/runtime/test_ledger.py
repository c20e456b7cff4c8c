"""Calls keep their order on any queues, and no exception frees memory that is in use."""

import linecache
import sys
import weakref
from itertools import count

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clgemm
from clgemm.runtime.ledger import LEDGER, is_pending
from tests.support import FLOAT32, ROOT, assert_held_back, random, run_python, to_device

STAGED = clgemm.GemmConfig("reshaped", 2, 2, 2, split_k=2)
SHAPE = clgemm.MatrixDescriptor(8, 8, FLOAT32)


def recorded(*operands, queue, wait_for=None, **options):
    commands = clgemm.CommandBuffer(queue)
    result = clgemm.gemm(*operands, queue=commands, **options)
    commands.run(wait_for)
    return result


def configured(*operands, queue, wait_for=None, **options):
    whole = clgemm.Gemm().configure(*operands, **options)
    whole.run(queue, wait_for)
    return whole.out


@pytest.mark.parametrize("call", [clgemm.gemm, recorded, configured])
@pytest.mark.parametrize("same_queue", [True, False])
def test_a_write_waits_for_an_earlier_read(queue, any_queue, gate, call, same_queue):
    x, ones = (to_device(queue, np.ones((8, 8), FLOAT32)) for _ in range(2))
    y = call(ones, x, queue=any_queue, wait_for=[gate.event])
    later = any_queue if same_queue else cl.CommandQueue(queue.context)
    call(ones, ones, alpha=-1, out=x, queue=later)
    assert_held_back(later, x.events[-1])
    gate.open()
    assert (y.get() == 8).all() and (x.get() == -8).all()


def test_a_write_waits_for_a_snapshot(queue, any_queue, gate):
    x, ones = (to_device(queue, np.ones((8, 8), FLOAT32)) for _ in range(2))
    cl.enqueue_barrier(any_queue, [gate.event])
    packed = clgemm.pack(x.with_queue(any_queue))
    clgemm.gemm(ones, ones, out=x, queue=cl.CommandQueue(queue.context))
    gate.open()
    assert (packed.to_numpy() == 1).all()


def test_objects_that_share_bytes_but_no_events_are_ordered(queue, any_queue, gate):
    memory, ones = cl_array.zeros(queue, 1024, FLOAT32), to_device(queue, np.ones((8, 8), FLOAT32))
    queue.finish()
    start = queue.device.mem_base_addr_align // 8
    writer = clgemm.Matrix(memory.data, SHAPE, start)
    reader = clgemm.Matrix(memory.data.get_sub_region(start, 256), SHAPE)
    beside = clgemm.Matrix(memory.data, SHAPE, start + 256)
    clgemm.gemm(ones, ones, out=writer, queue=any_queue, wait_for=[gate.event])
    # Other bytes of that buffer wait for nothing.
    clgemm.gemm(ones, ones, out=beside, queue=cl.CommandQueue(queue.context)).events[-1].wait()
    result = clgemm.gemm(reader, ones, queue=cl.CommandQueue(queue.context))
    assert_held_back(result.queue, result.events[-1])
    gate.open()
    assert (result.get() == 64).all()


def test_an_old_read_is_remembered_behind_many_later_calls(queue, any_queue, gate):
    x, ones = (to_device(queue, np.ones((8, 8), FLOAT32)) for _ in range(2))
    y = clgemm.gemm(x, ones, queue=any_queue, wait_for=[gate.event])
    for _ in range(200):
        clgemm.gemm(ones, ones, queue=queue).finish()
    assert len(LEDGER._runs) < 100
    clgemm.gemm(ones, ones, out=x, queue=queue)
    assert_held_back(queue, x.events[-1])
    gate.open()
    assert (y.get() == 8).all()


def test_matrices_run_on_the_default_queue(queue, foreign):
    ones = to_device(queue, np.ones((8, 8), FLOAT32))
    result = clgemm.gemm(*[clgemm.Matrix(ones.data, SHAPE)] * 2)
    assert result.events[-1].command_queue == queue
    elsewhere = clgemm.Matrix(to_device(foreign, ones.get()).data, SHAPE)
    with pytest.raises(clgemm.ValidationError, match="pass a queue= in that context"):
        clgemm.gemm(elsewhere, elsewhere)


def interrupted(call, line):
    """Raise KeyboardInterrupt at the given line of all that clgemm runs. False if it ends first."""
    lines, package = count(), str(ROOT / "clgemm")

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        # Python takes no signal between the end of a `with` block and its exit.
        leaving = event == "line" and frame.f_lineno in entered.get(frame, ())
        if event == "line" and source_line(frame).startswith("with "):
            entered.setdefault(frame, set()).add(frame.f_lineno)
        if event == "line" and not leaving and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    entered = {}
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        entered.clear()
    return False


def source_line(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()


@pytest.fixture
def events(monkeypatch):
    """The event of each kernel that the test launches."""
    launched, enqueue = [], cl.enqueue_nd_range_kernel

    def record(*arguments):
        launched.append(enqueue(*arguments))
        return launched[-1]

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", record)
    return launched


def test_an_interrupt_at_any_line_leaves_the_device_done_with_host_memory(rng, events):
    a, out = random(rng, (150, 150)), np.empty((150, 150), FLOAT32)
    clgemm.gemm(a, a, out=out, config=STAGED)
    for line in count():
        del events[:]
        if not interrupted(lambda: clgemm.gemm(a, a, out=out, config=STAGED), line):
            break
        assert not any(map(is_pending, events)), f"the device still runs after line {line}"
    assert line > 100
    np.testing.assert_allclose(out, a @ a, atol=1e-3)


@pytest.mark.parametrize("call", [clgemm.gemm, recorded])
def test_an_interrupt_at_any_line_gives_no_busy_memory_back_to_a_pool(queue, events, call):
    ones, other = np.ones((8, 8), FLOAT32), cl.CommandQueue(queue.context)
    clgemm.gemm(ones, ones, config=STAGED)

    def attempt(line):
        pool, gate = MemoryPool(ImmediateAllocator(queue)), cl.UserEvent(queue.context)
        operands = [cl_array.to_device(queue, ones, pool)] * 2
        options = {"config": STAGED, "queue": other, "wait_for": [gate]}
        del events[:]
        try:
            cut = interrupted(lambda: call(*operands, **options), line)
            del operands[:]
            # The operand, and the result unless it is a recorded one.
            assert not events or pool.active_blocks == (1 if call is recorded else 2)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        clgemm.release_scratch()
        other.finish()
        clgemm.release_scratch()
        assert cut or not pool.active_blocks
        return cut

    assert next(line for line in count(0, 3) if not attempt(line)) > 100


def test_lent_memory_outlives_the_call(queue, gate):
    ones = np.ones((8, 8), FLOAT32)
    alive, flags = weakref.ref(ones), cl.mem_flags.USE_HOST_PTR
    lent = clgemm.Matrix(cl.Buffer(queue.context, flags, hostbuf=ones), SHAPE)
    result = clgemm.gemm(lent, lent, wait_for=[gate.event])
    del ones, lent
    assert alive() is not None
    gate.open()
    assert (result.get() == 8).all()
    clgemm.release_scratch()
    assert alive() is None


EXIT = """
import time, numpy as np, pyopencl as cl, pyopencl.array as cl_array, clgemm
queue = clgemm.default_queue()
x = cl_array.to_device(queue, np.ones((300, 300), "float32"))
y = clgemm.gemm(x, x, config=clgemm.GemmConfig(m0=1))
time.sleep(0.02)
"""


def test_a_process_may_end_while_its_first_kernel_compiles(tmp_path):
    checked = "import atexit; atexit.register(lambda: print(y.events[-1].command_execution_status))"
    assert run_python(checked + EXIT, XDG_CACHE_HOME=tmp_path).strip() == "0"
