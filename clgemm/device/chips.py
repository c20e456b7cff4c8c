"""Which chip a driver's strings describe. The same chip goes by many names."""

import re
from typing import NamedTuple


class Chip(NamedTuple):
    family: str
    model: str  # lower-case letters, digits and hyphens, so it can name a file


# Some of Arm's drivers give the product's code name in place of its number.
_MALI_CODE_NAMES = {
    "tmix": "g71", "thex": "g72", "tsix": "g51", "tdvx": "g31", "tnox": "g76", "tgox": "g52",
    "ttrx": "g77", "tnax": "g57", "tbex": "g78", "lbex": "g68", "todx": "g710", "lodx": "g610",
    "ttux": "g715", "ltux": "g615", "ttix": "g720", "ltix": "g620", "tkrx": "g725", "lkrx": "g625",
}  # fmt: skip
_BIFROST = ("g31", "g51", "g52", "g71", "g72", "g76")
_VIDEOCORES = {"4": "vi", "7": "vii"}
_MAKERS = {"intel": r"\bintel\b", "amd": r"\bamd\b|radeon|advanced micro", "apple": r"\bapple\b"}


def _slug(name: str) -> str:
    """Drops what drivers append in brackets, and a CPU's clock."""
    name = re.sub(r"\(.*?\)|@.*", " ", name)
    return "-".join(re.findall(r"[a-z0-9]+", name))[:64] or "unknown"


def _mali(name: str) -> Chip | None:
    found = re.search(r"(?:mali|immortalis)[- ]([gt]\d+|[a-z]{4}\b)", name)
    if not found:
        return None
    product = _MALI_CODE_NAMES.get(found[1], found[1])
    older = "midgard" if re.match(r"t\d", product) else "bifrost" if product in _BIFROST else None
    return Chip(older or "valhall", f"mali-{product}")


def _adreno(text: str) -> Chip | None:
    if re.search(r"adreno (7c\+|8c) gen 3", text):  # Mesa's names for laptop bins of one GPU
        return Chip("adreno6", "adreno-643")
    if found := re.search(r"(?:adreno[- ]?(?:\(tm\))? ?|\bfd)(\d{3}|x\d-\d+)", text):
        product = found[1]
        generation = 6 + int(product[1]) if product[0] == "x" else int(product[0])
        # The 70x are small GPUs of the older design.
        generation = 6 if product.startswith("70") else max(6, min(8, generation))
        return Chip(f"adreno{generation}", f"adreno-{product}")
    return Chip("adreno6", "adreno") if re.search("adreno|qualcomm", text) else None


def _powervr(name: str) -> Chip | None:
    if "powervr" not in name:
        return None
    found = re.search(r"\b(g[a-z]?\d{4}|[a-e]x[a-z]{1,2}(?:-\d+)+)", name)
    return Chip("powervr", f"powervr-{found[1]}" if found else "powervr")


def _videocore(name: str) -> Chip | None:
    found = re.search(r"\bv3d (\d)|videocore[- ]([iv]+)", name)
    if not found:
        return None
    return Chip("videocore", f"videocore-{found[2] or _VIDEOCORES.get(found[1], found[1])}")


def _by_maker(name: str, vendor: str) -> Chip:
    """AMD's own driver gives a bare code name, such as gfx1100."""
    for family, pattern in _MAKERS.items():
        if re.search(pattern, f"{name} {vendor}"):
            return Chip(family, _slug(name))
    return Chip("unknown", _slug(name))


def identify_gpu(name: str, version: str = "", vendor: str = "") -> Chip:
    """`version` is the device's version string, the only place where Adreno may give its model."""
    name = name.lower()
    known = _mali(name) or _adreno(f"{name} {version.lower()}") or _powervr(name)
    return known or _videocore(name) or _by_maker(name, vendor.lower())


def identify_nvidia(name: str) -> Chip:
    """Only newer drivers start the name with the maker's."""
    return Chip("desktop", "nvidia-" + _slug(name.lower()).removeprefix("nvidia-"))


def identify_cpu(name: str, vector_bits: int) -> Chip:
    """Cloud machines give unlike processors one name, so the model has the vector width too."""
    # PoCL leads with its driver's name and then LLVM's name for the core, which both change.
    name = re.sub(r"^(pthread|basic|cpu(-minimal)?)-+(([a-z][a-z0-9_]*-+)*(?=\S+ ))?", "", name)
    return Chip("cpu", f"{_slug(name.lower())}-{vector_bits}bit")
