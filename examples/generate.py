"""Answers a prompt with a Llama-architecture model from a GGUF file."""

import time
from itertools import islice
from pathlib import Path

import click
import gguf_convert
import numpy as np
from gguf_file import ModelError, ModelFile
from gguf_tokenizer import ChatTokenizer
from llama import Llama

import clgemm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Explain in two sentences why the sky is blue."


def answer(file: ModelFile, message: str, limit: int, int8_rows: bool) -> None:
    tokenizer = ChatTokenizer(file)
    prompt = tokenizer.encode(tokenizer.chat(message))
    if not prompt:
        raise ModelError("the prompt has no tokens; give some text")
    network = Llama(file, len(prompt) + limit, int8_rows)
    # Builds the kernels, which the timings should leave out.
    list(islice(network.generate(prompt[: network.chunk + len(prompt) % network.chunk]), 2))
    stream, times = (
        tokenizer.compiled.decode_stream(skip_special_tokens=True),
        [time.perf_counter()],
    )
    for token in network.generate(prompt):
        times.append(time.perf_counter())
        if token in tokenizer.ends:
            break
        click.echo(stream.step(token), nl=False)
    reading, *writing = np.diff(times)
    click.echo(f"\nprompt: {len(prompt)} tokens, {len(prompt) / reading:.0f} tokens/s")
    if writing:
        click.echo(f"answer: {len(writing) + 1} tokens, {1 / np.median(writing):.0f} tokens/s")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("prompt", default=PROMPT)
@click.option("--model", default=MODEL, help="A GGUF file; or a name on the hub, or a folder.")
@click.option(
    "--format",
    type=click.Choice(gguf_convert.FORMATS),
    help="What a name's or a folder's weights are rounded to.  [default: q8_0]",
)
@click.option("--tokens", type=click.IntRange(1), default=128, help="The longest answer.")
@click.option(
    "--int8-rows/--float-rows", default=True, help="Round activations, as llama.cpp does."
)
def main(prompt: str, model: str, format: str | None, tokens: int, int8_rows: bool) -> None:
    is_file = model.endswith(".gguf") or Path(model).is_file()
    if is_file and format:
        raise click.UsageError(f"{model} has formats of its own; leave out --format")
    if prompt != prompt.encode(errors="replace").decode():
        raise click.UsageError(f"the prompt {prompt!r} has bytes that are not text; use UTF-8")
    try:
        path = model if is_file else gguf_convert.converted(model, format or "q8_0")
        answer(ModelFile(path), prompt, tokens, int8_rows)
    except (ModelError, clgemm.Error) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
