"""Random chains of calls over views that alias, on several queues, with launches that fail.

The oracle is the same chain in NumPy, one call after another. Every view is an array of its own,
so no `.events` order the calls: clgemm has to. Results are clipped whole numbers, and so exact.
"""

from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import clgemm
from tests.draws import Draw
from tests.support import FLOAT32, to_device

SIDE, SIZES = 64, (16, 17, 20)
CLIP = clgemm.Activation("lu_bounded_relu", 3, -3)
CONFIGS = clgemm.GemmConfig(m0=2), clgemm.GemmConfig("reshaped", 2, 2, 2, split_k=2)
NEGATE = "__kernel void negate(__global float *x) { x[get_global_id(0)] *= -1; }"


class Injected(Exception):
    pass


class Chain:
    """A step is a function that enqueues on a queue, and one that does the same in NumPy."""

    def __init__(self, draw, queues):
        self.draw, self.queues = draw, queues
        self.mirror = draw.rng.integers(-3, 4, (SIDE, SIDE)).astype(FLOAT32)
        self.memory = to_device(draw.queue, self.mirror)
        self.program = cl.Program(draw.queue.context, NEGATE).build("-w")
        self.recorded = []
        self.launches_left = None  # before one fails

    def view(self, rows, columns):
        top, left = self.draw.randint(0, SIDE - rows), self.draw.randint(0, SIDE - columns)
        host, offset = self.mirror[top : top + rows, left : left + columns], 4 * (top * SIDE + left)
        place = {"data": self.memory.data, "offset": offset, "strides": host.strides}
        return host, cl_array.Array(self.draw.queue, host.shape, FLOAT32, **place)

    def product(self):
        """None where `out` overlaps an input, once it is certain that such a call is refused."""
        draw, (m, n, k) = self.draw, (self.draw.choice(SIZES) for _ in range(3))
        (a, left), (b, right), (out, target) = self.view(m, k), self.view(k, n), self.view(m, n)
        c, addend = (out, target) if draw.maybe() else self.view(m, n)
        options = {"activation": CLIP, "out": target, "config": draw.choice(CONFIGS)}
        in_place = (c.ctypes.data, c.shape) == (out.ctypes.data, out.shape)
        if any(np.shares_memory(out, x) for x in ([a, b] if in_place else [a, b, c])):
            with pytest.raises(clgemm.ValidationError, match="out overlaps"):
                clgemm.gemm(left, right, addend, **options)
            return None

        def on_host():
            np.clip(a @ b + c, -3, 3, out=out)

        if draw.maybe(0.3):
            return clgemm.Gemm().configure(left, right, addend, **options).run, on_host
        return lambda queue: clgemm.gemm(left, right, addend, **options, queue=queue), on_host

    def record(self):
        commands, steps = clgemm.CommandBuffer(self.draw.choice(self.queues)), []
        while len(steps) < 4:
            if self.draw.maybe(0.2):
                commands.launch(
                    cl.Kernel(self.program, "negate"), (SIDE**2,), (1,), self.memory.data
                )
                steps.append((len(commands), partial(np.negative, self.mirror, out=self.mirror)))
            elif step := self.product():
                step[0](commands)
                steps.append((len(commands), step[1]))
        self.recorded.append((commands, steps))

    def advance(self):
        draw = self.draw
        if not self.recorded or draw.maybe(0.05):
            self.record()
        if draw.maybe(0.2):
            commands, steps = draw.choice(self.recorded)
            enqueue = commands.run
        elif step := self.product():
            enqueue, steps = partial(step[0], draw.choice(self.queues)), [(np.inf, step[1])]
        else:
            return
        # A call writes `out` in its last launch, so one that fails changes nothing.
        self.launches_left = launched = draw.randint(0, 5) if draw.maybe(0.15) else np.inf
        try:
            enqueue()
        except Injected:
            steps = [step for step in steps if step[0] <= launched]
        for _, on_host in steps:
            on_host()


def test_a_chain_gives_what_numpy_gives(fuzz_seed, queue, gate, monkeypatch, request):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    kinds = 0, 0, unordered & queue.device.queue_properties
    queues = [cl.CommandQueue(queue.context, queue.device, kind) for kind in kinds]
    draw, enqueue = Draw(fuzz_seed, queue), cl.enqueue_nd_range_kernel
    chain = Chain(draw, queues)

    def launch(*arguments):
        if chain.launches_left == 0:
            raise Injected
        chain.launches_left -= 1
        return enqueue(*arguments)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", launch)
    # One queue starts late, so whatever fails to wait for it runs first.
    cl.enqueue_barrier(draw.choice(queues), [gate.event])
    for _ in range(4 * request.config.getoption("cases")):
        chain.advance()
    for each in queues:
        each.flush()
    gate.open()
    for each in queues:
        each.finish()
    assert np.array_equal(chain.memory.get(), chain.mirror)
