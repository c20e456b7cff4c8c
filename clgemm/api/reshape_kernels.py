"""The kernel objects that pack A and B."""

from typing import Any

import pyopencl as cl

from clgemm.api.objects import WindowedKernel, verdict
from clgemm.api.operands import view_of
from clgemm.core import dtypes
from clgemm.core.checks import record_faults, require_bool
from clgemm.core.config import LhsInfo, RhsInfo
from clgemm.core.errors import Status, ValidationError, refuse
from clgemm.core.views import View, require_distinct_elements
from clgemm.device.profiles import Profile
from clgemm.plan.reshape import reshape_stages
from clgemm.stages.limits import packing_faults
from clgemm.stages.window import Stage


def require_rank(name: str, view: View, low: int, high: int) -> None:
    if view.packing or not low <= len(view.shape) <= high:
        given = "is a PackedMatrix" if view.packing else f"has shape {view.shape}"
        raise ValidationError(f"{name} {given}; use an array of {low} to {high} dimensions")


def require_packed(name: str, view: View, shape: tuple[int, ...], info: object) -> None:
    if view.shape != shape:
        raise ValidationError(f"{name} has shape {view.shape}; {info} packs to {shape}")
    if shape[-1] > 1 and 0 not in shape and view.strides[-1] != view.dtype.itemsize:
        raise ValidationError(f"{name} has strides {view.strides}; its rows must be contiguous")


def _plan(
    profile: Profile, name: str, plain: Any, packed: Any, info: Any, planes: Any
) -> Stage | None:
    source, target = view_of(name, plain), view_of("out", packed)
    if name == "a":
        refuse(record_faults("lhs_info", info, LhsInfo))
        require_bool("reinterpret_input_as_3d", planes)
        require_rank(name, source, 2 + planes, 4)
        shape = info.packed_shape(source.shape, planes)
    else:
        refuse(record_faults("rhs_info", info, RhsInfo))
        require_rank(name, source, 2, 3)
        shape = info.packed_shape(source.shape)
    dtype = dtypes.require(name, source.dtype, dtypes.OPERANDS)
    dtypes.require("out", target.dtype, (dtype,))
    if name == "b" and info.export_to_image:
        *batch, k, n = source.shape
        refuse(packing_faults(profile, info, dtypes.NAMES[dtype], n, k, sum(batch) or 1))
    require_packed("out", target, shape, info)
    require_distinct_elements("out", target)
    return next(iter(reshape_stages(profile, name, source, target, info, planes)), None)


def _name(side: str, plain: Any, info: object) -> str:
    shape = "x".join(map(str, plain.shape))
    blocks = "_".join(f"{name}={int(value)}" for name, value in vars(info).items())
    return f"reshape_{side}_{plain.dtype}_{shape}_{blocks}"


class ReshapeLhsKernel(WindowedKernel):
    """Packs A into `out`, an array of `lhs_info.packed_shape(a.shape)`."""

    @staticmethod
    def validate(
        a: Any,
        out: Any,
        lhs_info: LhsInfo,
        reinterpret_input_as_3d: bool = False,
        *,
        device: cl.Device | None = None,
    ) -> Status:
        arguments = "a", a, out, lhs_info, reinterpret_input_as_3d
        return verdict({"a": a, "out": out}, device, "", lambda profile: _plan(profile, *arguments))

    def configure(
        self,
        a: Any,
        out: Any,
        lhs_info: LhsInfo,
        reinterpret_input_as_3d: bool = False,
        *,
        device: cl.Device | None = None,
    ) -> "ReshapeLhsKernel":
        refuse(self.validate(a, out, lhs_info, reinterpret_input_as_3d, device=device).faults())
        values = {"a": a, "out": out}
        engine = self._find_engine(values, device, "")
        stage = _plan(engine.profile, "a", a, out, lhs_info, reinterpret_input_as_3d)
        name = _name("lhs_3d" if reinterpret_input_as_3d else "lhs", a, lhs_info)
        self._hold_stage(engine, values, stage, name)
        return self


class ReshapeRhsKernel(WindowedKernel):
    """Packs B into `out`, an array of `rhs_info.packed_shape(b.shape)`."""

    @staticmethod
    def validate(b: Any, out: Any, rhs_info: RhsInfo, *, device: cl.Device | None = None) -> Status:
        arguments = "b", b, out, rhs_info, False
        return verdict({"b": b, "out": out}, device, "", lambda profile: _plan(profile, *arguments))

    def configure(
        self, b: Any, out: Any, rhs_info: RhsInfo, *, device: cl.Device | None = None
    ) -> "ReshapeRhsKernel":
        refuse(self.validate(b, out, rhs_info, device=device).faults())
        values = {"b": b, "out": out}
        engine = self._find_engine(values, device, "")
        stage = _plan(engine.profile, "b", b, out, rhs_info, False)
        self._hold_stage(engine, values, stage, _name("rhs", b, rhs_info))
        return self
