"""examples/bert.py against BERT in float64 NumPy, on a tiny model with random weights."""

import numpy as np
import pytest

from tests.support import ROOT, activate, random

CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "layer_norm_eps": 1e-12,
}
LAYER = "encoder.layer.0"
LINEARS = {
    **{f"{LAYER}.attention.self.{part}": (32, 32) for part in ("query", "key", "value")},
    f"{LAYER}.attention.output.dense": (32, 32),
    f"{LAYER}.intermediate.dense": (48, 32),
    f"{LAYER}.output.dense": (32, 48),
}
NORMS = "embeddings", f"{LAYER}.attention.output", f"{LAYER}.output"


def random_weights(rng):
    weights = {
        f"embeddings.{name}_embeddings.weight": random(rng, (50, 32))
        for name in ("word", "position", "token_type")
    }
    for name, shape in LINEARS.items():
        weights |= {f"{name}.weight": random(rng, shape) / 4, f"{name}.bias": random(rng, shape[0])}
    for name in NORMS:
        weights |= {f"{name}.LayerNorm.{part}": random(rng, 32) for part in ("weight", "bias")}
    return weights


def bert(weights, ids):
    def linear(name, x):
        return x @ weights[f"{LAYER}.{name}.weight"].T + weights[f"{LAYER}.{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": [0]}
    tables = (weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    x = norm(NORMS[0], sum(table.astype(float) for table in tables))
    q, k, v = (
        linear(f"attention.self.{part}", x).reshape(-1, 2, 16) for part in ("query", "key", "value")
    )
    scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / 4)
    context = np.einsum("hqk,khd->qhd", scores / scores.sum(2, keepdims=True), v)
    x = norm(NORMS[1], x + linear("attention.output.dense", context.reshape(-1, 32)))
    x = norm(
        NORMS[2], x + linear("output.dense", activate(linear("intermediate.dense", x), "gelu"))
    )
    return x.mean(0) / np.linalg.norm(x.mean(0))


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_sentences_of_any_length_do_not_see_each_other(rng, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from bert import Encoder

    weights = random_weights(rng)
    encoder = Encoder(CONFIG, weights)
    for lengths in (1, 16, 35, 17), (35, 1, 17, 16):  # The second reuses the first's recording.
        sentences = [rng.integers(0, 50, length).tolist() for length in lengths]
        expected = [bert(weights, ids) for ids in sentences]
        np.testing.assert_allclose(encoder(sentences), expected, atol=1e-5)
