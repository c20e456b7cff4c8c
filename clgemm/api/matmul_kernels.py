"""The kernel objects that multiply: out = activation(alpha * AB + beta * bias)."""

from math import prod
from typing import Any, ClassVar, NamedTuple, TypeVar

import pyopencl as cl

from clgemm.api.objects import WindowedKernel, verdict
from clgemm.api.operands import view_of
from clgemm.api.reshape_kernels import require_packed, require_rank
from clgemm.core import dtypes
from clgemm.core.activation import resolve
from clgemm.core.checks import record_faults, scalar
from clgemm.core.config import GemmConfig, GemmInfo, LhsInfo, RhsInfo, rhs_fields
from clgemm.core.errors import Status, ValidationError, refuse
from clgemm.core.views import View, element_strides, require_distinct_elements
from clgemm.device.profiles import Profile
from clgemm.plan.matmul import matrix_access
from clgemm.runtime.images import Export, image_faults, pixel_size
from clgemm.runtime.launch import IMAGE, OUT, A, B, C, pack_scalars
from clgemm.selection import heuristics
from clgemm.stages.epilogue import reduce_stage
from clgemm.stages.limits import config_faults
from clgemm.stages.multiply import multiply_stage
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.window import Stage

Self = TypeVar("Self", bound="_MatmulKernel")


class _Planned(NamedTuple):
    stage: Stage | None
    config_id: str
    scalars: bytes
    exports: list[Export]


def _require_shape(name: str, view: View, *shapes: tuple[int, ...]) -> None:
    if view.shape not in shapes:
        allowed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValidationError(f"{name} has shape {view.shape}; the sizes in info need {allowed}")


def _batch_of(kernel: str, views: dict[str, View], infos: tuple[Any, Any, GemmInfo]) -> Any:
    """The batch dimensions, once every shape is known to agree with the info records."""
    (lhs_info, rhs_info, info), a, b, out = infos, views["a"], views["b"], views["out"]
    m, n, k, depth = info.m, info.n, info.k, info.depth_output_gemm3d
    planes = info.reinterpret_input_as_3d and kernel != "reshaped"
    require_rank("a", a, 2 + planes, 4)
    require_rank("b", b, 2, 3)
    require_rank("out", out, 2, 5)
    batch = a.shape[: -2 - planes]
    if kernel == "reshaped":
        require_packed("a", a, lhs_info.packed_shape((*batch, m, k)), lhs_info)
    elif not planes:
        _require_shape("a", a, (*batch, m, k))
    elif (prod(a.shape[-3:-1]), a.shape[-1]) != (m, k):
        raise ValidationError(f"a has shape {a.shape}; its planes must hold m={m} rows of k={k}")
    shared = b.shape[:-2] if b.shape[:-2] in ((), (1,)) else batch[-1:]
    if kernel == "native":
        _require_shape("b", b, (*shared, k, n))
    else:
        require_packed("b", b, rhs_info.packed_shape((*shared, k, n)), rhs_info)
    matrix = (depth, m // depth, n) if depth else (m, n)
    # A batch of one may be written with or without its dimension.
    _require_shape("out", out, batch + matrix, *[matrix, (1, *matrix)] * (prod(batch) == 1))
    require_distinct_elements("out", out)
    if "bias" in views:
        shapes = [(n,), (1, n)] if info.broadcast_bias else [out.shape]
        _require_shape(f"with broadcast_bias={info.broadcast_bias}, bias", views["bias"], *shapes)
    return batch


def _access(name: str, view: View, slot: int, planes: bool = False, layout: Any = None) -> Access:
    if len(view.shape) == 1:
        view = view._replace(shape=(1, *view.shape), strides=(0, *view.strides))
    strides = element_strides(name, view)
    access = matrix_access(view, strides, slot, planes, turned=slot == B)[2]
    if layout:
        access = access._replace(row=strides[-2], column=0, blocked=layout)
    elif name == "bias" and view.shape[-2] == 1 and not planes:
        access = access._replace(row=0)
    outer, inner = [0, 0, *strides[: -2 - planes]][-2:]
    return access._replace(outer=outer, inner=inner)


def _export(profile: Profile, view: View, rhs: Access) -> tuple[Access, Export]:
    """Every packed row of the batch becomes a row of one image."""
    *_, rows, columns = view.shape
    batch = prod(view.shape[:-2])
    stride = rhs.row if rows > 1 else rhs.inner if batch > 1 else columns
    assert rhs.blocked
    pixel = pixel_size(view.dtype, rhs.blocked)
    if stride < columns or stride % pixel or (batch > 1 and rhs.inner != rows * stride):
        raise ValidationError(
            f"b has strides {view.strides}; with export_to_image its rows must be evenly spaced, "
            f"by a multiple of {pixel} elements"
        )
    size = view.dtype.itemsize
    if view.capacity is not None and view.offset + batch * rows * stride * size > view.capacity:
        raise ValidationError(
            f"b's padded rows reach byte {view.offset + batch * rows * stride * size} with "
            f"export_to_image, but its buffer has {view.capacity} bytes"
        )
    refuse(image_faults(view.dtype, stride, batch * rows, profile))
    export = Export(B, view.dtype, rhs.offset, stride, batch * rows, pixel)
    return rhs._replace(offset=0, row=stride, slot=IMAGE), export


def _plan(profile: Profile, kernel: str, values: dict[str, Any], *rest: Any) -> _Planned:
    alpha, beta, lhs_info, rhs_info, info = rest
    refuse(record_faults("lhs_info", lhs_info, LhsInfo, kernel == "reshaped"))
    refuse(record_faults("rhs_info", rhs_info, RhsInfo))
    refuse(record_faults("info", info, GemmInfo))
    if lhs_info.k0 != rhs_info.k0:
        raise ValidationError(f"lhs_info.k0={lhs_info.k0} must equal rhs_info.k0={rhs_info.k0}")
    alpha, beta = scalar("alpha", alpha), scalar("beta", beta)
    activation, *bounds = resolve(info.activation)
    views = {
        name: view_of(name, value)
        for name, value in values.items()
        if value is not None or name != "bias"
    }
    dtype = dtypes.require("a", views["a"].dtype, dtypes.FLOATS)
    for name, view in views.items():
        dtypes.require(f"with a of type {dtype}, {name}", view.dtype, (dtype,))
    outer, inner = (1, 1, *_batch_of(kernel, views, (lhs_info, rhs_info, info)))[-2:]

    m, n, k, out_planes = int(info.m), int(info.n), int(info.k), info.depth_output_gemm3d > 0
    if kernel == "reshaped":
        lhs = _access("a", views["a"], A, layout=lhs_info.layout(m, k))
    else:
        lhs = _access("a", views["a"], A, bool(info.reinterpret_input_as_3d))
    rhs = _access("b", views["b"], B, layout=kernel != "native" and rhs_info.layout(n, k))
    out, addend, exports = _access("out", views["out"], OUT, out_planes), ABSENT, []
    if "bias" in views and beta:
        addend = _access("bias", views["bias"], C, out_planes and not info.broadcast_bias)
    half_math = not info.mixed_precision and dtype == dtypes.FLOAT16
    product = Product(m, n, k, outer, inner, lhs, rhs, out, addend, ABSENT, activation, half_math)
    packed = None if kernel == "native" else rhs_info
    problem = product.problem(packed)
    config = GemmConfig(
        kernel,
        lhs_info.m0,
        v0=lhs_info.v0,
        lhs_transpose=lhs_info.transpose,
        lhs_interleave=lhs_info.interleave,
        **rhs_fields(rhs_info),
    )
    stage = None
    if m * n * k * outer * inner:
        config = heuristics.schedule(profile, problem, config)
        refuse(config_faults(profile, problem, config))
        if rhs_info.export_to_image:
            rhs, export = _export(profile, views["b"], rhs)
            exports.append(export)
        stage = multiply_stage(profile, product._replace(rhs=rhs), config)
    elif not k:
        stage = reduce_stage(profile, product, ABSENT, 0)
    flags = {
        activation: activation != "identity",
        "bias": addend is not ABSENT,
        "broadcast": info.broadcast_bias,
        "input3d": info.reinterpret_input_as_3d,
        "output3d": out_planes,
    }
    name = "_".join(["matmul", config.name(problem), *(flag for flag, on in flags.items() if on)])
    return _Planned(stage, name, pack_scalars(alpha, beta, *bounds), exports)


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
        values = {"a": a, "b": b, "bias": bias, "out": out}
        arguments = cls._kernel, values, alpha, beta, lhs_info, rhs_info, info
        return verdict(values, device, "bias", lambda profile: _plan(profile, *arguments))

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
        rest = alpha, beta, lhs_info, rhs_info, info
        refuse(self.validate(a, b, bias, out, *rest, device=device).faults())
        values = {"a": a, "b": b, "bias": bias, "out": out}
        engine = self._find_engine(values, device, "bias")
        self._hold_stage(engine, values, *_plan(engine.profile, self._kernel, values, *rest))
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
