"""Mesa's GPU compilers, run against no-op kernel drivers in the root that `fetch` makes."""

import json
import subprocess
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from mesa import guest
from mesa.listings import READERS, Report

STARTUP_SECONDS, KERNEL_SECONDS = 60, 60


class Compiler(NamedTuple):
    driver: str
    shim: str
    settings: dict[str, str]


_FROM_SOURCE = {"LD_LIBRARY_PATH": "/built"}


def _mali(product: str) -> Compiler:
    settings = {"PAN_GPU_ID": product, "BIFROST_MESA_DEBUG": "shaders,shaderdb"}
    return Compiler("panfrost", "panfrost", settings | _FROM_SOURCE)


def _adreno(product: str) -> Compiler:
    return Compiler("freedreno", "freedreno", {"FD_GPU_ID": product, "IR3_SHADER_DEBUG": "disasm"})


COMPILERS = {
    "mali-g610": _mali("a867"),
    "mali-g52": _mali("7212"),
    "adreno-660": _adreno("660"),
    "adreno-740": _adreno("740"),
    "videocore-vi": Compiler("v3d", "v3d", {"V3D_DEBUG": "shaderdb"} | _FROM_SOURCE),
    "intel-iris-xe-graphics": Compiler(
        "iris", "intel", {"INTEL_STUB_GPU_PLATFORM": "tgl", "INTEL_DEBUG": "cs"}
    ),
    "amd-radeon-rx-7900-xtx": Compiler(
        "radeonsi", "amdgpu", {"AMDGPU_GPU_ID": "navi31", "AMD_DEBUG": "cs,asm,stats"}
    ),
    "apple-m1": Compiler("asahi", "asahi", {"AGX_MESA_DEBUG": "shaders,shaderdb"}),
}


class Kernel(NamedTuple):
    text: str
    options: str
    entry: str


class Built(NamedTuple):
    listing: Path  # all that the compiler printed
    max_group: int
    report: Report | None  # None if the build failed


def _compile(root: Path, compiler: Compiler, kernels: Sequence[Kernel]) -> list[str]:
    """What the compiler prints for each kernel, up to the first that crashes it."""
    settings = compiler.settings | {
        "RUSTICL_ENABLE": compiler.driver,
        "LD_PRELOAD": f"lib{compiler.shim}_noop_drm_shim.so",
        "MESA_SHADER_CACHE_DISABLE": "true",  # A kernel found in Mesa's cache prints nothing.
    }
    command = ["bwrap", "--ro-bind", str(root), "/", "--dev", "/dev", "--proc", "/proc"]
    command += ["--die-with-parent", "--clearenv"]
    for name, value in settings.items():
        command += ["--setenv", name, value]
    output = subprocess.run(
        [*command, "/usr/bin/python3", "-uc", Path(guest.__file__).read_text()],
        input="".join(json.dumps(kernel) + "\n" for kernel in kernels),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=STARTUP_SECONDS + KERNEL_SECONDS * len(kernels),
    ).stdout
    if guest.START not in output:
        raise RuntimeError(f"Mesa's {compiler.driver} did not start:\n{output[-2000:]}")
    return output.split(guest.START)[1:]


def build_all(root: Path, gpu: str, kernels: Sequence[Kernel]) -> list[Built]:
    """Listings are kept under `root`, so a kernel that has not changed is not built again."""
    compiler, folder = COMPILERS[gpu], root / "listings" / gpu
    folder.mkdir(parents=True, exist_ok=True)
    paths = {kernel: folder / sha256(repr(kernel).encode()).hexdigest()[:16] for kernel in kernels}
    while missing := [kernel for kernel, path in paths.items() if not path.exists()]:
        for kernel, listing in zip(missing, _compile(root, compiler, missing), strict=False):
            paths[kernel].write_text(listing)

    def read(path: Path) -> Built:
        listing, _, ending = path.read_text().partition(guest.END)
        max_group = int(ending.split()[0]) if ending else 0
        return Built(path, max_group, READERS[compiler.driver](listing) if max_group else None)

    return [read(paths[kernel]) for kernel in kernels]
