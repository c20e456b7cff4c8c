"""What the planner knows about a device, as a value that needs no device."""

import ctypes
import inspect
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyopencl as cl

from clgemm.core.errors import ValidationError
from clgemm.device.chips import Chip, identify_gpu, identify_nvidia
from clgemm.device.cpus import PLAIN_OPENCL, CpuInstructions, cpu_fields
from clgemm.device.quirks import Quirks, driver_family, quirks_of

# The kinds of 8-bit dot product, and the numbers that kernels know them by.
DOTS = {"none": 0, "khr": 1, "arm": 2, "ptx": 3, "qcom": 4}
_DOT_EXTENSIONS = {  # the best first
    "cl_khr_integer_dot_product": "khr",
    "cl_arm_integer_dot_product_int8": "arm",
    "cl_qcom_dot_product8": "qcom",
}


@dataclass(frozen=True, eq=False)
class Profile:
    """The defaults describe the least that an OpenCL 1.2 GPU offers."""

    name: str
    family: str = "unknown"  # a row of quirks.FAMILIES
    model: str = "unknown"  # stable across drivers and their versions; names the tuning file
    driver: str = ""
    compute_units: int = 4
    max_group: int = 64
    max_group_sides: tuple[int, ...] = (64, 64, 64)
    local_bytes: int = 16 * 1024
    max_allocation: int = 2**27
    vector_width: int = 4  # floats in a CPU register
    registers: int = 16  # a CPU's vector registers
    instructions: CpuInstructions = PLAIN_OPENCL
    fp16: bool = False
    dot: str = "none"  # the 8-bit dot product, from DOTS; a CPU's is in `instructions`
    max_image: tuple[int, int] = (0, 0)
    image_pitch: int = 0  # pixels that rows of an image over a buffer align to; 0 if unsupported
    unified_memory: bool = False
    nvidia_capability: int = 0  # 90 for compute capability 9.0
    launch_work: int = 0  # the most multiply-adds in a launch, under a watchdog; 0 for no limit
    max_depth: int = 0  # the most of K that one work-item may walk; 0 for no limit

    @property
    def is_cpu(self) -> bool:
        return self.family == "cpu"

    @property
    def driver_family(self) -> str:
        """Whose compiler it has: "mesa", "pocl", or the "vendor" of the hardware."""
        return driver_family(self.driver)

    @cached_property
    def quirks(self) -> Quirks:
        return quirks_of(self.family, self.driver_family)

    @property
    def has_tensor_cores(self) -> bool:
        """Those that inline PTX can drive, with asynchronous copies and bfloat16."""
        return self.nvidia_capability >= 80

    @property
    def has_warp_groups(self) -> bool:
        """Whether it has the wgmma instruction, which only Hopper does."""
        return self.nvidia_capability == 90

    @property
    def declared_local_bytes(self) -> int:
        """The most that a kernel may declare. Hopper's driver reports 48 KiB, but runs this."""
        return 192 * 1024 if self.has_warp_groups else self.local_bytes

    @property
    def cores(self) -> int:
        """Parts of a GPU that each hold whole work-groups, and a local memory for them."""
        return max(1, self.compute_units // self.quirks.units_per_core)

    @cached_property
    def build_options(self) -> str:
        """What every program for this device is built with."""
        return f"{self.quirks.build_options} {self.instructions.build_options}"


# What `validate` assumes when it is given no device: only the kernels' own limits apply.
ANY_DEVICE = Profile(
    "any device", local_bytes=2**30, max_allocation=2**62, max_image=(2**30, 2**30)
)


def _gpu_fields(chip: Chip, driver: str, compute_units: int) -> dict[str, Any]:
    quirks = quirks_of(chip.family, driver_family(driver))
    # Older Mesa reports a placeholder of 9999 units.
    units = compute_units if 0 < compute_units < 1000 else 1
    work = quirks.unit_work * max(1, units // quirks.units_per_core)
    return {**chip._asdict(), "compute_units": units, "launch_work": work}


def _described(name: str, units: int, group: int, **fields: Any) -> Profile:
    driver = fields.get("driver", "")
    fields = {"unified_memory": True} | fields | _gpu_fields(identify_gpu(name), driver, units)
    return Profile(name, max_group=group, max_group_sides=(group,) * 3, **fields)


_USUAL: dict[str, Any] = {"fp16": True, "local_bytes": 32 * 1024, "max_allocation": 2**30}
_MALI = _USUAL | {"max_image": (65536, 65536), "image_pitch": 64}
_ADRENO = _USUAL | {"max_image": (16384, 16384), "image_pitch": 64}
_MESA = _USUAL | {"driver": "rusticl", "dot": "khr"}
_PI = _MESA | {"fp16": False}
_PC = _MESA | {"max_image": (16384, 16384), "local_bytes": 64 * 1024}

# Members of each family, to plan for a GPU that is not there. A real device is asked.
# tests/data/clinfo.csv has what real ones report.
NAMED_PROFILES = {
    profile.model: profile
    for profile in (
        _described("Mali-T860", 4, 256, **_MALI | {"image_pitch": 16}),
        _described("Mali-G52", 2, 384, **_MALI),
        _described("Mali-G76", 10, 384, dot="arm", **_MALI),
        _described("Mali-G57", 3, 512, dot="arm", **_MALI),
        _described("Mali-G610", 4, 1024, dot="khr", **_MALI),
        _described("Mali-G720", 12, 1024, dot="khr", **_MALI),
        _described("Adreno 640", 2, 1024, **_ADRENO),
        _described("Adreno 650", 3, 1024, dot="qcom", **_ADRENO | {"max_allocation": 998073344}),
        _described("Adreno 660", 3, 1024, dot="qcom", **_ADRENO),
        _described("Adreno 740", 6, 1024, dot="khr", **_ADRENO | {"max_allocation": 2**28}),
        _described("Adreno 830", 12, 1024, dot="khr", **_ADRENO),
        _described("PowerVR GE8320", 1, 512, fp16=True, local_bytes=4096, max_allocation=2**28),
        _described("VideoCore VI", 1, 256, **_PI),
        _described("VideoCore VII", 1, 256, **_PI),
        _described("Intel Iris Xe Graphics", 6, 1024, image_pitch=1, **_PC | {"fp16": False}),
        _described("AMD Radeon RX 7900 XTX", 96, 1024, unified_memory=False, **_PC),
        _described("Apple M1", 8, 1024, **_PC | {"local_bytes": 32 * 1024}),
        _described("unknown", 4, 64),
    )
}


def named_profile(name: str) -> Profile:
    """A GPU that need not be present, by its model or by a name that a driver gives it."""
    family, model = identify_gpu(name)
    if model in NAMED_PROFILES and (family != "unknown" or name.lower() == model):
        return NAMED_PROFILES[model]
    raise ValidationError(f"gpu={name!r} is not known; use one of {', '.join(NAMED_PROFILES)}")


def _image_pitch(device: cl.Device) -> int:
    """pyopencl refuses this query on every driver, so it goes to the library that pyopencl uses."""
    library = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else inspect.getfile(cl.Device))
    pixels, query = ctypes.c_uint(0), cl.device_info.IMAGE_PITCH_ALIGNMENT
    size = ctypes.c_size_t(ctypes.sizeof(pixels))
    handle = ctypes.c_void_p(device.int_ptr)
    library.clGetDeviceInfo(handle, int(query), size, ctypes.byref(pixels), None)
    return pixels.value


def read_profile(device: cl.Device) -> Profile:
    extensions = device.extensions.split()
    driver = f"{device.platform.name} {device.driver_version}"
    fields: dict[str, Any] = {"compute_units": device.max_compute_units}
    if device.name.startswith("llvmpipe"):
        # It runs a CPU as a GPU, and silently ends a work-item's loops after 65,535 rounds in all.
        fields |= {"family": "llvmpipe", "model": "llvmpipe", "max_depth": 2**15}
    elif device.type == cl.device_type.CPU:
        fields |= cpu_fields(device)
    elif "cl_nv_device_attribute_query" in extensions:
        capability = device.compute_capability_major_nv * 10 + device.compute_capability_minor_nv
        dot = "ptx" if capability >= 61 else "none"
        fields |= identify_nvidia(device.name)._asdict()
        fields |= {"nvidia_capability": capability, "dot": dot}
    else:
        chip = identify_gpu(device.name, device.version, device.vendor)
        fields |= _gpu_fields(chip, driver, device.max_compute_units)
    for extension, dot in _DOT_EXTENSIONS.items():
        if extension in extensions:
            fields.setdefault("dot", dot)
    if device.image_support:
        fields["max_image"] = device.image2d_max_width, device.image2d_max_height
        if "cl_khr_image2d_from_buffer" in extensions:
            fields["image_pitch"] = _image_pitch(device)
    return Profile(
        name=device.name.strip(),
        driver=driver,
        max_group=device.max_work_group_size,
        max_group_sides=tuple(device.max_work_item_sizes[:3]),
        local_bytes=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        fp16="cl_khr_fp16" in extensions,
        unified_memory=bool(device.host_unified_memory),
        **fields,
    )
