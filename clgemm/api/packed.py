"""`pack`: weights laid out once, for every later multiply."""

from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clgemm import dtypes
from clgemm.api.call import Call, Ready
from clgemm.api.operands import Operand, Stored, new_array, on_device
from clgemm.checks import choice_faults, record_faults
from clgemm.choice import choose_packing
from clgemm.config import GemmConfig, RhsInfo
from clgemm.errors import ValidationError, refuse
from clgemm.kernels.limits import packing_faults
from clgemm.plan import Plan
from clgemm.plan.reshape import reshape_stages
from clgemm.profiles import Profile
from clgemm.runtime.images import Export, export_image, image_stride
from clgemm.runtime.launch import PLAIN_SCALARS
from clgemm.views import Packing, View, dense, require_allocatable


class PackedMatrix(Stored):
    """A snapshot of a [K, N] matrix, or of a batch of them, in the layout its device reads fastest.

    Make one with `pack`, and pass it as `b`.
    """

    def __init__(
        self, storage: Any, shape: tuple[int, ...], dtype: dtypes.DType, packing: Packing
    ) -> None:
        """`storage` is a pyopencl array with the batch dimensions in front of the packed rows."""
        self.storage, self.queue = storage, storage.queue
        self.shape, self.dtype = shape, dtype
        self.info, self.format = packing.info, packing.format
        buffer, events = storage.base_data, storage.events
        if self.info.export_to_image and storage.size:
            export = Export(0, dtype, 0, packing.stride, prod(storage.shape[:-1]))
            buffer, events[:] = export_image(self.queue, export, buffer, events[:])
        view = View(shape, (*storage.strides[:-2], 0, 0), 0, dtype, None, packing)
        self.operand = Operand(view, buffer, events, storage.context)

    @property
    def nbytes(self) -> int:
        return int(self.storage.nbytes)

    @property
    def events(self) -> list[cl.Event]:
        return self.operand.events

    def to_numpy(self) -> NDArray[Any]:
        """The matrix that products with this one use."""
        (*batch, k, n), stored = self.shape, self.storage.get()
        if not stored.size:
            return np.zeros(self.shape, self.dtype)
        layout = self.info.layout(n, k)
        packed = stored[..., : layout.stride].reshape(*batch, -1)
        # The layout is a sum of one term for the column and one for k.
        starts, depths = layout((np.arange(n), 0)), layout((0, np.arange(k)))
        matrix = np.empty(self.shape, self.dtype)
        for row in range(0, k, 256):
            matrix[..., row : row + 256, :] = packed[..., depths[row : row + 256, None] + starts]
        return matrix

    def __repr__(self) -> str:
        return f"PackedMatrix(shape={self.shape}, {self.format or self.dtype}, {self.info})"


def layout_for(profile: Profile, shape: tuple[int, ...], dtype: str, config: Any) -> RhsInfo:
    """The layout that `config` asks for, or else the device's choice."""
    *batch, k, n = shape
    if config is None:
        return choose_packing(profile, n or 1, k or 1, dtype, prod(batch) or 1)
    refuse(record_faults("config", config, GemmConfig))
    info: RhsInfo = config.rhs_info
    refuse(packing_faults(profile, info, dtype, n, k, prod(batch)))
    return info


def pack(
    b: Any,
    *,
    format: str | None = None,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
) -> PackedMatrix:
    """Lay out a [K, N] matrix for `gemm`. Later changes to `b` do not reach the result."""
    call = Call(("b",), (b,), None, queue)
    source, profile = call.views[0], call.engine.profile
    if source is None or source.packing or len(source.shape) < 2:
        shown = f"has shape {source.shape}" if source and not source.packing else f"={b!r}"
        raise ValidationError(f"b {shown}; use a plain matrix, or a batch of them")
    dtype = dtypes.require("b", source.dtype, dtypes.OPERANDS)
    if format is not None:
        refuse(choice_faults("format", format, ()))
    info = layout_for(profile, source.shape, dtypes.NAMES[dtype], config)
    *rows, stride = info.packed_shape(source.shape)
    stride = image_stride(stride, profile) if info.export_to_image else stride
    target = dense((*rows, stride), dtype)
    require_allocatable("b, packed,", prod(target.shape), dtype.itemsize, profile.max_allocation)
    stages = reshape_stages(profile, "b", source, target, info)
    plan = Plan([launch for stage in stages for launch in stage.launches(profile)])
    storage = new_array(call.queue, call.context, target)
    call.target = on_device(storage)
    call.run(Ready.of(call.engine, target, plan), PLAIN_SCALARS, None)
    return PackedMatrix(storage, source.shape, dtype, Packing(info, stride))
