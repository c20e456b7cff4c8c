"""The kernel objects that pack A and B."""

from typing import Any

import pyopencl as cl

from clgemm.api.objects import Request, WindowedKernel, verdict
from clgemm.core.checks import record_faults, require_bool
from clgemm.core.config import LhsInfo, RhsInfo
from clgemm.core.errors import Status, refuse
from clgemm.plan.reshape import ReshapeOptions, plan_reshape_kernel


def _lhs_request(a: Any, out: Any, lhs_info: Any, planes: Any) -> Request:
    refuse(record_faults("lhs_info", lhs_info, LhsInfo))
    require_bool("reinterpret_input_as_3d", planes)
    return Request(plan_reshape_kernel, ReshapeOptions(lhs_info, planes), {"a": a, "out": out})


def _rhs_request(b: Any, out: Any, rhs_info: Any) -> Request:
    refuse(record_faults("rhs_info", rhs_info, RhsInfo))
    return Request(plan_reshape_kernel, ReshapeOptions(rhs_info), {"b": b, "out": out})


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
        return verdict(lambda: _lhs_request(a, out, lhs_info, reinterpret_input_as_3d), device)

    def configure(
        self,
        a: Any,
        out: Any,
        lhs_info: LhsInfo,
        reinterpret_input_as_3d: bool = False,
        *,
        device: cl.Device | None = None,
    ) -> "ReshapeLhsKernel":
        self._configure(_lhs_request(a, out, lhs_info, reinterpret_input_as_3d), device)
        return self


class ReshapeRhsKernel(WindowedKernel):
    """Packs B into `out`, an array of `rhs_info.packed_shape(b.shape)`."""

    @staticmethod
    def validate(b: Any, out: Any, rhs_info: RhsInfo, *, device: cl.Device | None = None) -> Status:
        return verdict(lambda: _rhs_request(b, out, rhs_info), device)

    def configure(
        self, b: Any, out: Any, rhs_info: RhsInfo, *, device: cl.Device | None = None
    ) -> "ReshapeRhsKernel":
        self._configure(_rhs_request(b, out, rhs_info), device)
        return self
