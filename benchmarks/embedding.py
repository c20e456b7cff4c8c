"""MiniLM beside onnxruntime: `scripts/python benchmarks/embedding.py`.

Both sides go from token ids on the host to embeddings on the host, and must agree.
"""

from figures import ROOT, report, run_sections  # isort: skip

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from clgemm.bench.timer import Contestant, time_interleaved

sys.path.insert(0, str(ROOT / "examples"))
import embed
import hub

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"


def peer(session: Any, sentences: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    ids = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
    for row, sentence in zip(ids, sentences, strict=True):
        row[: len(sentence)] = sentence
    mask = np.int64(ids > 0)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    sums = (np.float32(mask)[:, None] @ session.run(None, inputs)[0])[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def minilm() -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(hub.fetch(ONNX_MODEL, "onnx/model.onnx"), options)
    ours, four = embed.load(), embed.tokenize(embed.SENTENCES)
    cases = {
        "1 sentence": (four[:1], 1.2),
        "4 sentences": (four, 1.2),
        "32 sentences": (four * 8, 1.2),
        # onnxruntime pads a batch to its longest sentence, and the example does not.
        "32 sentences of one length": (four[1:2] * 32, None),
        "one text of 256 tokens": (embed.tokenize([" ".join(embed.SENTENCES) * 9]), None),
    }
    for name, (tokens, target) in cases.items():
        np.testing.assert_allclose(ours(tokens), peer(session, tokens), atol=1e-5)
        contestants = {
            "ours": Contestant(partial(ours, tokens)),
            "theirs": Contestant(partial(peer, session, tokens), spins=True),
        }
        timings = time_interleaved(contestants, turn=0.15, rounds=7)
        times = " and ".join(f"{timing.seconds * 1e3:.2f}" for timing in timings.values())
        speedup = timings["ours"].speedup_over(timings["theirs"])
        report(f"MiniLM, {name} ({times} ms), x onnxruntime", speedup, least=target)


run_sections(minilm)
