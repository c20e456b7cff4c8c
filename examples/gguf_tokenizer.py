"""The tokenizer and the chat template that a GGUF file holds."""

from datetime import datetime
from typing import NoReturn

import jinja2.sandbox
from gguf import TokenType
from gguf_file import ModelError, ModelFile
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE

# A byte-level vocabulary names the patterns that cut text into words, but does not hold them.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LLAMA3 = (
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
_WHOLE_WORDS_FIRST = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "falcon3"), (_LLAMA3,)),
    **dict.fromkeys(("tekken", "pixtral"), (_TEKKEN,)),
}
WORD_PATTERNS = {
    **_WHOLE_WORDS_FIRST,
    **dict.fromkeys(("smollm", "starcoder", "refact"), (r"\p{N}", _GPT2)),
    "gpt-2": (_GPT2,),
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "deepseek-coder": (
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u0800-\u9fa5\uac00-\ud7ff]+",
        r"\p{N}",
    ),
}
# Files often name only one of the tokens with which their model ends an answer.
_END_TEXTS = "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"


def _byte_level(file: ModelFile, ids: dict[str, int]) -> Tokenizer:
    name = file.require("tokenizer.ggml.pre", *WORD_PATTERNS, default="default")
    merges = [tuple(merge.split(" ", 1)) for merge in file.get("tokenizer.ggml.merges")]
    tokenizer = Tokenizer(
        BPE(ids, merges, byte_level=True, ignore_merges=name in _WHOLE_WORDS_FIRST)
    )
    splits = [pre_tokenizers.Split(Regex(pattern)) for pattern in WORD_PATTERNS[name]]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(file: ModelFile, ids: dict[str, int]) -> Tokenizer:
    """It has scores in place of merges: neighbours join in the order of their union's score."""
    scores = file.get("tokenizer.ggml.scores")
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(ids, key=lambda piece: -scores[ids[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    tokenizer = Tokenizer(BPE(ids, merges, byte_fallback=True))
    steps = [normalizers.Replace(" ", "\u2581")]
    if file.get("tokenizer.ggml.add_space_prefix", True):
        steps.append(normalizers.Prepend("\u2581"))
    tokenizer.normalizer = normalizers.Sequence(steps)
    spaces = decoders.Replace("\u2581", " ")
    tokenizer.decoder = decoders.Sequence([spaces, decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class ChatTokenizer:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.texts = file, file.get("tokenizer.ggml.tokens")
        ids = {text: index for index, text in enumerate(self.texts)}
        has_scores = file.require("tokenizer.ggml.model", "gpt2", "llama") == "llama"
        tokenizer = _sentence_piece(file, ids) if has_scores else _byte_level(file, ids)
        kinds = zip(self.texts, file.get("tokenizer.ggml.token_type"), strict=True)
        tokenizer.add_tokens(
            [
                AddedToken(text, special=kind != TokenType.USER_DEFINED, normalized=False)
                for text, kind in kinds
                if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
            ]
        )
        self.compiled = tokenizer.compile()
        self.begin, self.end = (
            file.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos")
        )
        self.ends = {self.end, file.get("tokenizer.ggml.eot_token_id", self.end)}
        self.ends |= {ids[text] for text in _END_TEXTS if text in ids}
        usually = has_scores or file.get("tokenizer.ggml.pre", "") in _WHOLE_WORDS_FIRST
        self.adds_begin = file.get("tokenizer.ggml.add_bos_token", usually)

    def encode(self, text: str) -> list[int]:
        ids = self.compiled.encode(text).ids
        return [self.begin, *ids] if self.adds_begin and ids[:1] != [self.begin] else ids

    def chat(self, message: str) -> str:
        """The text that asks for an answer. A model with no template continues the message."""
        template = self.file.get("tokenizer.chat_template", "{{ messages[0].content }}")
        # A template is a program from a downloaded file, so it runs in a sandbox.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            return jinja.from_string(template).render(
                messages=[{"role": "user", "content": message}],
                add_generation_prompt=True,
                bos_token=self.texts[self.begin],
                eos_token=self.texts[self.end],
                raise_exception=_raise_exception,
                strftime_now=datetime.now().strftime,
            )
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template of {self.file.path} failed: {error}") from error
