"""Makes a GGUF file of a Llama that is published as safetensors, as SmolLM2 is."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import gguf
import hub
import numpy as np
from gguf_file import ModelError
from gguf_writer import write
from platformdirs import user_cache_path

FORMATS = "q8_0", "q4_0", "f16"
_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}


def _tokenizer(model: str, config: dict[str, Any]) -> dict[str, Any]:
    tokenizer, options = (
        json.loads(Path(hub.fetch(model, name)).read_bytes())
        for name in ("tokenizer.json", "tokenizer_config.json")
    )
    steps = [step["type"] for step in (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", ())]
    if steps != ["Digits", "ByteLevel"]:
        raise ModelError(f"{model} has a tokenizer unlike SmolLM2's; use a GGUF file of it")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids, merges = tokenizer["model"]["vocab"] | added, tokenizer["model"]["merges"]
    texts, kinds = sorted(ids, key=ids.get), gguf.TokenType
    settings = {
        "ggml.model": "gpt2",
        "ggml.pre": "smollm",
        "ggml.tokens": texts,
        "ggml.token_type": [kinds.CONTROL if text in added else kinds.NORMAL for text in texts],
        "ggml.merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "ggml.bos_token_id": config["bos_token_id"],
        "ggml.eos_token_id": config["eos_token_id"],
        "chat_template": options.get("chat_template"),
    }
    return {f"tokenizer.{key}": value for key, value in settings.items() if value is not None}


def _renamed(
    config: dict[str, Any], weights: dict[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in weights.items():
        if count := heads.get(name.split(".")[-2]):
            # GGUF rotates neighbouring pairs of a head, and transformers its two halves.
            values = (
                values.reshape(count, 2, -1, values.shape[-1]).swapaxes(1, 2).reshape(values.shape)
            )
        yield names.get_name(name, try_suffixes=(".weight", ".bias")) or name, values


def converted(model: str, format: str) -> Path:
    """The cached GGUF file of `model`, which is a name on the hub or a folder."""
    source = Path(hub.fetch(model, "model.safetensors"))
    version = sha256(f"{source} {source.stat().st_mtime_ns}".encode()).hexdigest()[:16]
    path = user_cache_path("clgemm-examples", ensure_exists=True) / f"{version}-{format}.gguf"
    if not path.exists():
        config, weights = hub.load(model, model_type="llama", rope_scaling=None)
        settings = {f"llama.{key}": config[field] for key, field in _SETTINGS.items()}
        settings["llama.rope.freq_base"] = float(config["rope_theta"])
        settings["llama.attention.layer_norm_rms_epsilon"] = float(config["rms_norm_eps"])
        settings |= _tokenizer(model, config)
        write(path, settings, _renamed(config, weights), lambda name: format)
    return path
