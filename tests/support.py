"""What tests share: random operands, a float64 oracle, and device arrays inside guard bytes."""

import math
import os
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

ROOT = Path(__file__).parents[1]
FLOAT32, FLOAT16, BFLOAT16 = FLOATS = tuple(
    map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16))
)


def run_python(code, **variables):
    """What a new process prints. It must succeed. A variable that is None is left out."""
    env = {name: str(v) for name, v in (os.environ | variables).items() if v is not None}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def random(rng, shape, dtype=FLOAT32):
    """Standard normal floats, or integers over the type's whole range."""
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape, np.float32).astype(dtype)


def to_device(queue, *arrays):
    """One pyopencl array for each NumPy array. None stays None."""
    placed = [None if x is None else cl_array.to_device(queue, x) for x in arrays]
    return placed if len(placed) > 1 else placed[0]


def assert_held_back(queue, event):
    queue.flush()
    time.sleep(0.05)
    assert event.command_execution_status > cl.command_execution_status.COMPLETE


def _bytes_of(array):
    memory = np.empty(array.base_data.size, np.uint8)
    cl.enqueue_copy(array.queue, memory, array.base_data, wait_for=array.events)
    return memory


def to_host(array):
    """The values of any array or view: pyopencl's get() takes only contiguous ones."""
    if not isinstance(array, cl_array.Array):
        return np.asarray(array)
    if not array.size:
        return np.empty(array.shape, array.dtype)
    return np.ndarray(array.shape, array.dtype, _bytes_of(array), array.offset, array.strides)


def padded_strides(shape, pad=0, order="C"):
    """Strides in elements, with `pad` unused elements after each run of each dimension."""
    strides, step = [], 1
    for size in shape[::-1] if order == "C" else shape:
        strides.append(step)
        step = step * max(size, 1) + pad
    return tuple(strides[::-1] if order == "C" else strides)


class Guarded:
    """`.array` holds `values` on the device, and every other byte of its buffer is 0xFF.

    That is a NaN in every float type, so a stray read spoils the result, and `get` fails after a
    stray write. `pad`, `margin` and `strides` count elements; an odd margin misaligns the array.
    """

    def __init__(self, queue, values, pad=0, margin=64, order="C", strides=None):
        shape, size = values.shape, values.dtype.itemsize
        strides = padded_strides(shape, pad, order) if strides is None else strides
        reaches = [max(count - 1, 0) * step for count, step in zip(shape, strides, strict=True)]
        offset = margin - sum(reach for reach in reaches if reach < 0)
        elements = 2 * margin + sum(map(abs, reaches)) + 1
        self._place = offset * size, tuple(step * size for step in strides)
        self._before = np.full(elements * size, 0xFF, np.uint8)
        np.ndarray(shape, values.dtype, self._before, *self._place)[...] = values
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffer = cl.Buffer(queue.context, flags, hostbuf=self._before)
        self.array = cl_array.Array(
            queue, shape, values.dtype, data=buffer, offset=self._place[0], strides=self._place[1]
        )

    @staticmethod
    def filler(shape, dtype):
        return np.full(shape, -1, f"i{np.dtype(dtype).itemsize}").view(dtype)

    @classmethod
    def empty(cls, queue, shape, dtype=FLOAT32, **placement):
        """An output that starts as guard bytes, so an element left unwritten is noticed too."""
        return cls(queue, cls.filler(shape, dtype), **placement)

    def get(self):
        """The array's values, once it is certain that no other byte has changed."""
        after, expected = _bytes_of(self.array), self._before.copy()
        geometry = self.array.shape, f"u{self.array.dtype.itemsize}"
        values = np.ndarray(*geometry, after, *self._place)
        np.ndarray(*geometry, expected, *self._place)[...] = values
        changed = np.flatnonzero(after != expected)
        assert not changed.size, f"bytes {changed[:8]} outside the array (at {self._place}) changed"
        return values.copy().view(self.array.dtype)


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


_erfc = np.vectorize(math.erfc, otypes=[float])

# The textbook definitions, each with the default of its `a`.
ACTIVATIONS = {
    "identity": (0, lambda x, a, b: x),
    "relu": (0, lambda x, a, b: np.maximum(x, 0)),
    "bounded_relu": (6, lambda x, a, b: np.clip(x, 0, a)),
    "lu_bounded_relu": (6, lambda x, a, b: np.clip(x, b, a)),
    "leaky_relu": (0.01, lambda x, a, b: np.where(x < 0, a * x, x)),
    "logistic": (0, lambda x, a, b: _sigmoid(x)),
    "sigmoid": (0, lambda x, a, b: _sigmoid(x)),
    "tanh": (0, lambda x, a, b: np.tanh(x)),
    "soft_relu": (0, lambda x, a, b: np.logaddexp(0, x)),
    "elu": (1, lambda x, a, b: np.where(x < 0, a * np.expm1(x), x)),
    "linear": (1, lambda x, a, b: a * x + b),
    "abs": (0, lambda x, a, b: np.abs(x)),
    "square": (0, lambda x, a, b: x * x),
    "sqrt": (0, lambda x, a, b: np.sqrt(x)),
    "hard_swish": (0, lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6),
    "gelu": (0, lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": (0, lambda x, a, b: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "swish": (1, lambda x, a, b: x * _sigmoid(a * x)),
    "silu": (1, lambda x, a, b: x * _sigmoid(a * x)),
}


def activate(x, activation):
    """An activation in float64. Infinity becomes a number so large that it gives the limit."""
    if activation is None:
        return x
    default, function = ACTIVATIONS[getattr(activation, "name", activation)]
    a, b = getattr(activation, "a", None), getattr(activation, "b", 0)
    return function(np.clip(x, -1e100, 1e100), default if a is None else a, b)


def assert_product(
    result,
    a,
    b,
    c=None,
    *,
    alpha=1.0,
    beta=None,
    bias=None,
    activation=None,
    gate=1,
    half_sums=False,
):
    """Holds `result` to float64 NumPy's `activation(alpha * a @ b + beta * c + bias) * gate`.

    Integers must be exact. A float sum may be off by (sqrt(K) + 4) * eps times its terms' total
    magnitude, then be rounded to its type. The worst-case bound, with K for sqrt(K), would let a
    dropped term pass. NaN and infinity must be where NumPy has them.
    """
    result = to_host(result)
    a, b, c, bias = (x if x is None else to_host(x).astype(np.float64) for x in (a, b, c, bias))
    beta = float(c is not None) if beta is None else beta
    with np.errstate(all="ignore"):
        exact, size = alpha * (a @ b), abs(alpha) * (np.abs(a) @ np.abs(b))
        if beta:
            exact, size = exact + beta * c, size + np.abs(beta * c)
        if bias is not None:
            bias = bias.reshape(-1 if b.ndim > 1 else ())
            exact, size = exact + bias, size + np.abs(bias)
        assert result.shape == np.shape(exact), f"shape {result.shape}, not {np.shape(exact)}"
        if result.dtype.kind in "iu":
            np.testing.assert_array_equal(result, exact)
            return
        eps = 2.0**-10 if half_sums else 2.0**-23
        error = np.where(np.isfinite(exact), (math.sqrt(a.shape[-1]) + 4) * eps * size, 0)
        ends = [
            activate(exact + side * error, activation) * np.float64(gate) for side in (0, -1, 1)
        ]
        expected, info = ends[0], ml_dtypes.finfo(result.dtype)
        slack = np.fmax(np.abs(ends[1] - expected), np.abs(ends[2] - expected))
        slack += float(info.eps) * (np.abs(expected) + float(info.smallest_normal)) + 2.0**-126
        if activation is not None:
            slack += 2.0**-19 * np.abs(expected) + 2.0**-22 * np.abs(np.float64(gate))
        got, rounded = result.astype(np.float64), np.asarray(expected).astype(result.dtype)
        right = (np.abs(got - expected) <= slack) & np.isfinite(expected)
        right |= got == rounded.astype(np.float64)
        right |= np.isnan(got) & (np.isnan(ends[1]) | np.isnan(ends[2]))
    if not right.all():
        first = tuple(map(int, np.argwhere(~right)[0]))
        raise AssertionError(
            f"{np.count_nonzero(~right)} of {right.size} values are wrong: "
            f"at {first}, {got[first]!r} should be {np.asarray(expected)[first]!r}"
        )
