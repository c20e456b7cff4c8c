"""Filters that are laid out once, for every later convolution."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array, to_device

from clgemm.api.call import run
from clgemm.api.host import on_host
from clgemm.api.operands import Operand, find_queue, named, new_array, on_device
from clgemm.api.pack import keep_later_writes_out, pack
from clgemm.api.packed import PackedMatrix, download
from clgemm.api.sliding import read_groups
from clgemm.core import dtypes
from clgemm.core.checks import require_bool
from clgemm.core.config import GemmConfig, rhs_fields
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, dense, element_strides, require_allocatable
from clgemm.plan.convolution import FilterForm, Pair, check_filter, filter_layout, plan_copy
from clgemm.plan.patches import stored_channels
from clgemm.plan.transposed_convolution import check_transposed_filter, phase_name, phase_taps
from clgemm.plan.winograd import Method
from clgemm.runtime.engine import engine_of
from clgemm.stages.depthwise import is_direct
from clgemm.stages.winograd_filters import transform_filter


class PackedFilter:
    """A snapshot of a filter in the layout its device reads fastest.

    Make one with `pack_conv2d`, and pass it as `w`. The forms that depend on the image or the
    stride are made by the first call that needs them, and kept.
    """

    def __init__(
        self,
        weights: Array | PackedMatrix,
        shape: tuple[int, ...],
        groups: int,
        transposed: bool = False,
        original: Array | None = None,
    ) -> None:
        """`weights` has a matrix for each group, or is dense. Other forms come from `original`."""
        self.weights, self.shape, self.groups, self.transposed = weights, shape, groups, transposed
        self.dtype: dtypes.DType = weights.dtype
        self.form = FilterForm(shape, self.dtype)
        self.winograd = original is not None and not transposed
        self.queue: Any = weights.queue
        self._original = original
        self._forms: dict[Any, dict[str, Any]] = {}

    @property
    def nbytes(self) -> int:
        """Of all the forms so far."""
        forms = (weights for form in self._forms.values() for weights in form.values())
        original: list[Any] = [self._original] if self.winograd else []
        return sum(int(weights.nbytes) for weights in (self.weights, *original, *forms))

    def to_numpy(self) -> NDArray[Any]:
        """The weights that were packed."""
        if not isinstance(self.weights, PackedMatrix):
            return download(self.weights)
        height, width, channels, outputs = self.shape
        stored = height, width, stored_channels(channels, self.dtype), outputs
        return self.weights.to_numpy().swapaxes(0, 1).reshape(stored)[:, :, :channels]

    def _download_original(self) -> NDArray[Any]:
        """On a queue of its own, this waits for nothing but the snapshot."""
        original: Any = self._original
        self.queue.flush()  # or a driver may never start the snapshot
        return download(original.with_queue(engine_of(self.queue).aside))

    def for_winograd(self, method: Method) -> PackedMatrix:
        if method not in self._forms:
            w, config = self._download_original(), None
            if method.plain_filter:  # See cl_kernels/convolution/winograd_sums.cl.
                n0 = engine_of(self.queue).profile.vector_width
                config = GemmConfig("reshaped_rhs", n0=n0, rhs_transpose=False)
                w = w.transpose(2, 0, 1, 3).reshape(1, -1, w.shape[3]).astype(np.float32)
            else:
                w = transform_filter(w, method.tile)
            self._forms[method] = {"w": pack(w, config=config, queue=self.queue)}
        weights: PackedMatrix = self._forms[method]["w"]
        return weights

    def phases(self, stride: Pair, dilation: Pair) -> dict[str, Any]:
        """A plain convolution's weights for each phase, by the name of its operand."""
        if (stride, dilation) not in self._forms:
            (height, width, channels, n), groups = self.shape, self.groups
            w = self._download_original().reshape(height, width, groups, channels // groups, n)
            w = w.swapaxes(2, 3).reshape(height, width, channels // groups, groups * n)
            pairs = product(*map(phase_taps, self.shape, stride, dilation))
            self._forms[stride, dilation] = {
                phase_name(index): _pack_from_host(w[np.ix_(*taps)], groups, self.queue)
                for index, taps in enumerate(pairs)
            }
        return self._forms[stride, dilation]

    def __repr__(self) -> str:
        kind = (
            ", transposed=True" if self.transposed else ", winograd=True" if self.winograd else ""
        )
        return f"PackedFilter(shape={self.shape}, {self.dtype}, groups={self.groups}{kind})"


def _pack_groups(matrices: Any, shape: tuple[int, ...], groups: int, dtype: Any, queue: Any) -> Any:
    layout = filter_layout(engine_of(queue).profile, shape, groups, dtype)
    return pack(matrices, config=GemmConfig("reshaped_rhs", **rhs_fields(layout)), queue=queue)


def _pack_from_host(w: NDArray[Any], groups: int, queue: cl.CommandQueue) -> Any:
    engine = engine_of(queue)
    if is_direct(engine.profile, w.shape, groups, w.dtype):
        return to_device(engine.aside, np.ascontiguousarray(w)).with_queue(queue)
    matrices = w.reshape(prod(w.shape[:3]), groups, w.shape[3] // groups).swapaxes(0, 1)
    return _pack_groups(matrices, w.shape, groups, w.dtype, queue)


def _snapshot(w: Any, view: View, queue: cl.CommandQueue) -> Any:
    engine = engine_of(queue)
    require_allocatable("w", prod(view.shape), view.dtype.itemsize, engine.profile.max_allocation)
    snapshot = run(plan_copy, None, {"w": w, "out": new_array(engine, queue, view)}, queue)
    keep_later_writes_out(w, queue, snapshot.events)
    return snapshot


def pack_conv2d(
    w: Any,
    groups: int = 1,
    queue: cl.CommandQueue | None = None,
    winograd: bool = False,
    *,
    transposed: bool = False,
) -> PackedFilter:
    """Lay out HWIO weights for `conv2d`, or if they have 8 bits for `quantized_conv2d`.

    `winograd` permits Winograd's algorithm where it is faster, which rounds differently. With
    `transposed`, `w` is for `conv_transpose2d`. Later changes to `w` do not reach the result.
    """
    groups, queue = read_groups(groups), find_queue(queue, (w,))
    require_bool("winograd", winograd)
    require_bool("transposed", transposed)
    engine, source = engine_of(queue), named("w", (on_device(w) or on_host("w", w)).view)
    if source.packing:
        raise ValidationError(f"w={w!r} is not supported; use a plain array")
    shape, check = source.shape, check_transposed_filter if transposed else check_filter
    check(shape, groups)
    element_strides(source)
    dtype = dtypes.require("w", source.dtype, dtypes.FLOATS if transposed else dtypes.OPERANDS)
    if transposed or is_direct(engine.profile, shape, groups, dtype):
        snapshot = _snapshot(w, dense(shape, dtype), queue)
        return PackedFilter(snapshot, shape, groups, transposed, snapshot if transposed else None)

    stored = *shape[:2], stored_channels(shape[2], dtype), shape[3]
    snapshot, size = _snapshot(w, dense(stored, dtype), queue), dtype.itemsize
    n, k = shape[3] // groups, prod(stored[:3])
    view = View((groups, k, n), (n * size, shape[3] * size, size), 0, dtype)
    matrices = Operand(view, snapshot.base_data, snapshot.events, engine.context)
    winograd = winograd and shape[:2] == (3, 3) and groups == 1 and dtype in dtypes.FLOATS
    weights = _pack_groups(matrices, stored, groups, dtype, queue)
    return PackedFilter(weights, shape, groups, original=snapshot if winograd else None)


def read_filter(
    w: Any, groups: Any, transposed: bool = False
) -> tuple[Any, FilterForm | None, int]:
    """A call's operand `w`, its form if it is packed, and its count of groups."""
    if not isinstance(w, PackedFilter):
        return w, None, 1 if groups is None else read_groups(groups)
    if groups is not None and read_groups(groups) != w.groups:
        raise ValidationError(f"groups={groups} conflicts with w, packed with groups={w.groups}")
    if w.transposed != transposed:
        raise ValidationError(
            f"w is packed with transposed={w.transposed}; "
            f"use pack_conv2d(w, transposed={transposed}) for this call"
        )
    return w.weights, w.form, w.groups
