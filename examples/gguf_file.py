"""A GGUF file of the Llama architecture: its settings and its tensors."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

_REQUIRED = object()


class ModelError(ValueError):
    """The file is damaged, or holds a model that the example does not implement."""


class ModelFile:
    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            reader = gguf.GGUFReader(path)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, IndexError, KeyError) as error:
            raise ModelError(f"{path} is not a whole GGUF file: {error}") from error
        self.fields = reader.fields
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}
        self.require("general.architecture", "llama")
        self.require("split.count", 0, 1, default=1)
        self.require("llama.expert_count", 0, default=0)
        self.require("llama.rope.scaling.type", "none", "linear", default="none")
        self.hidden = self.get("llama.embedding_length")
        self.inner = self.get("llama.feed_forward_length")
        self.heads = self.get("llama.attention.head_count")
        self.kv_heads = self.get("llama.attention.head_count_kv", self.heads)
        self.head_size = self.get("llama.attention.key_length", self.hidden // self.heads)
        self.sharers = self.heads // self.kv_heads  # query heads that read one key head
        self.words = self.shape("token_embd")[0]
        self._check_tensors()
        for name, size, step in (
            ("embedding_length", self.hidden, 16),
            ("feed_forward_length", self.inner, 16),
            ("attention.key_length", self.head_size, 2),
            ("attention.head_count", self.heads, self.kv_heads),
        ):
            if size % step:
                raise ModelError(f"{path} has llama.{name}={size}; use a multiple of {step}")

    def _check_tensors(self) -> None:
        """The example's own kernels trust the settings, so the tensors must agree with them."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        block = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), (self.hidden,)),
            "attn_q": (queries, self.hidden),
            **dict.fromkeys(("attn_k", "attn_v"), (keys, self.hidden)),
            "attn_output": (self.hidden, queries),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (self.inner, self.hidden)),
            "ffn_down": (self.hidden, self.inner),
        }
        blocks = range(self.get("llama.block_count"))
        shapes = {f"blk.{i}.{name}": shape for i in blocks for name, shape in block.items()}
        shapes |= {"token_embd": (self.words, self.hidden), "output_norm": (self.hidden,)}
        if unknown := set(self.tensors) - {*shapes, "output", "rope_freqs"}:
            raise ModelError(f"{self.path} has the tensor {min(unknown)}; a plain Llama has none")
        for name, shape in sorted(shapes.items()):
            if self.shape(name) != shape:
                raise ModelError(f"{self.path}: {name} has shape {self.shape(name)}, not {shape}")

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self.tensors:
            raise ModelError(f"{self.path} lacks the tensor {name}")
        return tuple(self.tensors[name].shape[::-1].tolist())

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        if key in self.fields:
            return self.fields[key].contents()
        if default is _REQUIRED:
            raise ModelError(f"{self.path} lacks the setting {key}")
        return default

    def require(self, key: str, *allowed: Any, default: Any = _REQUIRED) -> Any:
        """The setting, if it has a value that the example implements."""
        if (value := self.get(key, default)) not in allowed:
            choices = " or ".join(map(repr, allowed))
            raise ModelError(f"{self.path} has {key}={value!r}; this example needs {choices}")
        return value

    def floats(self, name: str, rows: Any = slice(None)) -> np.ndarray:
        """A tensor, or some of its rows, as float32."""
        tensor = self.tensors[name]
        return gguf.dequantize(np.asarray(tensor.data)[rows], tensor.tensor_type)
