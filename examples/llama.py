"""A Llama network on the device. Each step of it is one run of a command buffer."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from math import gcd
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from gguf_file import ModelError, ModelFile

import clgemm

SPAN, QUERIES = 64, 4  # see llama.cl


class Block(NamedTuple):
    attention_gain: cl_array.Array
    qkv: list[clgemm.PackedMatrix]  # side by side
    keys: cl_array.Array
    values: cl_array.Array
    output: clgemm.PackedMatrix
    feed_gain: cl_array.Array
    gate: clgemm.PackedMatrix
    up: clgemm.PackedMatrix
    down: clgemm.PackedMatrix


def rotations(file: ModelFile, positions: int) -> np.ndarray:
    """[positions, pairs, 2]: the cosine and sine by which each pair of a head is turned."""
    turned = file.get("llama.rope.dimension_count", file.head_size)
    pairs = np.arange(0, file.head_size, 2)
    speeds = file.get("llama.rope.freq_base", 1e4) ** -(pairs / turned) * (pairs < turned)
    if "rope_freqs" in file.tensors:
        speeds[: turned // 2] /= file.floats("rope_freqs")
    if file.get("llama.rope.scaling.type", "linear") == "linear":
        speeds /= file.get("llama.rope.scaling.factor", file.get("llama.rope.scale_linear", 0)) or 1
    angles = np.outer(np.arange(positions), speeds)
    return np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)


class Llama:
    def __init__(
        self, file: ModelFile, capacity: int, int8_rows: bool = True, lanes: int | None = None
    ) -> None:
        """`capacity` is the most tokens that prompt and answer may have together."""
        if capacity > (limit := file.get("llama.context_length")):
            raise ModelError(f"prompt and answer have {capacity} tokens; use at most {limit}")
        self.file, self.capacity, self.int8_rows = file, capacity, int8_rows
        self.queue = clgemm.default_queue()
        self.epsilon = np.float32(file.get("llama.attention.layer_norm_rms_epsilon"))
        on_cpu = bool(self.queue.device.type & cl.device_type.CPU)
        self.lanes = lanes or (1 if on_cpu else 32)
        self.chunk = 128 if on_cpu else 512  # tokens of a prompt that are read at once
        self.blocks = [self._block(f"blk.{i}.") for i in range(file.get("llama.block_count"))]
        self.last_gain = self._upload(file.floats("output_norm"))
        self.head = self._pack("output" if "output" in file.tensors else "token_embd")
        self.turns = self._upload(rotations(file, capacity))
        self.start = self._upload(np.zeros(1, np.int32))
        self.logits = self._rows(1, file.words)
        self.programs = {queries: self._build(queries) for queries in {file.sharers, QUERIES}}
        self.recordings: dict[int, tuple[cl_array.Array, clgemm.CommandBuffer]] = {}

    def _upload(self, array: np.ndarray) -> cl_array.Array:
        return cl_array.to_device(self.queue, array)

    def _rows(self, count: int, width: int) -> cl_array.Array:
        return cl_array.empty(self.queue, (count, width), np.float32)

    def _pack(self, *names: str) -> clgemm.PackedMatrix:
        """Tensors of one type, as one matrix."""
        tensors = [self.file.tensors[name] for name in names]
        data, kind = np.concatenate([tensor.data for tensor in tensors]), tensors[0].tensor_type
        rounds = self.int8_rows and kind.name not in ("F32", "F16", "BF16")
        return clgemm.pack_gguf(data, kind, int8_rows=rounds, queue=self.queue)

    def _block(self, prefix: str) -> Block:
        names = (f"{prefix}attn_{part}" for part in "qkv")
        alike = groupby(names, lambda name: self.file.tensors[name].tensor_type)
        cache = -(-self.capacity // SPAN), self.file.kv_heads, SPAN * self.file.head_size
        return Block(
            attention_gain=self._upload(self.file.floats(f"{prefix}attn_norm")),
            qkv=[self._pack(*group) for _, group in alike],
            keys=self._upload(np.zeros(cache, np.float16)),
            values=self._upload(np.zeros(cache, np.float16)),
            output=self._pack(f"{prefix}attn_output"),
            feed_gain=self._upload(self.file.floats(f"{prefix}ffn_norm")),
            gate=self._pack(f"{prefix}ffn_gate"),
            up=self._pack(f"{prefix}ffn_up"),
            down=self._pack(f"{prefix}ffn_down"),
        )

    def _build(self, queries: int) -> cl.Program:
        file = self.file
        options = (
            f"-w -DHIDDEN={file.hidden} -DHEADS={file.heads} -DKV_HEADS={file.kv_heads} "
            f"-DHEAD_SIZE={file.head_size} -DSPAN={SPAN} -DQUERIES={queries} -DLANES={self.lanes} "
            f"-DWIDTH={gcd(16, file.head_size, SPAN // self.lanes)}"
        )
        source = Path(__file__).with_suffix(".cl").read_text()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers report success.
            return cl.Program(self.queue.context, source).build(options)

    def record(self, count: int) -> tuple[cl_array.Array, clgemm.CommandBuffer]:
        """The input for `count` tokens' embeddings, and the commands that make logits of it."""
        file, commands = self.file, clgemm.CommandBuffer(self.queue)
        queries = file.sharers if count == 1 else QUERIES
        gemm = partial(clgemm.gemm, queue=commands)
        kernels = {kernel.function_name: kernel for kernel in self.programs[queries].all_kernels()}

        def launch(name: str, groups: tuple[int, int], *arguments: object) -> None:
            size = groups[0] * self.lanes, groups[1]
            commands.launch(kernels[name], size, (self.lanes, 1), *arguments)

        def normalize(out: cl_array.Array, gain: cl_array.Array) -> cl_array.Array:
            """Fills `out` from the last rows of x."""
            first_row = np.int32(count - len(out))
            launch("normalize_rows", (len(out), 1), out, x, gain, first_row, self.epsilon)
            return out

        x, normal = self._rows(count, file.hidden), self._rows(count, file.hidden)
        qkv = self._rows(count, (file.heads + 2 * file.kv_heads) * file.head_size)
        context = self._rows(count, file.heads * file.head_size)
        up, gated = (self._rows(count, file.inner) for _ in range(2))
        for block in self.blocks:
            normalize(normal, block.attention_gain)
            first = 0
            for weights in block.qkv:
                gemm(normal, weights, out=qkv[:, first : first + weights.shape[1]])
                first += weights.shape[1]
            state = block.keys, block.values, qkv, self.turns, self.start
            if count > 1:
                launch("remember", (count, file.kv_heads), *state)
            groups = -(-count * file.sharers // queries), file.kv_heads
            launch("attend", groups, *state, context, np.int32(count))
            gemm(context, block.output, x, out=x)
            normalize(normal, block.feed_gain)
            gemm(normal, block.up, out=up)
            gemm(normal, block.gate, activation="swish", gate=up, out=gated)
            gemm(gated, block.down, x, out=x)
        gemm(normalize(self._rows(1, file.hidden), self.last_gain), self.head, out=self.logits)
        return x, commands

    def __call__(self, tokens: Sequence[int], start: int) -> np.ndarray:
        """The logits of the token after `tokens`, which follow the first `start` in the cache."""
        if not 0 <= start < start + len(tokens) <= self.capacity:
            raise ModelError(f"{len(tokens)} tokens from {start} must lie in 0 to {self.capacity}")
        for first in range(0, len(tokens), self.chunk):
            chunk = list(tokens[first : first + self.chunk])
            if len(chunk) not in self.recordings:
                self.recordings[len(chunk)] = self.record(len(chunk))
            x, commands = self.recordings[len(chunk)]
            x.set(self.file.floats("token_embd", chunk), async_=True)
            self.start.set(np.array([start + first], np.int32), async_=True)
            commands.run()
        return self.logits.get()[0]

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """Yields the likeliest next token, until the capacity is reached."""
        tokens, start = prompt, 0
        while start + len(tokens) < self.capacity:
            token = int(self(tokens, start).argmax())
            yield token
            tokens, start = [token], start + len(tokens)
