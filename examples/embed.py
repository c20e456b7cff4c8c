"""Sentence embeddings with all-MiniLM-L6-v2. Ranks the other sentences by likeness to the first."""

import click
import hub
import numpy as np
from layers import DeviceLayers, NumpyLayers
from tokenizers import Tokenizer

from clgemm.bench.timer import Contestant, time_interleaved

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = (
    "How do I make matrix multiplication fast on a phone?",
    "Keeping a tile of sums in registers speeds up GEMM on mobile GPUs.",
    "The recipe calls for two eggs and a cup of flour.",
    "Smartphones throttle their graphics processors when they get hot.",
)
MAX_TOKENS = 256  # where sentence-transformers cuts this model's input
BATCH = 32


class Encoder:
    def __init__(self, layers, model=MODEL):
        config, weights = hub.load(model, model_type="bert", hidden_act="gelu")
        self.layers, self.heads = layers, config["num_attention_heads"]
        self.tokenizer = Tokenizer.from_file(hub.fetch(model, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

        def linear(*names):
            matrix = np.concatenate([weights[f"{name}.weight"] for name in names])
            bias = np.concatenate([weights[f"{name}.bias"] for name in names])
            return {"b": layers.pack(matrix.T), "bias": layers.upload(bias)}

        def norm(name):
            gain, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
            return layers.upload(gain), layers.upload(shift), config["layer_norm_eps"]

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
        # RMS normalisation with this gain gives vectors of length one.
        width = config["hidden_size"]
        self.unit_norm = layers.upload(np.full(width, width**-0.5, np.float32)), None, 1e-12

    def __call__(self, sentences):
        """One vector of length one for each sentence."""
        batches = (sentences[i : i + BATCH] for i in range(0, len(sentences), BATCH))
        return np.concatenate([self.encode(list(batch)) for batch in batches])

    def encode(self, sentences):
        layers, gemm, tokens = self.layers, self.layers.gemm, self.tokenizer.encode_batch(sentences)
        real = np.array([t.attention_mask for t in tokens], np.float32)
        (batch, length), width = real.shape, self.words.shape[1]
        embedded = self.words[np.array([t.ids for t in tokens])] + self.positions[:length]
        mask = layers.upload(np.where(real, np.float32(0), -np.inf)[:, None, None])
        shares = layers.upload((real / real.sum(1, keepdims=True))[:, None])

        # Heads are views of these two arrays: nothing is copied to split or join them.
        qkv, context = (layers.empty((batch * length, count * width)) for count in (3, 1))
        split = qkv.reshape(batch, length, 3, self.heads, -1)
        q, v = (split[:, :, part].transpose((0, 2, 1, 3)) for part in (0, 2))
        k = split[:, :, 1].transpose((0, 2, 3, 1))
        heads = context.reshape(batch, length, self.heads, -1).transpose((0, 2, 1, 3))

        x = layers.normalize(layers.upload(embedded.reshape(-1, width)), *self.first_norm)
        for project, join, first_norm, up, down, second_norm in self.blocks:
            gemm(x, **project, out=qkv)
            gemm(layers.softmax_of_product(q, k, mask, alpha=q.shape[-1] ** -0.5), v, out=heads)
            x = layers.normalize(gemm(context, **join, c=x), *first_norm)
            x = layers.normalize(gemm(gemm(x, **up, activation="gelu"), **down, c=x), *second_norm)
        means = gemm(shares, x.reshape(batch, length, width))
        return layers.download(layers.normalize(means, *self.unit_norm))[:, 0]


@click.command(help=__doc__)
@click.argument("sentences", nargs=-1)
@click.option("--model", default=MODEL, show_default=True, help="A name on the hub, or a folder.")
def main(sentences, model):
    sentences = sentences or SENTENCES
    device, host = Encoder(DeviceLayers(), model), Encoder(NumpyLayers(), model)
    vectors = device(sentences)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{likeness:6.3f}  {sentence}")
    contestants = {
        "clgemm": Contestant(lambda: device(sentences)),
        "NumPy": Contestant(lambda: host(sentences), spins=True),
    }
    for name, timing in time_interleaved(contestants, turn=0.1).items():
        rate = len(sentences) / timing.seconds
        print(f"{name}: {timing.seconds * 1e3:.1f} ms, {rate:.0f} sentences/s")


if __name__ == "__main__":
    main()
