"""Answers a prompt with SmolLM2-135M-Instruct, on quantized weights."""

import time

import click
import hub
import numpy as np
from layers import DeviceLayers
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from clgemm import gemm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
PROMPT = "Explain in two sentences why the sky is blue."
CHUNK = 256  # prompt tokens read at once, which bounds the attention scores


class Llama:
    def __init__(self, layers, capacity, format="q8_0", model=MODEL):
        """`capacity` is the most tokens that prompt and answer may have together."""
        config, weights = hub.load(
            model, model_type="llama", tie_word_embeddings=True, rope_scaling=None
        )
        if capacity > (limit := config["max_position_embeddings"]):
            raise click.UsageError(f"prompt and answer have {capacity} tokens; use at most {limit}")
        self.layers, self.end = layers, config["eos_token_id"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.size, self.inner = config["hidden_size"] // self.heads, config["intermediate_size"]
        self.words = weights["model.embed_tokens.weight"]

        def linear(*names):
            matrix = np.concatenate([weights[f"{name}.weight"] for name in names])
            return layers.pack(matrix.astype(np.float32).T, format)

        def norm(name):
            return layers.upload(weights[f"{name}.weight"]), None, config["rms_norm_eps"]

        def cache():
            """A row of queries, keys and values for each token, and attention's views of them.

            Query heads that share a key head are a batch dimension, along which keys broadcast.
            """
            heads, kv_heads, size = self.heads, self.kv_heads, self.size
            rows = layers.empty((capacity, (heads + 2 * kv_heads) * size))
            q = (
                rows[:, : heads * size]
                .reshape(capacity, kv_heads, -1, size)
                .transpose((1, 2, 0, 3))
            )
            each = rows.reshape(capacity, -1, 1, size)
            k = each[:, heads:-kv_heads].transpose((1, 2, 3, 0))
            return rows, q, k, each[:, -kv_heads:].transpose((1, 2, 0, 3))

        self.blocks = [
            (
                norm(f"{name}.input_layernorm"),
                linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
                cache(),
                linear(f"{name}.self_attn.o_proj"),
                norm(f"{name}.post_attention_layernorm"),
                linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"),
                linear(f"{name}.mlp.down_proj"),
            )
            for name in (f"model.layers.{i}" for i in range(config["num_hidden_layers"]))
        ]
        self.last_norm, self.head = norm("model.norm"), linear("model.embed_tokens")
        speeds = config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size)
        angles = np.outer(np.arange(capacity), speeds)
        self.turns = layers.upload(np.hstack([np.cos(angles), np.sin(angles)]))

    def __call__(self, tokens, start):
        """The logits of the token after `tokens`, which follow the first `start` in the cache."""
        layers, heads, kv_heads, size = self.layers, self.heads, self.kv_heads, self.size
        count, end = len(tokens), start + len(tokens)
        x = layers.upload(self.words[tokens])
        mask = layers.upload(np.triu(np.full((count, end), -np.inf), start + 1))
        # Making a pyopencl array takes as long as a launch, so the blocks share these.
        normal, context = layers.empty(x.shape), layers.empty(x.shape)
        both, gated = (layers.empty((count, parts * self.inner)) for parts in (2, 1))
        joined = context.reshape(count, kv_heads, -1, size).transpose((1, 2, 0, 3))
        for first_norm, project, (cache, q, k, v), join, second_norm, up, down in self.blocks:
            gemm(layers.normalize(x, *first_norm, normal), project, out=cache[start:end])
            layers.rotate(cache, self.turns, heads + kv_heads, start, count)
            scores = layers.softmax_of_product(
                q[:, :, start:end], k[..., :end], mask, alpha=size**-0.5
            )
            gemm(scores, v[:, :, :end], out=joined)
            gemm(context, join, x, out=x)
            gemm(layers.normalize(x, *second_norm, normal), up, out=both)
            gemm(layers.gate(both, gated), down, x, out=x)
        return gemm(layers.normalize(x, *self.last_norm)[-1], self.head).get()

    def generate(self, prompt, limit):
        """Yields the likeliest next token, up to `limit` times."""
        for start in range(0, len(prompt), CHUNK):
            logits = self(prompt[start : start + CHUNK], start)
        last = len(prompt) + limit - 1
        for position in range(len(prompt), last + 1):
            yield (token := int(logits.argmax()))
            if token == self.end or position == last:
                return
            logits = self([token], position)


@click.command(help=__doc__)
@click.argument("prompt", default=PROMPT)
@click.option("--format", type=click.Choice(["q8_0", "q4_0"]), default="q8_0", show_default=True)
@click.option("--tokens", type=click.IntRange(1), default=128, help="The longest answer.")
@click.option("--model", default=MODEL, show_default=True, help="A name on the hub, or a folder.")
def main(prompt, format, tokens, model):
    tokenizer = Tokenizer.from_file(hub.fetch(model, "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(prompt)).ids
    network = Llama(DeviceLayers(), len(prompt) + tokens, format, model)
    list(
        network.generate(prompt, min(2, tokens))
    )  # Builds the kernels, which the timings should leave out.
    stream, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    for token in network.generate(prompt, tokens):
        times.append(time.perf_counter())
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    reading, *writing = np.diff(times)
    print(f"\nprompt: {len(prompt)} tokens, {len(prompt) / reading:.0f} tokens/s")
    if writing:
        print(f"answer: {len(writing) + 1} tokens, {1 / np.median(writing):.0f} tokens/s")


if __name__ == "__main__":
    main()
