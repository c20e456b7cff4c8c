"""Building the files of cl_kernels/ into programs."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.errors import DeviceError
from clgemm.runtime.devices import is_embedded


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
        return "\n".join(_read(name) for name in self.files)


@dataclass(slots=True)
class Program:
    kernel: Any
    max_group: int  # this kernel's own limit, which can be below the device's
    built: Any = None  # Intel's runtime disowns `kernel.program` once this is dropped.
    local_bytes: int = 0  # what its __local argument is set to, which is slow to do again

    def new_kernel(self) -> Any:
        """Another object for the same kernel, with arguments of its own."""
        return cl.Kernel(self.built, self.kernel.function_name)


@cache
def _read(name: str) -> str:
    return (resources.files("clgemm") / "cl_kernels" / f"{name}.cl").read_text(encoding="utf-8")


def build(context: cl.Context, device: cl.Device, source: Source) -> Program:
    """Compile a source. pyopencl, or the driver itself, keeps the binary on disk."""
    text = _read("embedded") * is_embedded(device) + source.text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(context, text).build(source.options, [device])
        kernel = cl.Kernel(program, source.entry)
    except cl.Error as error:
        raise DeviceError(f"{source.entry} failed to build on {device.name}:\n{error}") from error
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    return Program(kernel, limit, program)
