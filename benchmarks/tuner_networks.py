"""Networks to tune. Each function packs its weights anew and records one run.

EXAMPLES are those of examples/, which download their models. NETWORKS have the same products with
random weights and no other layers, and run on any queue.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from figures import ROOT

import clgemm
from clgemm.weights.formats import format_named
from clgemm.weights.samples import random_blocks

sys.path.insert(0, str(ROOT / "examples"))
_RNG = np.random.default_rng(0)


def _random(queue: cl.CommandQueue, *shape: int) -> Any:
    """Scaled so that values keep their size from layer to layer."""
    values = _RNG.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5)
    return cl_array.to_device(queue, values)


def minilm(queue: cl.CommandQueue, sentences: int = 4, tokens: int = 12) -> clgemm.CommandBuffer:
    commands, rows = clgemm.CommandBuffer(queue), sentences * tokens
    x, heads = _random(queue, rows, 384), _random(queue, 12 * sentences, tokens, 32)

    def dense(x: Any, outputs: int, activation: str | None = None) -> Any:
        weights = clgemm.pack(_random(queue, x.shape[1], outputs), queue=queue)
        return clgemm.gemm(x, weights, activation=activation, queue=commands)

    for _ in range(6):
        dense(x, 1152)
        scores = clgemm.gemm(heads, heads.transpose((0, 2, 1)), queue=commands)
        clgemm.gemm(scores, heads, queue=commands)
        x = dense(dense(dense(x, 384), 1536, "gelu"), 384)
    return commands


def smollm(queue: cl.CommandQueue, rows: int = 1) -> clgemm.CommandBuffer:
    commands, x = clgemm.CommandBuffer(queue), _random(queue, rows, 576)

    def dense(x: Any, outputs: int, format: str = "q4_0") -> Any:
        blocks = random_blocks(_RNG, format_named(format), outputs, x.shape[1])
        weights = clgemm.pack_gguf(blocks, format, queue, int8_rows=True)
        return clgemm.gemm(x, weights, queue=commands)

    for _ in range(30):
        dense(x, 960)
        y = dense(x, 576)
        dense(y, 1536)
        dense(dense(y, 1536), 576)
    dense(x[:1], 49152, "q8_0")
    return commands


def resnet(queue: cl.CommandQueue) -> clgemm.CommandBuffer:
    commands = clgemm.CommandBuffer(queue)

    def layer(x: Any, side: int, outputs: int, stride: int = 1) -> Any:
        w = clgemm.pack_conv2d(_random(queue, side, side, x.shape[3], outputs), queue=queue)
        options: dict[str, Any] = {"stride": stride, "padding": side // 2, "activation": "relu"}
        return clgemm.conv2d(x, w, queue=commands, **options)

    layer(_random(queue, 1, 224, 224, 3), 7, 64, 2)
    x = _random(queue, 1, 56, 56, 64)
    for channels in (64, 128, 256, 512):
        stride = channels // x.shape[3]
        if stride > 1:
            layer(x, 1, channels, stride)
        for index in range(4):
            x = layer(x, 3, channels, 1 if index else stride)
    return commands


def embed(queue: cl.CommandQueue) -> clgemm.CommandBuffer:
    from embed import SENTENCES, load, tokenize

    encoder, tokens = load(), tokenize(SENTENCES)
    encoder(tokens)
    return encoder.record(-(-sum(map(len, tokens)) // 2) * 2, len(tokens)).commands


def classify(queue: cl.CommandQueue) -> clgemm.CommandBuffer:
    from classify import MODEL, Network
    from vision_models import Model

    network = Network(Model(MODEL), shape := (1, 224, 224, 3))
    network(_RNG.standard_normal(shape, np.float32))
    return network.commands


def generate(queue: cl.CommandQueue) -> clgemm.CommandBuffer:
    """One token, from the file that the variable GGUF names."""
    from gguf_file import ModelFile
    from llama import Llama

    network = Llama(ModelFile(Path(os.environ["GGUF"])), 64)
    network([1], 0)
    return network.recordings[1][1]


EXAMPLES = {"embed": embed, "classify": classify, "generate": generate}
NETWORKS: dict[str, Callable[[cl.CommandQueue], clgemm.CommandBuffer]] = {
    "minilm": minilm,
    "smollm": smollm,
    "resnet": resnet,
}
