"""What a network needs beside clgemm. One in-order queue keeps every layer in sequence."""

from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clgemm

SCALARS = {
    "normalize_rows": [None] * 4 + [np.int32, np.float32],
    "softmax": [None, np.int32],
    "max_pool": [None, None, np.int32, np.int32],
    "rotate_heads": [None, None, np.int32, np.int32],
    "gate": [None, None],
}


class DeviceLayers:
    """The layers of layers.cl take dense float32 arrays that start where their buffers do."""

    gemm = staticmethod(clgemm.gemm)

    def __init__(self, lanes=None):
        self.queue = queue = clgemm.default_queue()
        # clgemm takes each result from its first operand's allocator, so all share this pool.
        self.pool = MemoryPool(ImmediateAllocator(queue))
        self.on_cpu = queue.device.type == cl.device_type.CPU
        self.lanes = lanes or (1 if self.on_cpu else 32)
        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(queue.context, source).build(f"-w -DLANES={self.lanes}")
        self.kernels = {name: cl.Kernel(program, name) for name in SCALARS}
        for name, types in SCALARS.items():
            self.kernels[name].set_scalar_arg_dtypes(types)

    def upload(self, array):
        return cl_array.to_device(self.queue, np.ascontiguousarray(array, np.float32), self.pool)

    def download(self, array):
        return array.get()

    def empty(self, shape):
        return cl_array.Array(self.queue, shape, np.float32, allocator=self.pool)

    def pack(self, matrix, format=None):
        return clgemm.pack(matrix, format=format, queue=self.queue)

    def _by_rows(self, name, x, *arguments):
        rows = x.size // x.shape[-1]
        self.kernels[name](self.queue, (rows * self.lanes,), (self.lanes,), *arguments)

    def _on_grid(self, name, grid, *arguments):
        # PoCL compiles a kernel again for each work-group size that it picks.
        group = (grid[0], 1, 1)[: len(grid)] if self.on_cpu else None
        self.kernels[name](self.queue, grid, group, *arguments)

    def normalize(self, x, gain, shift, epsilon, out=None):
        """Layer normalisation of the last axis; RMS normalisation if `shift` is None."""
        out = self.empty(x.shape) if out is None else out
        shift = None if shift is None else shift.data
        self._by_rows("normalize_rows", x, out.data, x.data, gain.data, shift, x.shape[-1], epsilon)
        return out

    def softmax_of_product(self, a, b, c=None, **options):
        """softmax(gemm(a, b, c, ...)) along the last axis. `a` has the result's batch shape."""
        width = b.shape[-1]
        padded = self.empty((*a.shape[:-1], -(-width // 8) * 8))
        scores = clgemm.gemm(a, b, c, out=padded[..., :width], **options)
        self._by_rows("softmax", padded, padded.data, width)
        return scores

    def max_pool(self, x):
        """ResNet's 3x3 pooling with stride 2, on a batch of one image."""
        _, height, width, channels = x.shape
        out = self.empty((1, (height + 1) // 2, (width + 1) // 2, channels))
        self._on_grid(
            "max_pool", (channels // 8, *out.shape[2:0:-1]), out.data, x.data, height, width
        )
        return out

    def rotate(self, x, turns, heads, first_row, rows):
        """Turns the first `heads` heads of some rows of `x` by the same rows of `turns`."""
        grid = turns.shape[1] // 16, heads, rows
        self._on_grid("rotate_heads", grid, x.data, turns.data, x.shape[1], first_row)

    def gate(self, x, out):
        """silu(left half of each row) * its right half."""
        self._on_grid("gate", (out.shape[1] // 8, out.shape[0]), out.data, x.data)
        return out


class NumpyLayers:
    """The layers of embed.py on NumPy, to compare speeds."""

    upload = download = pack = staticmethod(np.ascontiguousarray)

    def empty(self, shape):
        return np.empty(shape, np.float32)

    def gemm(self, a, b, c=None, *, alpha=1.0, bias=None, activation=None, out=None):
        x = np.matmul(a, b, out=out)
        if alpha != 1:
            x *= alpha
        for term in (c, bias):
            if term is not None:
                x += term
        if activation == "gelu":  # NumPy has no erf. This form is cheaper, and off by up to 5e-4.
            gate = x * x
            gate *= 0.0356774
            gate += 0.7978846
            gate *= x
            np.tanh(gate, out=gate)
            gate += 1
            x *= gate
            x *= 0.5
        return x

    def normalize(self, x, gain, shift, epsilon):
        if shift is not None:
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt(np.einsum("...i,...i", x, x) / x.shape[-1] + epsilon)[..., None]
        x *= gain
        return x if shift is None else np.add(x, shift, out=x)

    def softmax_of_product(self, a, b, c=None, **options):
        x = self.gemm(a, b, c, **options)
        x -= x.max(-1, keepdims=True)
        np.exp(x, out=x)
        x /= x.sum(-1, keepdims=True)
        return x
