"""examples/generate.py's network against its speed targets, beside llama.cpp on the same cores.

scripts/python benchmarks/language.py [q4_0] [q4_k_m] [random_weights]

The first two are for CPU devices. They download SmolLM2-135M, and need the `examples` extra and a
llama-cpp-python that is built for this machine. `random_weights` times a model of the same shape
on any device, and needs only gguf.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import figures  # first: it sets up the import path
import numpy as np

import clgemm
from clgemm.bench.timer import Contestant
from clgemm.weights.formats import format_named
from clgemm.weights.samples import random_blocks
from tests.random_llama import write_random
from tests.support import random, to_device

# isort: split
from gguf_file import ModelFile
from llama import Llama

Network = Callable[[list[int], int], np.ndarray]


class Work(NamedTuple):
    context: int  # tokens that are in the cache already
    steps: int
    tokens: int  # in each step
    target: float  # times llama.cpp's speed


WORK = {
    "generating 32 tokens": Work(16, 32, 1, 1.5),
    "a prompt of 128": Work(0, 1, 128, 2),
    "a prompt of 512": Work(0, 1, 512, 2),
    "generating after 1,024 tokens": Work(1024, 32, 1, 1.2),
}
CAPACITY = 1056
# Each row takes the faster of these.
PEER_SETTINGS = {
    "flash attention": {"flash_attn_type": 1},
    "plain attention": {"flash_attn_type": 0},
}
SMOLLM2 = {"blocks": 30, "hidden": 576, "inner": 1536, "words": 49152}
SMOLLM2 |= {"heads": 9, "kv_heads": 3, "head_size": 64}

queue, rng = clgemm.default_queue(), np.random.default_rng(0)
TEXT = rng.integers(100, 40000, 1024).tolist()


def perform(network: Network, work: Work) -> None:
    """Each step ends with the next token on the host."""
    tokens = TEXT[: work.tokens]
    for step in range(work.steps):
        tokens = [int(network(tokens, work.context + step).argmax())]


def speeds(networks: dict[str, Network], work: Work) -> dict[str, float]:
    """Tokens a second."""
    for network in networks.values() if work.context else ():
        network(TEXT[: work.context], 0)
    field = {
        name: Contestant(partial(perform, network, work), spins=True)
        for name, network in networks.items()
    }
    seconds = figures.race(3 if work.tokens > 128 else 7, **field)
    return {name: work.steps * work.tokens / time for name, time in seconds.items()}


def products(matrices: list[clgemm.PackedMatrix]) -> Contestant:
    commands = clgemm.CommandBuffer(queue)
    shapes = {matrix.shape for matrix in matrices}
    rows = {shape: [to_device(queue, random(rng, (1, size))) for size in shape] for shape in shapes}
    for matrix in matrices:
        a, out = rows[matrix.shape]
        clgemm.gemm(a, matrix, out=out, queue=commands)
    return figures.on_device(commands.run)


def weight_products(network: Llama) -> None:
    """The one product has the type and the depth of the feed-forward weights."""
    matrices = [m for b in network.blocks for m in (*b.qkv, b.output, *b.gate_up, b.down)]
    matrices.append(network.head)
    size, like = sum(matrix.nbytes for matrix in matrices), network.blocks[0].gate_up[0]
    blocks = random_blocks(rng, format_named(like.format), like.shape[1], like.shape[0])
    tall = np.tile(blocks, (round(size / like.nbytes), 1))
    whole = clgemm.pack_gguf(tall, like.format, int8_rows=True)
    seconds = figures.race(9, apart=products(matrices), whole=products([whole]))
    apart, together = size / seconds["apart"] / 1e9, whole.nbytes / seconds["whole"] / 1e9
    label = f"  {len(matrices)} weight products: {apart:.0f} GB/s, x one product's {together:.0f}"
    figures.report(label, apart / together, 0.7)


def beside_llama_cpp(kind: str) -> None:
    from check_generate import smollm2
    from llama_peer import Peer

    path, threads = smollm2(kind), queue.device.max_compute_units
    ours = Llama(ModelFile(path), CAPACITY)
    peers = {
        name: Peer(path, CAPACITY, threads, **fields) for name, fields in PEER_SETTINGS.items()
    }
    theirs = peers["flash attention"](TEXT[:16], 0)
    if np.linalg.norm(ours(TEXT[:16], 0) - theirs) > 0.2 * np.linalg.norm(theirs):
        sys.exit(f"the logits of {kind} are not llama.cpp's; run examples/check_generate.py")
    print(f"SmolLM2-135M in {kind}, in tokens a second")
    for name, work in WORK.items():
        speed = speeds({"ours": ours, **peers}, work)
        best = max(peers, key=speed.__getitem__)
        label = f"  {name}: {speed['ours']:.0f}, x llama.cpp's {speed[best]:.0f} ({best})"
        figures.report(label, speed["ours"] / speed[best], work.target)
    weight_products(ours)


def q4_0() -> None:
    beside_llama_cpp("Q4_0")


def q4_k_m() -> None:
    beside_llama_cpp("Q4_K_M")


def random_weights() -> None:
    def format_of(name: str) -> str:
        return "q8_0" if name.startswith("token_embd") else "q4_0"  # as llama-quantize chooses

    with TemporaryDirectory() as folder:
        file = ModelFile(write_random(Path(folder, "random.gguf"), format_of, **SMOLLM2))
        networks = {"int8 rows": Llama(file, CAPACITY), "float rows": Llama(file, CAPACITY, False)}
        print("Random weights of SmolLM2-135M's shape in Q4_0, in tokens a second")
        for name, work in WORK.items():
            for rows, speed in speeds(networks, work).items():
                figures.report(f"  {name}, {rows}", speed)


if __name__ == "__main__":
    figures.run_sections(q4_0, q4_k_m, random_weights)
