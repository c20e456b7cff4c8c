"""Each way that cpu_dots.cl has to multiply bytes, down to those of CPUs older than this one."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from clgemm.device import cpus
from clgemm.runtime.sources import Source
from tests.support import random, to_device

KERNEL = """
__kernel void dots(__global int *sums, __global const uint *a, __global const uint *b)
{
    const int i = get_global_id(0);
    vstore_vec(add_dots(vload_vec(i, sums), a[i], vload_vec(i, b)), i, sums);
}
"""
# The types of A and B, and the bits in B's codes.
OPERANDS = [*product((np.int8, np.uint8), (np.int8, np.uint8), [8]), (np.int8, np.uint8, 7)]
OLDER = {
    "as it is": {},
    "AVX2": {"x86_bits": 256, "byte_dot": False},
    "plain": cpus.PLAIN_OPENCL._asdict(),
}


@pytest.mark.phone_features
@pytest.mark.parametrize("older", OLDER)
@pytest.mark.parametrize(("a_type", "b_type", "bits"), OPERANDS)
def test_dot_products(queue, profile, rng, older, a_type, b_type, bits):
    instructions = profile.instructions._replace(**OLDER[older])
    if not profile.is_cpu or instructions.x86_bits > profile.instructions.x86_bits:
        pytest.skip("the device is not such a CPU")
    width = max(4, instructions.x86_bits // 32)
    a, b = random(rng, (64, 1, 4), a_type), random(rng, (64, width, 4), b_type)
    for row, (x, y) in enumerate(product(("min", "max"), repeat=2)):
        a[row], b[row] = getattr(np.iinfo(a_type), x), getattr(np.iinfo(b_type), y)
    b >>= 8 - bits
    sums = rng.integers(-1000, 1000, (64, width), np.int32)
    options = {
        **{"VALUE_T": "uint", "SUM_T": "int", "N0": width, "ON_CPU": 1, "INTEGER": 1},
        **{"LHS_SIGNED": a_type == np.int8, "RHS_SIGNED": b_type == np.int8},
        **{"QUANTIZED": bits < 8, "CODE_BITS": bits},
    }
    source = Source.of("dots", ("common", "product", "cpu_dots"), options)
    flags = f"{source.options} {profile.quirks.build_options} {instructions.build_options}"
    program = cl.Program(queue.context, source.text + KERNEL).build(flags)
    arrays = to_device(queue, sums, a, b)
    program.dots(queue, (64,), (1,), *(array.data for array in arrays))
    assert (arrays[0].get() == sums + (a.astype(np.int32) * b).sum(-1)).all()


@pytest.mark.parametrize(
    ("version", "target", "flags", "bits", "vnni"),
    [
        ("2026.22.12", "auto", "avx2 avx512bw avx512_vnni", 512, True),
        ("2026.22.12", "auto", "avx2 avx512bw", 512, False),
        ("2026.22.12", "auto", "ssse3 avx2", 256, False),
        ("2026.22.12", "core-avx2", "avx2 avx512bw avx512_vnni", 256, False),
        ("2024.18.7", "auto", "avx2 avx512bw avx512_vnni", 512, False),
    ],
)
def test_intels_compiler_is_given_no_intrinsic_that_would_abort_it(
    monkeypatch, version, target, flags, bits, vnni
):
    monkeypatch.setenv("CL_CONFIG_CPU_TARGET_ARCH", target)
    monkeypatch.setattr(cpus.sys, "platform", "linux")
    monkeypatch.setattr(cpus.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cpus, "Path", lambda name: SimpleNamespace(read_text=lambda: flags))
    device = SimpleNamespace(
        name="a CPU",
        type=cl.device_type.CPU,
        platform=SimpleNamespace(name="Intel(R) OpenCL"),
        driver_version=version,
        native_vector_width_float=16,
    )
    assert cpus.cpu_fields(device)["instructions"] == cpus.CpuInstructions(bits, byte_dot=vnni)
