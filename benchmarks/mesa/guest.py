"""Runs inside the Mesa root: builds each kernel named on stdin, and launches nothing.

That root has no pyopencl, so this calls OpenCL through ctypes. Each input line is a JSON list of
source, options and kernel name. The driver prints the assembly between START and END.
"""

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

START, END = "--- building", "--- built:"
ALL_DEVICES, BUILD_LOG, WORK_GROUP_SIZE = 0xFFFFFFFF, 0x1183, 0x11B0


def main() -> None:
    cl, libc = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL(None)
    for name in ("clCreateContext", "clCreateProgramWithSource", "clCreateKernel"):
        getattr(cl, name).restype = c_void_p
    platform, device, error = c_void_p(), c_void_p(), c_int()
    cl.clGetPlatformIDs(1, byref(platform), None)
    if cl.clGetDeviceIDs(platform, c_uint64(ALL_DEVICES), 1, byref(device), None):
        sys.exit("Mesa found no device")
    context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
    for line in sys.stdin:
        print(START, flush=True)
        text, options, entry = (part.encode() for part in json.loads(line))
        source = byref(c_char_p(text))
        program = c_void_p(cl.clCreateProgramWithSource(context, 1, source, None, None))
        limit, log = c_size_t(), ctypes.create_string_buffer(2**16)
        if cl.clBuildProgram(program, 1, byref(device), options, None, None):
            cl.clGetProgramBuildInfo(program, device, BUILD_LOG, c_size_t(len(log)), log, None)
        else:
            kernel = c_void_p(cl.clCreateKernel(program, entry, byref(error)))
            size = c_size_t(ctypes.sizeof(limit))
            cl.clGetKernelWorkGroupInfo(kernel, device, WORK_GROUP_SIZE, size, byref(limit), None)
            cl.clReleaseKernel(kernel)
        cl.clReleaseProgram(program)
        libc.fflush(None)
        print(f"{log.value.decode()}\n{END} {limit.value}", flush=True)


if __name__ == "__main__":
    main()
