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

QUERIES = 4  # see llama.cl
CPU_DRIVERS = "Portable Computing Language", "Intel(R) OpenCL"


class Block(NamedTuple):
    """The matrices of a list stand side by side. Each gain follows the product before it."""

    qkv: list[clgemm.PackedMatrix]
    keys: cl_array.Array
    values: cl_array.Array
    output: clgemm.PackedMatrix
    output_gain: cl_array.Array
    gate_up: list[clgemm.PackedMatrix]
    down: clgemm.PackedMatrix
    down_gain: cl_array.Array


def gain_of(file: ModelFile, name: str) -> np.ndarray:
    """llama.cl divides by it, so a zero becomes a number too small to change any sum."""
    gain = file.floats(name)
    return np.where(np.abs(gain) < 1e-18, np.float32(1e-18), gain)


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
        on_cpu = bool(self.queue.device.type & cl.device_type.CPU)
        self.lanes = lanes or (1 if on_cpu else min(128, self.queue.device.max_work_group_size))
        self.span = max(64, 2 * self.lanes)
        self.chunk = 128 if on_cpu else 512  # tokens of a prompt that are read at once
        names = [f"blk.{i}." for i in range(file.get("llama.block_count"))]
        norms = [f"{name}attn_norm" for name in names] + ["output_norm"]
        self.first_gain = gain_of(file, norms[0])
        self.blocks = list(map(self._block, names, norms[1:]))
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

    def _side_by_side(self, *names: str) -> list[clgemm.PackedMatrix]:
        alike = groupby(names, lambda name: self.file.tensors[name].tensor_type)
        return [self._pack(*group) for _, group in alike]

    def _block(self, prefix: str, next_norm: str) -> Block:
        cache = -(-self.capacity // self.span), self.file.kv_heads, self.span * self.file.head_size
        return Block(
            qkv=self._side_by_side(f"{prefix}attn_q", f"{prefix}attn_k", f"{prefix}attn_v"),
            keys=self._upload(np.zeros(cache, np.float16)),
            values=self._upload(np.zeros(cache, np.float16)),
            output=self._pack(f"{prefix}attn_output"),
            output_gain=self._upload(gain_of(self.file, f"{prefix}ffn_norm")),
            gate_up=self._side_by_side(f"{prefix}ffn_gate", f"{prefix}ffn_up"),
            down=self._pack(f"{prefix}ffn_down"),
            down_gain=self._upload(gain_of(self.file, next_norm)),
        )

    def _build(self, queries: int) -> cl.Program:
        file, driver = self.file, self.queue.device.platform.name
        options = {
            "HIDDEN": file.hidden,
            "INNER": file.inner,
            "HEADS": file.heads,
            "KV_HEADS": file.kv_heads,
            "HEAD_SIZE": file.head_size,
            "EPSILON": f"{file.get('llama.attention.layer_norm_rms_epsilon'):e}f",
            "LANES": self.lanes,
            "WIDTH": gcd(16, file.head_size, self.span // self.lanes),
            "SPAN": self.span,
            "QUERIES": queries,
            "CAN_PREFETCH": int(self.lanes == 1 and driver in CPU_DRIVERS),
        }
        flags = [f"-D{name}={value}" for name, value in options.items()]
        source = Path(__file__).with_suffix(".cl").read_text()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers report success.
            return cl.Program(self.queue.context, source).build(["-w", *flags])

    def record(self, count: int) -> tuple[cl_array.Array, clgemm.CommandBuffer]:
        """The input for `count` tokens' embeddings, and the commands that make logits of it."""
        file, commands = self.file, clgemm.CommandBuffer(self.queue)
        queries = file.sharers if count == 1 else QUERIES
        gemm = partial(clgemm.gemm, queue=commands)
        kernels = {kernel.function_name: kernel for kernel in self.programs[queries].all_kernels()}

        def launch(name: str, groups: tuple[int, int], *arguments: object) -> None:
            size = groups[0] * self.lanes, groups[1]
            commands.launch(kernels[name], size, (self.lanes, 1), *arguments)

        def project(matrices: list[clgemm.PackedMatrix], out: cl_array.Array) -> None:
            first = 0
            for matrix in matrices:
                gemm(gained, matrix, out=out[:, first : first + matrix.shape[1]])
                first += matrix.shape[1]

        gained, residual = self._rows(count, file.hidden), self._rows(count, file.hidden)
        qkv = self._rows(count, (file.heads + 2 * file.kv_heads) * file.head_size)
        context = self._rows(count, file.heads * file.head_size)
        both, active = self._rows(count, 2 * file.inner), self._rows(count, file.inner)
        gain = self._upload(self.first_gain)
        for block in self.blocks:
            project(block.qkv, qkv)
            state = residual, gained, gain, block.keys, block.values, qkv, self.turns, self.start
            if count > 1:
                launch("prepare", (count, file.kv_heads), *state)
            groups = -(-count * file.sharers // queries), file.kv_heads
            launch("attend", groups, *state, context, np.int32(count))
            gemm(context, block.output, residual, gate=block.output_gain, out=gained)
            project(block.gate_up, both)
            launch("activate", (count, 1), residual, gained, block.output_gain, both, active)
            gemm(active, block.down, residual, gate=block.down_gain, out=gained)
            gain = block.down_gain
        last = self._rows(1, file.hidden)
        launch("normalize_row", (1, 1), residual, gained, gain, last, np.int32(count - 1))
        gemm(last, self.head, out=self.logits)
        return gained, commands

    def __call__(self, tokens: Sequence[int], start: int) -> np.ndarray:
        """The logits of the token after `tokens`, which follow the first `start` in the cache."""
        if not 0 <= start < start + len(tokens) <= self.capacity:
            raise ModelError(f"{len(tokens)} tokens from {start} must lie in 0 to {self.capacity}")
        copies = []  # pyopencl waits for a copy when its event is dropped.
        for first in range(0, len(tokens), self.chunk):
            chunk = list(tokens[first : first + self.chunk])
            if len(chunk) not in self.recordings:
                self.recordings[len(chunk)] = self.record(len(chunk))
            gained, commands = self.recordings[len(chunk)]
            # The queue is in order, and bare copies take Python less time than Array.set.
            inputs = (
                self.file.floats("token_embd", chunk) * self.first_gain,
                np.array([start + first], np.int32),
            )
            for target, values in zip((gained, self.start), inputs, strict=True):
                copies.append(cl.enqueue_copy(self.queue, target.data, values, is_blocking=False))
            commands.run()
        logits = np.empty(self.logits.size, np.float32)
        cl.enqueue_copy(self.queue, logits, self.logits.data)
        return logits

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """Yields the likeliest next token, until the capacity is reached."""
        tokens, start = prompt, 0
        while start + len(tokens) < self.capacity:
            token = int(self(tokens, start).argmax())
            yield token
            tokens, start = [token], start + len(tokens)
