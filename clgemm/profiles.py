"""What the planner knows about a device, as a value that needs no device."""

from dataclasses import dataclass
from typing import Any

import pyopencl as cl


@dataclass(frozen=True, eq=False)
class Profile:
    """The defaults describe the least that an OpenCL 1.2 GPU offers."""

    name: str
    family: str = "unknown"  # picks the heuristics
    model: str = "unknown"  # stable across drivers and their versions; names the tuning file
    driver: str = ""
    compute_units: int = 4
    max_group: int = 64
    max_group_sides: tuple[int, ...] = (64, 64, 64)
    local_bytes: int = 16 * 1024
    max_allocation: int = 2**27
    vector_width: int = 4  # floats in a CPU register
    registers: int = 16  # a CPU's vector registers
    fp16: bool = False
    dot: str = "none"  # the 8-bit dot product: "khr", "arm" or "ptx"
    max_image: tuple[int, int] = (0, 0)
    image_pitch: int = 0  # pixels that rows of an image over a buffer align to; 0 if unsupported
    unified_memory: bool = False
    nvidia_capability: int = 0  # 90 for compute capability 9.0
    launch_work: int = 0  # the most multiply-adds in a launch, under a watchdog; 0 for no limit

    @property
    def is_cpu(self) -> bool:
        return self.family == "cpu"


# What `validate` assumes when it is given no device: only the kernels' own limits apply.
ANY_DEVICE = Profile(
    "any device", local_bytes=2**30, max_allocation=2**62, max_image=(2**30, 2**30)
)


def _cpu_fields(device: cl.Device) -> dict[str, Any]:
    width = max(4, min(16, device.native_vector_width_float))
    # AVX-512 and 64-bit Arm have 32 vector registers; SSE and AVX2 have 16.
    on_x86 = any(maker in device.vendor for maker in ("Intel", "AMD"))
    return {
        "family": "cpu",
        "vector_width": width,
        "registers": 16 if on_x86 and width < 16 else 32,
    }


def read_profile(device: cl.Device) -> Profile:
    extensions = device.extensions.split()
    fields: dict[str, Any] = {"model": device.name.strip()}
    if device.type == cl.device_type.CPU:
        fields |= _cpu_fields(device)
    elif "cl_nv_device_attribute_query" in extensions:
        capability = device.compute_capability_major_nv * 10 + device.compute_capability_minor_nv
        dot = "ptx" if capability >= 61 else "none"
        fields |= {"family": "desktop", "nvidia_capability": capability, "dot": dot}
    else:
        fields |= {"launch_work": 2**30}
    if "cl_khr_integer_dot_product" in extensions:
        fields.setdefault("dot", "khr")
    elif "cl_arm_integer_dot_product_int8" in extensions:
        fields.setdefault("dot", "arm")
    if device.image_support:
        fields["max_image"] = device.image2d_max_width, device.image2d_max_height
        if "cl_khr_image2d_from_buffer" in extensions:
            fields["image_pitch"] = device.image_pitch_alignment
    return Profile(
        name=device.name.strip(),
        driver=f"{device.platform.name} {device.driver_version}",
        compute_units=device.max_compute_units,
        max_group=device.max_work_group_size,
        max_group_sides=tuple(device.max_work_item_sizes[:3]),
        local_bytes=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        fp16="cl_khr_fp16" in extensions,
        unified_memory=bool(device.host_unified_memory),
        **fields,
    )
