"""Building the files of cl_kernels/ into programs."""

import warnings
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clgemm.core.errors import DeviceError
from clgemm.device.advice import failed_build_advice
from clgemm.device.discovery import profile_of
from clgemm.runtime.private import SelfContainedProgram
from clgemm.runtime.sources import Source, read_kernel


@dataclass(slots=True)
class Program:
    kernel: Any
    max_group: int  # this kernel's own limit, which can be below the device's
    built: Any = None  # Intel's runtime disowns `kernel.program` once this is dropped.
    local_bytes: int = 0  # what its __local argument is set to, which is slow to do again

    def new_kernel(self) -> Any:
        """Another object for the same kernel, with arguments of its own."""
        return cl.Kernel(self.built, self.kernel.function_name)


def build(context: cl.Context, device: cl.Device, source: Source) -> Program:
    """Compile a source. pyopencl, or the driver itself, keeps the binary on disk."""
    profile = profile_of(device)
    options = f"{source.options} {profile.build_options}"
    text = read_kernel("arm64") + source.text if profile.instructions.arm64 else source.text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = SelfContainedProgram(context, text).build(options, [device])
        kernel = cl.Kernel(program, source.entry)
    except cl.Error as error:
        failure = f"{source.entry} failed to build on {device.name}:\n{error}"
        raise DeviceError(f"{failure}\n{failed_build_advice(device)}") from error
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    return Program(kernel, limit, program)
