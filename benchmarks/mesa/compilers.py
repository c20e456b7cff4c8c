"""Mesa's compilers for mobile GPUs, run against no-op kernel drivers in an arm64 root."""

import json
import os
import resource
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mesa import guest

from clgemm.runtime.sources import Source

MEMORY_CAP = 8 * 2**30
STARTUP_SECONDS, KERNEL_SECONDS = 600, 180


class Compiler(NamedTuple):
    driver: str
    settings: dict[str, str]


def _mali(product: str) -> Compiler:
    return Compiler("panfrost", {"PAN_GPU_ID": product, "BIFROST_MESA_DEBUG": "shaders,shaderdb"})


def _adreno(product: str) -> Compiler:
    return Compiler("freedreno", {"FD_GPU_ID": product, "IR3_SHADER_DEBUG": "disasm"})


COMPILERS = {
    "mali-g610": _mali("a867"),
    "mali-g52": _mali("7212"),
    "adreno-660": _adreno("660"),
    "adreno-740": _adreno("740"),
    "videocore-vi": Compiler("v3d", {"V3D_DEBUG": "shaderdb"}),
}


class Built(NamedTuple):
    listing: str
    max_group: int  # 0 if the build failed


def launcher(root: Path, driver: str) -> list[str]:
    """The command that starts the root's Python with this driver's shim."""
    emulator = ["qemu-aarch64-static", "-L", str(root)]
    return [*emulator, "-E", f"LD_PRELOAD=lib{driver}_noop_drm_shim.so", f"{root}/usr/bin/python3"]


def _cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def build_all(root: Path, gpu: str, sources: Sequence[Source]) -> list[Built]:
    """Builds them in one process, since an emulated start takes over a minute."""
    driver, settings = COMPILERS[gpu]
    jobs = "".join(json.dumps([s.text, s.options, s.entry]) + "\n" for s in sources)
    # A kernel found in Mesa's cache prints nothing.
    environment = settings | {"RUSTICL_ENABLE": driver, "MESA_SHADER_CACHE_DISABLE": "true"}
    environment |= {"OCL_ICD_VENDORS": f"{root}/etc/OpenCL/vendors", "PATH": os.environ["PATH"]}
    whole = output = subprocess.run(
        [*launcher(root, driver), guest.__file__],
        input=jobs,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        preexec_fn=_cap_memory,
        timeout=STARTUP_SECONDS + KERNEL_SECONDS * len(sources),
    ).stdout
    built = []
    for _ in sources:
        listing, found, output = output.partition(guest.END)
        if not found and guest.READY not in whole:
            raise RuntimeError(f"the {gpu} compiler did not start:\n{listing[-2000:]}")
        if not found:  # This kernel crashed the compiler.
            rest = sources[len(built) + 1 :]
            return [*built, Built(listing, 0), *(build_all(root, gpu, rest) if rest else [])]
        limit, _, output = output.partition("\n")
        built.append(Built(listing, int(limit)))
    return built
