"""Sentence embeddings with all-MiniLM-L6-v2. Ranks the other sentences by likeness to the first."""

from collections.abc import Sequence

import click
import hub
import tokenizers
from bert import MAX_TOKENS, MODEL, Encoder

from clgemm.bench.timer import Contestant, time_interleaved

SENTENCES = (
    "How do I make matrix multiplication fast on a phone?",
    "Keeping a tile of sums in registers speeds up GEMM on mobile GPUs.",
    "The recipe calls for two eggs and a cup of flour.",
    "Smartphones throttle their graphics processors when they get hot.",
)


def load(model: str = MODEL) -> Encoder:
    return Encoder(*hub.load(model, model_type="bert", hidden_act="gelu"))


def tokenize(sentences: Sequence[str], model: str = MODEL) -> list[list[int]]:
    tokenizer = tokenizers.Tokenizer.from_file(hub.fetch(model, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=MAX_TOKENS)
    return [encoding.ids for encoding in tokenizer.compile().encode_batch(list(sentences))]


@click.command(help=__doc__)
@click.argument("sentences", nargs=-1)
@click.option("--model", default=MODEL, show_default=True, help="A name on the hub, or a folder.")
def main(sentences: Sequence[str], model: str) -> None:
    sentences = sentences or SENTENCES
    encoder, tokens = load(model), tokenize(sentences, model)
    vectors = encoder(tokens)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{likeness:6.3f}  {sentence}")
    seconds = time_interleaved({"": Contestant(lambda: encoder(tokens))}, turn=0.1)[""].seconds
    print(f"{seconds * 1e3:.1f} ms, {len(sentences) / seconds:.0f} sentences/s")


if __name__ == "__main__":
    main()
