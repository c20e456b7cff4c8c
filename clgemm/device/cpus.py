"""What a CPU can do, as far as its driver's compiler can reach it."""

import ctypes
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.device.chips import identify_cpu

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # from Linux's auxvec.h, and hwcap.h for arm64
# The targets without VNNI that Intel's compiler can be told to take, and their widths in floats.
# The device still reports the real CPU's.
_OLDER_INTEL_TARGETS = {"skx": 16, "core-avx2": 8, "corei7-avx": 4, "corei7": 4}


class CpuInstructions(NamedTuple):
    """Those beyond OpenCL C that kernels may use. cl_kernels/shared/cpu_dots.cl has the options."""

    x86_bits: int = 0  # the width of x86's integer vectors; 0 on any other CPU
    arm64: bool = False
    byte_dot: bool = False  # one instruction sums four 8-bit products: VNNI, or Arm's sdot
    assembly: bool = False  # the compiler takes inline assembly

    @property
    def build_options(self) -> str:
        options = {
            "X86_BITS": self.x86_bits,
            "ON_ARM64": self.arm64,
            "BYTE_DOT": self.byte_dot,
            "HAS_ASSEMBLY": self.assembly,
        }
        return " ".join(f"-D{name}={int(value)}" for name, value in options.items() if value)


PLAIN_OPENCL = CpuInstructions()


def is_intel_runtime(device: cl.Device) -> bool:
    """Whether the driver is Intel's for CPUs, which runs on AMD's too."""
    return device.platform.name == "Intel(R) OpenCL" and device.type == cl.device_type.CPU


def _is_local_pocl(device: cl.Device) -> bool:
    """PoCL can also offer the CPUs of other machines."""
    return device.platform.name == "Portable Computing Language" and device.name.startswith(
        ("pthread", "basic", "cpu")
    )


def _older_target_width(device: cl.Device) -> int | None:
    target = os.environ.get("CL_CONFIG_CPU_TARGET_ARCH", "")
    return _OLDER_INTEL_TARGETS.get(target) if is_intel_runtime(device) else None


def _intel_knows_vnni(device: cl.Device) -> bool:
    """The compiler aborts on an intrinsic that its target lacks, or whose types it does not expect.

    A driver's version is YEAR.LLVM..., and LLVM 22 gave VNNI's operands the types that we use.
    """
    version = re.match(r"\d{4}\.(\d+)", device.driver_version)
    return version is not None and int(version[1]) >= 22 and not _older_target_width(device)


def _x86_instructions(device: cl.Device, width: int) -> CpuInstructions:
    flags = Path("/proc/cpuinfo").read_text().split()
    units = {512: "avx512bw", 256: "avx2", 128: "ssse3"}
    bits = next((bits for bits, flag in units.items() if bits <= 32 * width and flag in flags), 0)
    vnni = bits == 512 and "avx512_vnni" in flags
    if is_intel_runtime(device):
        return CpuInstructions(bits, byte_dot=vnni and _intel_knows_vnni(device))
    return CpuInstructions(bits, byte_dot=vnni, assembly=True)


def _instructions(device: cl.Device, width: int) -> CpuInstructions:
    if sys.platform in ("linux", "android") and (
        is_intel_runtime(device) or _is_local_pocl(device)
    ):
        if platform.machine() == "x86_64":
            return _x86_instructions(device, width)
        if platform.machine() == "aarch64":
            has_dot = bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)
            return CpuInstructions(arm64=True, byte_dot=has_dot, assembly=True)
    return PLAIN_OPENCL


def cpu_fields(device: cl.Device) -> dict[str, Any]:
    """The fields of a Profile that only a CPU has."""
    width = max(4, min(_older_target_width(device) or 16, device.native_vector_width_float))
    # AVX-512 and 64-bit Arm have 32 vector registers; SSE and AVX2 have 16.
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return {
        **identify_cpu(device.name.strip(), 32 * width)._asdict(),
        "vector_width": width,
        "registers": 16 if on_x86 and width < 16 else 32,
        "instructions": _instructions(device, width),
    }
