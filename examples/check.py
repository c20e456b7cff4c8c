"""Holds each example to PyTorch's implementation of its model, from transformers or timm."""

import classify
import click
import embed
import generate
import gguf
import numpy as np
import timm
import torch
import transformers
from layers import DeviceLayers
from PIL import Image


def compare(name, ours, theirs, tolerance):
    error = np.abs(ours - np.asarray(theirs)).max()
    print(f"{name}: largest difference {error:.1e}, allowed {tolerance:.0e}")
    if not error <= tolerance:
        raise click.ClickException(f"{name} differ")


@click.group(help=__doc__, chain=True)
def main():
    torch.set_grad_enabled(False)


@main.command("embed")
def check_embed():
    sentences = [*embed.SENTENCES, "", "Größe, 大小 and size. " * 60]
    tokenizer = transformers.AutoTokenizer.from_pretrained(embed.MODEL)
    tokens = tokenizer(
        sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(embed.MODEL)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))
    compare("embeddings", embed.Encoder(DeviceLayers())(sentences), expected, 1e-5)


@main.command("classify")
@click.argument("photo", type=click.Path(exists=True, dir_okay=False))
def check_classify(photo):
    ours, photo = classify.ResNet(DeviceLayers()), Image.open(photo).convert("RGB")
    theirs = timm.create_model(f"hf_hub:{classify.MODEL}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    pixels = transform(photo)[None]
    nhwc = pixels.permute(0, 2, 3, 1).numpy()
    # One step of an 8-bit pixel is 0.018 here.
    compare("pixels", ours.prepare(photo), nhwc, 2e-2)
    compare("log probabilities", np.log(ours(nhwc)), theirs(pixels)[0].log_softmax(0), 1e-4)


@main.command("generate")
@click.option("--format", type=click.Choice(["q8_0", "q4_0"]), default="q8_0")
def check_generate(format):
    """PyTorch gets the weights that the gguf package quantizes and restores."""
    theirs = transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)
    kind = gguf.GGMLQuantizationType[format.upper()]
    for layer in theirs.modules():
        if isinstance(layer, torch.nn.Linear):
            restored = gguf.dequantize(gguf.quantize(layer.weight.numpy(), kind), kind)
            layer.weight = torch.nn.Parameter(torch.from_numpy(restored))
    tokenizer = transformers.AutoTokenizer.from_pretrained(generate.MODEL)
    chat = [{"role": "user", "content": generate.PROMPT}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    if text != generate.CHAT.format(generate.PROMPT):
        raise click.ClickException(f"the model's chat template gives {text!r}")
    prompt = tokenizer(text).input_ids
    ours = generate.Llama(DeviceLayers(), len(prompt) + 32, format)
    answer = list(ours.generate(prompt, 32))
    expected = theirs(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
    # The prompt is read in two parts, so that the second attends to the cache.
    ours(prompt[:10], 0)
    logits = [ours(prompt[10:], 10)]
    logits += [ours([token], position) for position, token in enumerate(answer[:-1], len(prompt))]
    compare(f"{format} logits of {len(answer)} tokens", np.array(logits), expected, 2e-3)
    compare("chosen tokens", np.array(answer), expected.argmax(1), 0)


if __name__ == "__main__":
    main()
