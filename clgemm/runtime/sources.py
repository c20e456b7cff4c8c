"""The files of cl_kernels/, and what a program is built from."""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

Options = dict[str, int | str]


@cache
def read_kernel(name: str) -> str:
    """The text of NAME.cl, whichever folder holds it."""
    folders = (resources.files("clgemm") / "cl_kernels").iterdir()
    (file,) = (path for folder in folders if (path := folder / f"{name}.cl").is_file())
    return file.read_text(encoding="utf-8")


class Source(NamedTuple):
    """All that a program is built from, and so the key it is cached under."""

    entry: str
    files: tuple[str, ...]
    options: str

    @classmethod
    def of(cls, entry: str, files: tuple[str, ...], options: Mapping[str, int | str]) -> "Source":
        flags = (f"-D{k}={v if isinstance(v, str) else int(v)}" for k, v in options.items())
        return cls(entry, files, " ".join(["-w", *flags]))

    @property
    def text(self) -> str:
        # Joined here because Mali rejects an -I option that it cannot use.
        return "\n".join(read_kernel(name) for name in ("arguments", *self.files))
