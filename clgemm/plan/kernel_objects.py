"""The plans of the multiply kernel objects, whose blocks and packed operands the caller gives."""

from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.config import GemmConfig, GemmInfo, LhsInfo, RhsInfo, rhs_fields
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View, element_strides, require_distinct_elements
from clgemm.device.profiles import Profile
from clgemm.layout import Blocked
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import as_matrices, matrix_access
from clgemm.plan.products import add_multiply, whole_window
from clgemm.plan.reshape import require_packed, require_rank
from clgemm.runtime.images import Export, image_faults, pixel_size
from clgemm.runtime.plans import Plan, Views
from clgemm.selection import heuristics
from clgemm.stages.epilogue import reduce_stage, reduce_width
from clgemm.stages.limits import config_faults
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.window import EMPTY_WINDOW, Window


class MatmulOptions(NamedTuple):
    kernel: str
    lhs_info: LhsInfo
    rhs_info: RhsInfo
    info: GemmInfo  # whose activation is a name
    reads_bias: bool
    window: Window | None = None


def _require_shape(name: str, view: View, *shapes: tuple[int, ...]) -> None:
    if view.shape not in shapes:
        allowed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValidationError(f"{name} has shape {view.shape}; the sizes in info need {allowed}")


def _batch_of(views: Views, options: MatmulOptions) -> tuple[int, ...]:
    """The batch dimensions, once every shape is known to agree with the info records."""
    kernel, lhs_info, rhs_info, info = (
        options.kernel,
        options.lhs_info,
        options.rhs_info,
        options.info,
    )
    a, b, out = views["a"], views["b"], views["out"]
    m, n, k, depth = info.m, info.n, info.k, info.depth_output_gemm3d
    planes = info.reinterpret_input_as_3d and kernel != "reshaped"
    require_rank(a, 2 + planes, 4)
    require_rank(b, 2, 3)
    require_rank(out, 2, 5)
    batch = a.shape[: -2 - planes]
    if kernel == "reshaped":
        require_packed(a, lhs_info.packed_shape((*batch, m, k)), lhs_info)
    elif not planes:
        _require_shape("a", a, (*batch, m, k))
    elif (prod(a.shape[-3:-1]), a.shape[-1]) != (m, k):
        raise ValidationError(f"a has shape {a.shape}; its planes must hold m={m} rows of k={k}")
    shared = b.shape[:-2] if b.shape[:-2] in ((), (1,)) else batch[-1:]
    if kernel == "native":
        _require_shape("b", b, (*shared, k, n))
    else:
        require_packed(b, rhs_info.packed_shape((*shared, k, n)), rhs_info)
    matrix = (depth, m // depth, n) if depth else (m, n)
    # A batch of one may be written with or without its dimension.
    _require_shape("out", out, batch + matrix, *[matrix, (1, *matrix)] * (prod(batch) == 1))
    require_distinct_elements(out)
    if "bias" in views:
        shapes = [(n,), (1, n)] if info.broadcast_bias else [out.shape]
        _require_shape(f"with broadcast_bias={info.broadcast_bias}, bias", views["bias"], *shapes)
    return batch


def _access(view: View, planes: bool = False, layout: Blocked | None = None) -> Access:
    view = as_matrices(view, len(view.shape) > 1, True)
    strides = element_strides(view)
    *_, access = matrix_access(view, planes, transposed=view.name == "b")
    if layout:
        access = access._replace(row=strides[-2], column=0, blocked=layout)
    elif view.name == "bias" and view.shape[-2] == 1 and not planes:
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
    refuse(image_faults(view.dtype, stride, batch * rows, profile, pixel))
    export = Export(view.name, view.dtype, rhs.offset, stride, batch * rows, pixel)
    return rhs._replace(offset=0, row=stride, slot=export.image), export


def _product(views: Views, options: MatmulOptions) -> Product:
    info, dtype = options.info, dtypes.require("a", views["a"].dtype, dtypes.FLOATS)
    for name, view in views.items():
        dtypes.require(f"with a of type {dtype}, {name}", view.dtype, (dtype,))
    outer, inner = (1, 1, *_batch_of(views, options))[-2:]
    m, n, k, out_planes = info.m, info.n, info.k, info.depth_output_gemm3d > 0
    if options.kernel == "reshaped":
        lhs = _access(views["a"], layout=options.lhs_info.layout(m, k))
    else:
        lhs = _access(views["a"], bool(info.reinterpret_input_as_3d))
    layout = None if options.kernel == "native" else options.rhs_info.layout(n, k)
    rhs, out, addend = _access(views["b"], layout=layout), _access(views["out"], out_planes), ABSENT
    if "bias" in views and options.reads_bias:
        addend = _access(views["bias"], out_planes and not info.broadcast_bias)
    half_math = not info.mixed_precision and dtype == dtypes.FLOAT16
    activation = str(info.activation)
    return Product(m, n, k, outer, inner, lhs, rhs, out, addend, ABSENT, activation, half_math)


def plan_matmul_kernel(profile: Profile, views: Views, options: MatmulOptions) -> Plan:
    kernel, lhs_info, rhs_info, info, _, window = options
    product, builder, whole = _product(views, options), Builder(profile), EMPTY_WINDOW
    problem = product.problem(None if kernel == "native" else rhs_info)
    config = GemmConfig(
        kernel,
        lhs_info.m0,
        v0=lhs_info.v0,
        lhs_transpose=lhs_info.transpose,
        lhs_interleave=lhs_info.interleave,
        **rhs_fields(rhs_info),
    )
    if 0 not in problem.sizes:
        config = heuristics.schedule(profile, problem, config)
        refuse(config_faults(profile, problem, config))
        if rhs_info.export_to_image:
            rhs, export = _export(profile, views["b"], product.rhs)
            product = product._replace(rhs=rhs)
            builder.steps.append(export)
        whole = whole_window(product, config)
        if (window or whole).tiles:
            add_multiply(builder, product, config, window or whole)
    elif not product.k:
        stage = reduce_stage(profile, product, reduce_width(profile))
        whole = stage.window
        builder.add(stage, window)
    flags = {
        product.activation: product.activation != "identity",
        "bias": product.addend is not ABSENT,
        "broadcast": info.broadcast_bias,
        "input3d": info.reinterpret_input_as_3d,
        "output3d": info.depth_output_gemm3d > 0,
    }
    name = "_".join(["matmul", config.name(problem), *(flag for flag, on in flags.items() if on)])
    return builder.plan(views["out"], in_place=("bias",), name=name, window=whole)
