"""What the property tests share: random sizes and placements, and the loop over cases."""

from random import Random

import numpy as np

import clgemm
from tests import support
from tests.support import Guarded

INT8, UINT8, INT32 = map(np.dtype, ("int8", "uint8", "int32"))
ORDERS = "row", "row", "column", "column", "strided"


class Draw(Random):
    """Random sizes and placements, all aligned or all ragged."""

    def __init__(self, seed, queue):
        super().__init__(seed)
        self.queue, self.rng = queue, np.random.default_rng(seed)
        self.unit = self.choice((1, 1, 16))

    def maybe(self, chance=0.5):
        return self.random() < chance

    def size(self):
        most = self.choice((4, 20, 40, 70, 150) if self.unit == 1 else (2, 4, 9))
        return self.randint(1, most) * self.unit

    def scalar(self):
        return self.choice((1.0, -0.75, 0.35, 2.0))

    def placed(self, values, order="row"):
        """The values at random strides: rows padded or reversed, and batches in any order."""
        *batch, second, first = [0, 0, *range(values.ndim)][-max(2, values.ndim) :]
        if self.maybe(0.2):
            self.shuffle(batch)
        sides = (second, first) if order == "column" else (first, second)
        strides, step, tight = [0] * values.ndim, 1 + (order == "strided"), self.maybe(0.3)
        for axis in dict.fromkeys([*sides, *batch[::-1]][: values.ndim * 2]):
            strides[axis] = -step if step > 1 and self.maybe(0.1) else step
            step = step * max(values.shape[axis], 1) + (not tight) * self.randint(0, 3) * self.unit
        return Guarded(
            self.queue, values, margin=64 + self.randint(0, 3) * self.unit, strides=strides
        )

    def operand(self, shape, dtype, order="row"):
        values = support.random(self.rng, shape, dtype)
        values = values // 2 if dtype == INT32 else values  # A bias leaves room for the sums.
        return np.asarray(values), self.placed(np.asarray(values), order)

    def output(self, shape, dtype, order="row"):
        return self.placed(Guarded.filler(shape, dtype), order)

    def call(self, function, *arguments, **options):
        """Directly, or through a command buffer."""
        commands = clgemm.CommandBuffer(self.queue) if self.maybe(0.3) else None
        result = function(*arguments, **options, queue=commands or self.queue)
        if commands:
            commands.run()
        return result

    def broadcast(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.randint(0, len(shape)) * self.maybe(0.3) :]
        return tuple(1 if self.maybe(0.2) else size for size in kept)


class _NewProgram(Exception):
    """A case needs a program that its seed's earlier cases did not."""


def run_cases(case, count, engine, monkeypatch, patience=25):
    """`case()` is true if it ran, and false if it was refused."""
    sources, program, done, misses = set(), engine.program, 0, 0

    def known_program(source):
        """Builds are slow, so a case that needs one is drawn again, unless few others remain."""
        if source not in sources and done and misses < patience:
            raise _NewProgram
        sources.add(source)
        return program(source)

    monkeypatch.setattr(engine, "program", known_program)
    while done < count:
        assert misses < 500, "every case was refused"
        try:
            ran = case()
        except _NewProgram:
            ran = False
        done, misses = done + ran, 0 if ran else misses + 1
