"""What benchmarks/mobile_report.py compiles: every type, format and body, and each convolution."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from clgemm.api.scales import FIELDS
from clgemm.bench.trials import small_configs
from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import BY_NAME, BYTES, FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from clgemm.core.views import Packing, View, dense
from clgemm.device.profiles import Profile
from clgemm.plan.convolution import ConvOptions, FilterForm, Sliding, plan_convolution
from clgemm.plan.products import plan_products
from clgemm.plan.quantized_convolution import QuantizedConvOptions, plan_quantized_convolution
from clgemm.plan.requantization import Quantization, QuantizedOptions, plan_quantized_gemm
from clgemm.plan.winograd import Method
from clgemm.runtime.plans import Plan
from clgemm.selection import heuristics
from clgemm.selection.shape import FORMATS, TYPES, Shape
from clgemm.tuner.problems import problem_for, products_for

LARGE, LAYER, TOKEN = (1024, 1024, 1024), (196, 96, 576), (1, 4096, 4096)
HALF_MATH: dict[str, Any] = {"dtype": "float16", "half_math": True}
_SAME = ((1, 1), (1, 1))


class Case(NamedTuple):
    name: str
    plan: Callable[[Profile], Plan]
    is_default: bool = True  # whether the library picks this kernel itself


def _product(
    shape: Shape,
    profile: Profile,
    activation: str = "identity",
    gated: bool = False,
    config: GemmConfig | None = None,
) -> Plan:
    """Any activation but the identity comes with a bias."""
    layout = problem_for(profile, shape).packed
    (product,) = products_for(shape, layout)
    if activation != "identity":
        bias = product.out._replace(row=0, slot="bias")
        product = product._replace(activation=activation, bias=bias)
    if gated:
        product = product._replace(gate=product.out._replace(slot="gate"))
    return plan_products(profile, [product], layout, config)


def _indexed(profile: Profile) -> Plan:
    """Each product of a batch picks one of eight packed matrices."""
    shape = Shape(4, 1024, 512, 8, packed=True)
    layout = problem_for(profile, shape).packed
    (product,) = products_for(shape, layout)
    rhs = product.rhs._replace(inner=0, indexed=product.rhs.inner)
    index = product.out._replace(row=0, column=0, inner=1, slot="b_index", dtype=INT32)
    product = product._replace(rhs=rhs, matrix_index=index, choices=8)
    return plan_products(profile, [product], layout)


def _smallest_tile(profile: Profile) -> Plan:
    """The one that the tuner tries because it keeps every thread."""
    shape = Shape(*LARGE)
    return _product(shape, profile, config=heuristics.alternatives(profile, shape.problem())[0])


def _views(*views: View) -> dict[str, View]:
    return {view.name: view for view in views}


def _layer(dtype: DType, w_dtype: DType, bias_dtype: DType, groups: int) -> dict[str, View]:
    """A 3x3 convolution of 56x56x64."""
    w = dense((3, 3, 64 // groups, 64), w_dtype, "w")
    return _views(dense((1, 56, 56, 64), dtype, "x"), w, dense((64,), bias_dtype, "bias"))


def _convolution(dtype: DType, groups: int, profile: Profile) -> Plan:
    options = ConvOptions(Sliding(padding=_SAME, groups=groups), activation="relu")
    return plan_convolution(profile, _layer(dtype, dtype, dtype, groups), options)


def _winograd(profile: Profile) -> Plan:
    layout = heuristics.packing(profile, 64, 64, "float32")
    packing = Packing(layout, layout.layout(64, 64).stride)
    points = dense((36, 64, 64), FLOAT32, "w")._replace(packing=packing)
    options = ConvOptions(
        Sliding(padding=_SAME), FilterForm((3, 3, 64, 64), FLOAT32, Method(4)), "relu"
    )
    return plan_convolution(profile, _layer(FLOAT32, FLOAT32, FLOAT32, 1) | {"w": points}, options)


def _static_scales(columns: int) -> Quantization:
    """As a statically quantized network has them: a scale for each column, and two zero points."""
    terms = (
        dense((columns,), FLOAT32, "b_scale"),
        *(dense((), INT32, n) for n in ("a_zero", "out_zero")),
    )
    names = tuple((field, field) for field in FIELDS)
    return Quantization(names, terms, (("a_zero", 3, 3), ("out_zero", 5, 5)), True, True, UINT8)


def _quantized_convolution(dtype: DType, groups: int, profile: Profile) -> Plan:
    sliding = Sliding(padding=_SAME, groups=groups)
    options = QuantizedConvOptions(_static_scales(64), sliding, activation="relu")
    return plan_quantized_convolution(profile, _layer(dtype, INT8, INT32, groups), options)


def _requantized(sizes: tuple[int, int, int], profile: Profile) -> Plan:
    m, n, k = sizes
    views = _views(dense((m, k), UINT8, "a"), dense((k, n), INT8, "b"), dense((n,), INT32, "bias"))
    return plan_quantized_gemm(
        profile, views, QuantizedOptions(_static_scales(n), "identity", None)
    )


def _of(name: str, shape: Shape, **options: Any) -> Case:
    return Case(name, partial(_product, shape, **options))


def _types() -> Iterator[Case]:
    kinds = {name: {"dtype": name} for name in TYPES} | {"half math": HALF_MATH}
    for name, fields in kinds.items():
        if BY_NAME[fields["dtype"]] in BYTES:
            yield _of(f"large, {name}", Shape(*LARGE, packed=True, **fields))
            yield _of(f"one row, {name}", Shape(*TOKEN, packed=True, **fields))
            continue
        yield _of(f"large, {name}", Shape(*LARGE, **fields))
        yield _of(f"layer, {name}", Shape(*LAYER, packed=True, **fields), activation="gelu")
        yield _of(f"small, {name}", Shape(64, 64, 64, **fields))
        yield _of(f"one row, {name}", Shape(*TOKEN, **fields))
        yield _of(f"one row, {name}, B.T", Shape(*TOKEN, b_order="column", **fields))
        yield _of(f"one row, {name}, packed", Shape(*TOKEN, packed=True, **fields))
        yield _of(f"8 rows, {name}, B.T", Shape(8, 4096, 4096, b_order="column", **fields))


def _formats() -> Iterator[Case]:
    for weights in FORMATS:
        for name, sizes in ("large", LARGE), ("one row", TOKEN):
            yield _of(f"{name}, {weights}", Shape(*sizes, b_dtype=weights, packed=True))


def _options() -> Iterator[Case]:
    yield _of("large, bias and gelu", Shape(*LARGE), activation="gelu")
    yield _of("large, gated", Shape(*LARGE, packed=True), activation="swish", gated=True)
    yield _of("layer, gated", Shape(*LAYER, packed=True), activation="swish", gated=True)
    yield Case("batch, indexed", _indexed)
    yield _of("batch, packed", Shape(128, 512, 256, 8, packed=True), activation="relu")
    yield _of("ragged and large", Shape(197, 197, 197, 12))
    yield _of("batch", Shape(512, 512, 256, 8))
    yield _of("batch, B.T", Shape(32, 128, 64, 12, b_order="column"))
    yield _of("ragged", Shape(37, 51, 23))
    yield _of("tiny batch", Shape(3, 3, 3, 70000))
    yield _of("deep", Shape(32, 32, 16384, a_order="column"))
    for name, sizes in ("large", LARGE), ("layer", LAYER):
        yield Case(f"{name}, requantized", partial(_requantized, sizes))


def _convolutions() -> Iterator[Case]:
    for name, groups in ("convolution", 1), ("depthwise", 64):
        for dtype in FLOAT32, FLOAT16:
            yield Case(f"{name}, {dtype}", partial(_convolution, dtype, groups))
        for dtype in BYTES:
            yield Case(f"{name}, {dtype}", partial(_quantized_convolution, dtype, groups))
    yield Case("convolution, Winograd", _winograd)


def cases(profile: Profile) -> Iterator[Case]:
    for group in _types, _formats, _options, _convolutions:
        yield from group()
    if not profile.quirks.local_memory:
        yield Case("full occupancy", _smallest_tile)
    for shape, config in small_configs(profile):
        yield Case(f"body {config.body}", partial(_product, shape, config=config), is_default=False)
