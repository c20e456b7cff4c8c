"""The language model example, on a tiny random model. check_generate.py checks real ones."""

import gguf
import numpy as np
import pytest

from tests.random_llama import write_random  # first: it makes the examples importable

# isort: split
from gguf_file import ModelError, ModelFile
from llama import Llama

HEADS, KV_HEADS, SIZE = 6, 2, 16
SHAPE = {"blocks": 2, "hidden": 64, "inner": 96, "words": 300}
SHAPE |= {"heads": HEADS, "kv_heads": KV_HEADS, "head_size": SIZE}
TOKENS = np.random.default_rng(1).integers(300, size=135).tolist()
FACTORS = np.linspace(1, 8, SIZE // 2)


def tiny(folder, settings=None, **tensors):
    def format_of(name):  # Values of another type than the keys, as Q4_K_M has them.
        return "q4_0" if "attn_v" in name else "q8_0"

    return write_random(
        folder / "tiny.gguf", format_of, **SHAPE, settings=settings, tensors=tensors
    )


def expected_logits(path, tokens, speeds):
    """After every token, in float64."""
    tensors = gguf.GGUFReader(path).tensors
    w = {t.name[:-7]: gguf.dequantize(t.data, t.tensor_type).astype(float).T for t in tensors}
    turns = np.exp(1j * np.outer(range(len(tokens)), speeds))[:, None]

    def norm(x, name):
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * w[name]

    x = w["token_embd"].T[tokens]
    for block in ("blk.0.", "blk.1."):
        h = norm(x, block + "attn_norm")
        q, k, v = ((h @ w[f"{block}attn_{part}"]).reshape(len(x), -1, SIZE) for part in "qkv")
        q, k = ((heads.view(complex) * turns).view(float) for heads in (q, k))
        k, v = (np.repeat(heads, HEADS // KV_HEADS, axis=1) for heads in (k, v))
        weights = np.tril(np.exp(np.einsum("ihd,jhd->hij", q, k) / SIZE**0.5))
        context = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), v)
        x = x + context.reshape(len(x), -1) @ w[block + "attn_output"]
        h = norm(x, block + "ffn_norm")
        gate = h @ w[block + "ffn_gate"]
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w[block + "ffn_up"])) @ w[block + "ffn_down"]
    return norm(x, "output_norm") @ w.get("output", w["token_embd"])


def assert_logits(network, expected, tolerance):
    """A prompt in two parts, then single tokens. Both cross the end of a span of the cache."""
    for start, end in [(0, 67), (67, 126), *((i, i + 1) for i in range(126, 131))]:
        error = np.linalg.norm(network(TOKENS[start:end], start) - expected[end - 1])
        assert error < tolerance * np.linalg.norm(expected[end - 1]), (start, end)


@pytest.mark.parametrize("lanes", [1, 32], ids=["as on a CPU", "as on a GPU"])
def test_logits(tmp_path, lanes):
    path = tiny(tmp_path)
    expected = expected_logits(path, TOKENS, 1e4 ** -np.arange(0, 1, 2 / SIZE))
    # Keys and values are kept in float16.
    assert_logits(Llama(ModelFile(path), 131, int8_rows=False, lanes=lanes), expected, 2e-3)


def test_an_output_layer_scaled_rotations_and_int8_rows(tmp_path, rng):
    settings = {"llama.rope.freq_base": 500.0, "llama.rope.scaling.factor": 2.0}
    path = tiny(tmp_path, settings, output=rng.standard_normal((300, 64)), rope_freqs=FACTORS)
    expected = expected_logits(path, TOKENS, 500 ** -np.arange(0, 1, 2 / SIZE) / FACTORS / 2)
    network = Llama(ModelFile(path), 131)
    network.chunk = 59
    assert_logits(network, expected, 0.05)


def test_generating_takes_the_likeliest_tokens_until_the_cache_is_full(tmp_path):
    path = tiny(tmp_path)
    network = Llama(ModelFile(path), 66, int8_rows=False)
    answer = list(network.generate(TOKENS[:60]))
    expected = expected_logits(path, TOKENS[:60] + answer, 1e4 ** -np.arange(0, 1, 2 / SIZE))
    assert answer == expected[59:65].argmax(1).tolist()
    with pytest.raises(ModelError, match="2 tokens from 65 must lie in 0 to 66"):
        network([1, 2], 65)


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"general.architecture": "qwen3"}, {}, "architecture='qwen3'; this example needs 'llama'"),
        ({"llama.expert_count": 8}, {}, "expert_count=8"),
        ({"llama.rope.scaling.type": "yarn"}, {}, "scaling.type='yarn'"),
        ({"llama.block_count": 3}, {}, "lacks the tensor blk.2.attn_k"),
        ({}, {"blk.0.attn_q_norm": np.ones(SIZE)}, "has the tensor blk.0.attn_q_norm"),
        ({"llama.context_length": 8}, {}, "9 tokens; use at most 8"),
        ({"llama.attention.head_count_kv": 3}, {}, r"attn_k has shape \(32, 64\)"),
    ],
)
def test_other_models_are_refused_by_name(tmp_path, settings, tensors, message):
    with pytest.raises(ModelError, match=message):
        Llama(ModelFile(tiny(tmp_path, settings, **tensors)), 9)


@pytest.mark.parametrize("size", [0, 3, 100, 20000])
def test_a_broken_download_is_refused(tmp_path, size):
    path = tiny(tmp_path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ModelError, match="not a whole GGUF file"):
        ModelFile(path)


def tokenizer_of(folder, texts, **settings):
    """The first two texts begin and end a sequence."""
    pytest.importorskip("tokenizers", "1.0")
    from gguf_tokenizer import ChatTokenizer

    kinds = [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.NORMAL] * (len(texts) - 2)
    fields = {"tokens": texts, "token_type": kinds, "bos_token_id": 0, "eos_token_id": 1}
    template = (
        {"tokenizer.chat_template": settings.pop("template")} if "template" in settings else {}
    )
    fields = {f"tokenizer.ggml.{key}": value for key, value in (fields | settings).items()}
    return ChatTokenizer(ModelFile(tiny(folder, fields | template)))


def test_sentence_piece_joins_by_score_and_falls_back_to_bytes(tmp_path):
    texts = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abc", "ab", "bc", "▁a"]
    scores = [0.0] * 262 + [-3.0, -1.0, -2.0]
    template = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    tokenizer = tokenizer_of(tmp_path, texts, model="llama", scores=scores, template=template)
    ids = tokenizer.encode(tokenizer.chat("abc é"))
    assert [texts[i] for i in ids] == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>", "</s>"]
    assert tokenizer.compiled.decode(ids) == " abc é"
    assert [texts[i] for i in tokenizer.encode(" a")] == ["<s>", "▁", "▁a"]


@pytest.mark.parametrize(
    ("pre", "pieces"), [("smollm", ["1", "2", "Ġa"]), ("llama-bpe", ["<s>", "12", "Ġa"])]
)
def test_byte_level_words_are_cut_as_the_file_says(tmp_path, pre, pieces):
    texts = ["<s>", "</s>", *gguf.vocab.bytes_to_unicode().values(), "12", "Ġa"]
    tokenizer = tokenizer_of(tmp_path, texts, model="gpt2", pre=pre, merges=["1 2", "Ġ a"])
    assert [texts[i] for i in tokenizer.encode(tokenizer.chat("12 a"))] == pieces
    with pytest.raises(ModelError, match="pre='viking'"):
        tokenizer_of(tmp_path, texts, model="gpt2", pre="viking")
