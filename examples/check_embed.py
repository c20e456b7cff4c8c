"""Holds the network of embed.py to transformers' implementation of its model."""

import sys

import hub
import numpy as np
import torch
import transformers
from bert import MAX_TOKENS, MODEL, Encoder

TOLERANCE = 1e-5


def main() -> None:
    sentences = [
        "A short one.",
        "And one that is longer than a tile of sixteen queries is wide.",
        "",
        "Größe, 大小 and size. " * 60,
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(
        sentences, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(MODEL)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))
    ids = [
        row[mask > 0].tolist()
        for row, mask in zip(tokens.input_ids, tokens.attention_mask, strict=True)
    ]
    error = np.abs(Encoder(*hub.load(MODEL))(ids) - expected.numpy()).max()
    print(f"embeddings: largest difference {error:.1e}, allowed {TOLERANCE:.0e}")
    sys.exit(not error <= TOLERANCE)


if __name__ == "__main__":
    main()
