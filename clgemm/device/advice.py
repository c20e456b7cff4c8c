"""What to tell a user who has no device, or whose compiler fails."""

import os
import platform
import sys

import pyopencl as cl
from platformdirs import user_cache_dir

from clgemm.device.embedded import embedded_driver

_ANDROID = """\
  Mali or PowerVR: pkg install opencl-vendor-driver
  Adreno: export LD_LIBRARY_PATH=/vendor/lib64:$PREFIX/lib
Some phones keep their driver from apps. `clinfo` shows whether yours does."""

_LINUX = """\
  a GPU: install its driver, check that /etc/OpenCL/vendors holds its .icd file, and that you may
    open its device node (/dev/mali0, /dev/kgsl-3d0 or /dev/dri/renderD*; join the groups video
    and render). Mesa's driver also needs RUSTICL_ENABLE=panfrost, freedreno or v3d
  the CPU: apt install pocl-opencl-icd"""

_WINDOWS = "  install the driver from your GPU's maker, or Intel's CPU Runtime for OpenCL"
_MACOS = "  macOS has OpenCL, but a virtual machine may not; there, install conda-forge's pocl"


def _steps() -> str:
    # Python calls Android "linux" up to 3.12.
    if hasattr(sys, "getandroidapilevel"):
        return _ANDROID
    if sys.platform == "win32":
        return _WINDOWS
    if sys.platform == "darwin":
        return _MACOS
    if platform.machine() != "x86_64":
        return _LINUX
    if embedded_driver():
        return (
            f"{_LINUX}\nclgemm has a CPU driver of its own, which was not loaded. Import clgemm "
            "before your first call to pyopencl."
        )
    return f"{_LINUX}, or pip install intel-opencl-rt intel-cmplr-lib-rt"


def no_device_advice() -> str:
    lines = ["no OpenCL device was found. To get one:", _steps()]
    if folder := os.environ.get("OCL_ICD_VENDORS"):
        lines.append(f"OCL_ICD_VENDORS={folder!r} must name a folder of .icd files.")
    return "\n".join(lines)


def compiler_cache(device: cl.Device) -> str:
    """The folder that keeps its built programs. pyopencl keeps them unless the driver does."""
    if device.platform.name == "Portable Computing Language":
        return os.environ.get("POCL_CACHE_DIR") or user_cache_dir("pocl")
    if "cl_nv_device_attribute_query" in device.extensions and sys.platform == "linux":
        return os.environ.get("CUDA_CACHE_PATH") or os.path.expanduser("~/.nv/ComputeCache")
    return user_cache_dir("pyopencl", "pyopencl")


def failed_build_advice(device: cl.Device) -> str:
    return f"A damaged cache can cause this: delete {compiler_cache(device)} and try again."
