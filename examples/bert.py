"""A BERT encoder on the device. A batch of sentences is one run of a command buffer."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import NDArray

import clgemm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # where sentence-transformers cuts this model's input
BATCH = 32


class Pass(NamedTuple):
    """The whole network for some number of rows, and the arrays that the host fills and reads."""

    commands: clgemm.CommandBuffer
    x: cl_array.Array
    tiles: cl_array.Array
    shares: cl_array.Array
    means: cl_array.Array


class Encoder:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> None:
        self.queue = queue = clgemm.default_queue()
        self.hidden, self.inner = config["hidden_size"], config["intermediate_size"]
        self.heads, self.on_cpu = (
            config["num_attention_heads"],
            queue.device.type == cl.device_type.CPU,
        )
        self.queries = 16 if self.on_cpu else 2
        options = (
            f"-w -DHIDDEN={self.hidden} -DHEAD_SIZE={self.hidden // self.heads} "
            f"-DMAX_TOKENS={MAX_TOKENS} -DEPSILON={float(config['layer_norm_eps']):e}f "
            f"-DQUERIES={self.queries}"
        )
        source = Path(__file__).with_suffix(".cl").read_text()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers report success.
            self.program = cl.Program(queue.context, source).build(options)
        self.record = lru_cache(maxsize=32)(self._record)

        def linear(*names: str) -> dict[str, Any]:
            matrix = np.concatenate([weights[f"{name}.weight"] for name in names])
            bias = np.concatenate([weights[f"{name}.bias"] for name in names])
            return {"b": clgemm.pack(matrix.T), "bias": cl_array.to_device(queue, bias)}

        def norm(name: str) -> list[cl_array.Array]:
            parts = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
            return [cl_array.to_device(queue, part) for part in parts]

        self.words, positions, segments = (
            weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        self.positions, self.first_norm = positions + segments[0], norm("embeddings")
        self.blocks = [
            (
                linear(*(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{name}.attention.output.dense"),
                norm(f"{name}.attention.output"),
                linear(f"{name}.intermediate.dense"),
                linear(f"{name}.output.dense"),
                norm(f"{name}.output"),
            )
            for name in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"]))
        ]

    def _record(self, rows: int, sentences: int) -> Pass:
        commands, zeros = clgemm.CommandBuffer(), partial(cl_array.zeros, self.queue, dtype="f4")
        gemm = partial(clgemm.gemm, queue=commands)
        # Every block works in these, so they stay in the cache.
        x, context = zeros((rows, self.hidden)), zeros((rows, self.hidden))
        qkv, inner = zeros((rows, 3 * self.hidden)), zeros((rows, self.inner))
        tiles = zeros((rows // self.queries + sentences, 4), dtype=np.int32)
        normalize, attend = (cl.Kernel(self.program, name) for name in ("normalize_rows", "attend"))

        def launch(kernel: cl.Kernel, grid: tuple[int, int], *arguments: Any) -> None:
            commands.launch(kernel, grid, (1, 1) if self.on_cpu else None, *arguments)

        launch(normalize, (rows, 1), x, *self.first_norm)
        for project, join, first_norm, up, down, second_norm in self.blocks:
            gemm(x, **project, out=qkv)
            launch(attend, (self.heads, len(tiles)), context, qkv, tiles)
            gemm(context, **join, c=x, out=x)
            launch(normalize, (rows, 1), x, *first_norm)
            gemm(x, **up, activation="gelu", out=inner)
            gemm(inner, **down, c=x, out=x)
            launch(normalize, (rows, 1), x, *second_norm)
        shares = zeros((sentences, rows))
        return Pass(commands, x, tiles, shares, gemm(shares, x))

    def _encode(self, sentences: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        # A command buffer has fixed shapes. Rounding the rows up by a few percent lets it recur.
        total = sum(map(len, sentences))
        step = max(2, 1 << max(0, total.bit_length() - 6))
        run = self.record(-(-total // step) * step, len(sentences))
        x, shares = np.zeros(run.x.shape, np.float32), np.zeros(run.shares.shape, np.float32)
        tiles, start = [], 0
        for index, ids in enumerate(sentences):
            end = start + len(ids)
            np.add(self.words[ids], self.positions[: len(ids)], out=x[start:end])
            shares[index, start:end] = 1 / len(ids)
            tiles += [(first, start, end, 0) for first in range(start, end, self.queries)]
            start = end
        tiles += [(0, 0, 0, 0)] * (len(run.tiles) - len(tiles))
        for array, values in (run.x, x), (run.shares, shares), (run.tiles, np.int32(tiles)):
            array.set(values, async_=True)
        run.commands.run()
        means = run.means.get()
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def __call__(self, sentences: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """One vector of length one for each sentence of token ids."""
        batches = (sentences[i : i + BATCH] for i in range(0, len(sentences), BATCH))
        return np.concatenate([self._encode(batch) for batch in batches])
