"""The kernel objects that multiply: out = activation(alpha * AB + beta * bias)."""

from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import pyopencl as cl

from clgemm.api.objects import Request, WindowedKernel, verdict
from clgemm.core.activation import resolve
from clgemm.core.checks import record_faults, scalar
from clgemm.core.config import GemmInfo, LhsInfo, RhsInfo
from clgemm.core.errors import Status, ValidationError, refuse
from clgemm.plan.kernel_objects import MatmulOptions, plan_matmul_kernel
from clgemm.runtime.launch import pack_scalars

Self = TypeVar("Self", bound="_MatmulKernel")


def _request(
    kernel: str, operands: tuple[Any, ...], alpha: Any, beta: Any, infos: tuple[Any, ...]
) -> Request:
    (a, b, bias, out), (lhs_info, rhs_info, info) = operands, infos
    refuse(record_faults("lhs_info", lhs_info, LhsInfo, kernel == "reshaped"))
    refuse(record_faults("rhs_info", rhs_info, RhsInfo))
    refuse(record_faults("info", info, GemmInfo))
    if lhs_info.k0 != rhs_info.k0:
        raise ValidationError(f"lhs_info.k0={lhs_info.k0} must equal rhs_info.k0={rhs_info.k0}")
    alpha, beta = scalar("alpha", alpha), scalar("beta", beta)
    activation, *bounds = resolve(info.activation)
    info = replace(info, activation=activation)
    options = MatmulOptions(kernel, lhs_info, rhs_info, info, reads_bias=beta != 0)
    values = {"a": a, "b": b, "out": out} | ({} if bias is None else {"bias": bias})
    return Request(plan_matmul_kernel, options, values, pack_scalars(alpha, beta, *bounds))


class _MatmulKernel(WindowedKernel):
    _kernel: ClassVar[str]

    @classmethod
    def validate(
        cls,
        a: Any,
        b: Any,
        bias: Any,
        out: Any,
        alpha: float,
        beta: float,
        lhs_info: LhsInfo,
        rhs_info: RhsInfo,
        info: GemmInfo,
        *,
        device: cl.Device | None = None,
    ) -> Status:
        """`bias` has the output's shape, or is a row with `broadcast_bias`, or is None."""
        operands, infos = (a, b, bias, out), (lhs_info, rhs_info, info)
        return verdict(lambda: _request(cls._kernel, operands, alpha, beta, infos), device)

    def configure(
        self: Self,
        a: Any,
        b: Any,
        bias: Any,
        out: Any,
        alpha: float,
        beta: float,
        lhs_info: LhsInfo,
        rhs_info: RhsInfo,
        info: GemmInfo,
        *,
        device: cl.Device | None = None,
    ) -> Self:
        operands, infos = (a, b, bias, out), (lhs_info, rhs_info, info)
        self._configure(_request(self._kernel, operands, alpha, beta, infos), device)
        return self


class ReshapedMatmulKernel(_MatmulKernel):
    """Multiplies a packed A by a packed B."""

    _kernel = "reshaped"


class ReshapedRhsMatmulKernel(_MatmulKernel):
    """Multiplies a plain A by a packed B."""

    _kernel = "reshaped_rhs"


class NativeMatmulKernel(_MatmulKernel):
    """Multiplies a plain A by a plain B. The info records give only its block sizes."""

    _kernel = "native"
