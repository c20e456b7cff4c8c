"""Fast, verified matrix multiplication for mobile GPUs through OpenCL."""

from importlib import import_module
from typing import TYPE_CHECKING

from clgemm import layout
from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.conv2d import conv2d
from clgemm.api.conv_transpose2d import conv_transpose2d
from clgemm.api.encoders import MatrixMultiplication, MatrixVectorMultiplication
from clgemm.api.filters import PackedFilter, pack_conv2d
from clgemm.api.gemm import gemm
from clgemm.api.gemm_object import Gemm
from clgemm.api.matmul_kernels import (
    NativeMatmulKernel,
    ReshapedMatmulKernel,
    ReshapedRhsMatmulKernel,
)
from clgemm.api.pack import pack, pack_gguf
from clgemm.api.packed import PackedMatrix, QuantizedMatrix
from clgemm.api.quantized_conv2d import quantized_conv2d
from clgemm.api.quantized_gemm import quantized_gemm
from clgemm.api.reshape_kernels import ReshapeLhsKernel, ReshapeRhsKernel
from clgemm.api.warm_up import warm_up
from clgemm.core.activation import Activation
from clgemm.core.config import GemmConfig, GemmInfo, LhsInfo, RhsInfo
from clgemm.core.descriptors import Matrix, MatrixDescriptor, Vector, VectorDescriptor
from clgemm.core.errors import DeviceError, Error, Status, ValidationError
from clgemm.device import environment
from clgemm.device.discovery import default_queue
from clgemm.runtime.engine import release_scratch
from clgemm.selection.shapes import Shape
from clgemm.stages.window import Window

if TYPE_CHECKING:
    from clgemm.tuner import record_shapes, tune

__all__ = [
    "Activation",
    "CommandBuffer",
    "DeviceError",
    "Error",
    "Gemm",
    "GemmConfig",
    "GemmInfo",
    "LhsInfo",
    "Matrix",
    "MatrixDescriptor",
    "MatrixMultiplication",
    "MatrixVectorMultiplication",
    "NativeMatmulKernel",
    "PackedFilter",
    "PackedMatrix",
    "QuantizedMatrix",
    "ReshapeLhsKernel",
    "ReshapeRhsKernel",
    "ReshapedMatmulKernel",
    "ReshapedRhsMatmulKernel",
    "RhsInfo",
    "Shape",
    "Status",
    "ValidationError",
    "Vector",
    "VectorDescriptor",
    "Window",
    "conv2d",
    "conv_transpose2d",
    "default_queue",
    "gemm",
    "layout",
    "pack",
    "pack_conv2d",
    "pack_gguf",
    "quantized_conv2d",
    "quantized_gemm",
    "record_shapes",
    "release_scratch",
    "tune",
    "warm_up",
]

environment.prepare()

if not TYPE_CHECKING:

    def __getattr__(name):
        """The tuner loads when it is first used, which most processes never pay for."""
        if name not in ("record_shapes", "tune"):
            raise AttributeError(f"module 'clgemm' has no attribute {name!r}")
        return getattr(import_module("clgemm.tuner"), name)
