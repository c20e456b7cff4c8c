"""GGUF files of Llamas with random weights, for the example's tests and its benchmark."""

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "examples"))

from gguf_writer import write


def write_random(
    path,
    format_of,
    *,
    blocks,
    hidden,
    inner,
    heads,
    kv_heads,
    head_size,
    words,
    settings=None,
    tensors=None,
):
    """`settings` and `tensors` add to the usual ones, or replace them."""
    rng = np.random.default_rng(0)

    def matrix(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) / columns**0.5

    def gain():
        return np.append(rng.uniform(-1.5, 1.5, hidden - 1), 0)

    made = {"token_embd": matrix(words, hidden), "output_norm": gain()}
    for block in range(blocks):
        parts = {
            "attn_norm": gain(),
            "attn_q": 2 * matrix(heads * head_size, hidden),
            "attn_k": matrix(kv_heads * head_size, hidden),
            "attn_v": matrix(kv_heads * head_size, hidden),
            "attn_output": matrix(hidden, heads * head_size),
            "ffn_norm": gain(),
            "ffn_gate": matrix(inner, hidden),
            "ffn_up": matrix(inner, hidden),
            "ffn_down": matrix(hidden, inner),
        }
        made |= {f"blk.{block}.{name}": values for name, values in parts.items()}
    usual = {
        "llama.block_count": blocks,
        "llama.context_length": 2048,
        "llama.embedding_length": hidden,
        "llama.feed_forward_length": inner,
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": kv_heads,
        "llama.attention.key_length": head_size,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    named = [(f"{name}.weight", values) for name, values in (made | (tensors or {})).items()]
    write(path, usual | (settings or {}), named, format_of)
    return path
