"""Holds generate.py to llama.cpp, on GGUF files or else on SmolLM2 in five quantizations.

The reference is llama.cpp on the file's weights expanded to float32. With float rows our logits
must be close to it. With int8 rows they must be about as close as llama.cpp's own on the file.
"""

import os
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import generate
import gguf_convert
import numpy as np
from gguf_file import ModelFile
from gguf_tokenizer import ChatTokenizer
from llama import Llama
from llama_peer import Peer, requantized

KINDS = "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "IQ4_XS"
TEXTS = generate.PROMPT, " Größe, 大小 and 🦙: it's 3.14159!\n\n\tdef f(x):  \r\n    return x**2  "
ANSWER = 32
FLOAT_ERROR = 2e-3  # Both sides keep keys and values in float16, whose step is 1e-3.
ROUNDING_ERROR = 1.25  # times llama.cpp's own


def smollm2(kind: str) -> Path:
    source = gguf_convert.converted(generate.MODEL, "f16")
    return requantized(source, kind, source.with_name(f"{source.stem}-{kind}.gguf"))


def logits_of(
    network: Callable[..., np.ndarray], prompt: list[int], answer: list[int]
) -> np.ndarray:
    """The prompt is read in two parts, so that the second attends to the cache."""
    network(prompt[:10], 0)
    steps = [
        (prompt[10:], 10),
        *(([token], at) for at, token in enumerate(answer[:-1], len(prompt))),
    ]
    return np.array([network(*step).copy() for step in steps])


def require(name: str, value: float, most: float) -> None:
    click.echo(f"  {name}: {value:.2g}, allowed {most:.2g}")
    if not value <= most:
        raise click.ClickException(f"{name} is too large")


def check(path: Path) -> None:
    click.echo(path)
    file, threads = ModelFile(path), os.cpu_count() or 1
    tokenizer = ChatTokenizer(file)
    prompt = tokenizer.encode(tokenizer.chat(" ".join(TEXTS)))
    capacity = len(prompt) + ANSWER
    exact = Llama(file, capacity, int8_rows=False)
    answer = list(islice(exact.generate(prompt), ANSWER))
    with TemporaryDirectory() as folder:
        expanded = requantized(path, "F32", Path(folder, "F32.gguf"))
        with closing(Peer(expanded, capacity, threads)) as peer:
            expected = logits_of(peer, prompt, answer)

    def error(network: Callable[..., np.ndarray]) -> float:
        difference = logits_of(network, prompt, answer) - expected
        return float(np.linalg.norm(difference) / np.linalg.norm(expected))

    with closing(Peer(path, capacity, threads)) as peer:
        differing = sum(tokenizer.encode(text) != peer.encode(text) for text in TEXTS)
        peers_error = error(peer)
    require("texts that are tokenized differently", differing, 0)
    # A tie may go either way, so a choice is judged by how far below the best it scores.
    regret = expected.max(1) - expected[np.arange(ANSWER), answer]
    require("the worst chosen token's distance from the best", regret.max(), 0.02)
    require("relative error of logits, float rows", error(exact), FLOAT_ERROR)
    name = f"the same, int8 rows (llama.cpp has {peers_error:.2g})"
    require(name, error(Llama(file, capacity)), max(ROUNDING_ERROR * peers_error, FLOAT_ERROR))


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    for path in files or map(smollm2, KINDS):
        check(path)


if __name__ == "__main__":
    main()
