"""llama.cpp, through llama-cpp-python's bare bindings: the peer of the check and the benchmark."""

from collections.abc import Sequence
from pathlib import Path

import llama_cpp as cpp
import numpy as np

_SILENCE = cpp.llama_log_callback(lambda level, text, data: None)
cpp.llama_log_set(_SILENCE, None)
cpp.llama_backend_init()


def requantized(source: Path, kind: str, target: Path) -> Path:
    """Makes `target` as llama-quantize does, unless it exists. `kind` is like "Q4_K_M" or "F32"."""
    if not target.exists():
        options, partial = cpp.llama_model_quantize_default_params(), target.with_suffix(".part")
        options.ftype = getattr(cpp, f"LLAMA_FTYPE_{'ALL' if kind == 'F32' else 'MOSTLY'}_{kind}")
        options.allow_requantize = True
        if cpp.llama_model_quantize(bytes(source), bytes(partial), options):
            raise RuntimeError(f"llama.cpp could not make {kind} of {source}")
        partial.replace(target)
    return target


class Peer:
    """It is called as llama.Llama is."""

    def __init__(self, path: Path, capacity: int, threads: int, **settings: int) -> None:
        """`settings` are fields of llama_context_params."""
        self.model = cpp.llama_model_load_from_file(bytes(path), cpp.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"llama.cpp could not open {path}")
        options = cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = capacity
        options.n_threads = options.n_threads_batch = threads
        for name, value in settings.items():
            setattr(options, name, value)
        self.context = cpp.llama_init_from_model(self.model, options)
        self.vocabulary = cpp.llama_model_get_vocab(self.model)
        self.size = cpp.llama_vocab_n_tokens(self.vocabulary)

    def __call__(self, tokens: Sequence[int], start: int) -> np.ndarray:
        """The logits are llama.cpp's own memory, which the next call overwrites."""
        cpp.llama_memory_seq_rm(cpp.llama_get_memory(self.context), 0, start, -1)
        ids = (cpp.llama_token * len(tokens))(*tokens)
        if cpp.llama_decode(self.context, cpp.llama_batch_get_one(ids, len(ids))):
            raise RuntimeError(f"llama.cpp refused {len(ids)} tokens from position {start}")
        return np.ctypeslib.as_array(cpp.llama_get_logits_ith(self.context, -1), (self.size,))

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        ids = (cpp.llama_token * (3 * len(data) + 4))()
        return ids[
            : cpp.llama_tokenize(self.vocabulary, data, len(data), ids, len(ids), True, True)
        ]

    def close(self) -> None:
        cpp.llama_free(self.context)
        cpp.llama_model_free(self.model)
