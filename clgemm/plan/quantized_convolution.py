"""The views and options of `quantized_conv2d`, checked in the caller's terms."""

from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.core.views import View, result_view
from clgemm.device.profiles import Profile
from clgemm.plan.builder import Builder
from clgemm.plan.convolution import (
    FilterForm,
    Sliding,
    channel_access,
    check_geometry,
    convolution_of,
    require_images,
)
from clgemm.plan.patches import add_convolution
from clgemm.plan.requantization import Quantization
from clgemm.runtime.plans import Plan, Views
from clgemm.stages.product import Terms


class QuantizedConvOptions(NamedTuple):
    quantization: Quantization
    sliding: Sliding = Sliding()
    form: FilterForm | None = None
    activation: str = "identity"
    config: GemmConfig | None = None
    has_residual_scale: bool = False


def _check_term(field: str, view: View, outputs: int) -> None:
    by_channel = field.startswith("b_")
    if prod(view.shape) != 1 and not (by_channel and view.shape == (outputs,)):
        each = f", or one for each output channel: {(outputs,)}" if by_channel else ""
        raise ValidationError(f"{view.name} has shape {view.shape}; use one value{each}")


def _check_residual(views: Views, options: QuantizedConvOptions, result: dtypes.DType) -> None:
    residual, quantization = views["residual"], options.quantization
    if not quantization.has_scales:
        raise ValidationError("residual is added to real values; pass x_scale and w_scale")
    floats = dict.fromkeys((dtypes.FLOAT32, result if result in dtypes.FLOATS else dtypes.FLOAT32))
    dtype = dtypes.require("residual", residual.dtype, (*dtypes.BYTES, *floats))
    if dtype not in dtypes.BYTES:
        if "addend_zero" in quantization.terms(views):
            raise ValidationError(
                f"residual_zero_point needs an 8-bit residual, not one of {dtype}"
            )
    elif options.has_residual_scale:
        quantization.reach("addend_zero", dtype, views)
    else:
        raise ValidationError(f"residual has type {dtype}, so it needs a residual_scale")


def plan_quantized_convolution(
    profile: Profile, views: Views, options: QuantizedConvOptions
) -> Plan:
    x, form = require_images(views, options.form)
    quantization, depth = options.quantization, prod(form.shape[:3])
    axes, shape = check_geometry(x, form.shape, options.sliding)
    dtype = quantization.result_type(x, views["w"], depth, views)
    out, builder = result_view(views.get("out"), shape, dtype), Builder(profile)
    if "residual" in views:
        _check_residual(views, options, dtype)
    given = quantization.terms(views)
    for field, view in given.items():
        _check_term(field, view, shape[3])
    terms = {
        field: channel_access(view) for field, view in quantization.without_zeros(given).items()
    }
    conv = convolution_of(views, axes, options.sliding.groups, out)._replace(
        activation=options.activation, config=options.config, terms=Terms(depth, **terms)
    )
    add_convolution(builder, conv)
    return builder.plan(out, in_place=("residual",))
