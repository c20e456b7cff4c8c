import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clgemm
from clgemm.core.views import dense
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.plan import convolution, patches
from clgemm.plan.quantized_convolution import QuantizedConvOptions, plan_quantized_convolution
from clgemm.plan.requantization import Quantization
from clgemm.selection.choice import choose
from clgemm.stages.limits import config_faults
from tests.convolutions import pairs, plan_for, run_onnx, zeros
from tests.support import Guarded, activate, random, to_device

U8, S8 = np.dtype(np.uint8), np.dtype(np.int8)


def unsigned(codes, dtype):
    """onnxruntime's signed products saturate on CPUs without VNNI, so it gets the same as uint8."""
    return (np.asarray(codes, int) + (128 if dtype == S8 else 0)).astype(U8)


def exact_sums(x, w, x_zero_point=0, w_zero_point=0, **options):
    """ConvInteger, which takes one zero point for all channels: the others' share is added."""

    def integer(codes):
        operands = [unsigned(x, x.dtype), codes.transpose(3, 2, 0, 1)]
        zeros = [unsigned(x_zero_point, x.dtype), np.uint8(0)]
        return run_onnx("ConvInteger", operands + zeros, **options).astype(np.int64)

    ones = np.ones(w.shape, U8)
    return integer(unsigned(w, w.dtype)) - unsigned(w_zero_point, w.dtype) * integer(ones)


def assert_codes(codes, real, scale, zero_point):
    limits = np.iinfo(codes.dtype)
    expected = np.clip(real / scale + zero_point, limits.min, limits.max)
    assert codes.shape == expected.shape
    assert len(np.unique(codes)) > 10
    assert np.abs(codes - expected).max() < 0.501


ODD = {"stride": (2, 3), "padding": ((2, 0), (1, 4)), "dilation": (3, 2)}
SMALL = clgemm.GemmConfig("reshaped_rhs", m0=2, n0=2)  # builds quickly
CASES = {
    "3x3": ((2, 9, 11, 16), (3, 3, 16, 70), {"padding": 1}),
    "first layer": ((1, 9, 57, 3), (7, 7, 3, 20), {"stride": 2, "padding": 3}),
    "odd groups": ((2, 12, 13, 18), (2, 3, 6, 60), {**ODD, "groups": 3}),
    "1x1": ((2, 5, 7, 24), (1, 1, 24, 70), {}),
    "depthwise": ((2, 9, 21, 40), (3, 3, 1, 40), {"padding": 1, "groups": 40}),
    "multiplier": ((1, 12, 19, 7), (2, 3, 1, 21), {**ODD, "groups": 7}),
}


@pytest.mark.parametrize(
    ("family", "packed", "case"),
    [("own", True, case) for case in CASES]
    + [("mobile", False, case) for case in ("first layer", "odd groups", "depthwise")],
)
def test_views_give_convintegers_sums_and_touch_nothing_else(
    queue, rng, pretend, profile, family, case, packed
):
    plan_for(family, pretend, profile)
    x_shape, w_shape, options = CASES[case]
    x, w = random(rng, x_shape, U8), random(rng, w_shape, S8)
    bias = rng.integers(-9999, 9999, w_shape[3], np.int32)
    options = options | {"x_zero_point": 131, "w_zero_point": random(rng, w_shape[3], S8)}
    expected = exact_sums(x, w, **options) + bias
    out, weights = Guarded.empty(queue, expected.shape, np.int32, pad=3), Guarded(queue, w).array
    clgemm.quantized_conv2d(
        Guarded(queue, x, margin=67 if case == "odd groups" else 64).array,
        clgemm.pack_conv2d(weights, options.get("groups", 1)) if packed else weights,
        Guarded(queue, bias).array,
        out=out.array,
        **options,
    )
    np.testing.assert_array_equal(out.get(), expected)


@pytest.mark.parametrize(("types", "groups"), [((U8, U8), 1), ((S8, S8), 20)], ids=str)
def test_codes_are_qlinearconvs(rng, types, groups):
    x, w = random(rng, (1, 8, 9, 20), types[0]), random(rng, (3, 3, 20 // groups, 20), types[1])
    bias, w_scale = rng.integers(-9999, 9999, 20, np.int32), rng.uniform(1, 2, 20).astype("f")
    x_scale, out_scale = np.float32(0.02), np.float32(8 * np.sqrt(w[..., 0].size))
    x_zero, w_zero, out_zero = (np.iinfo(t).min + 120 + i for i, t in enumerate([*types, types[0]]))
    operands = [unsigned(x, x.dtype), x_scale, unsigned(x_zero, x.dtype)]
    operands += [unsigned(w, w.dtype).transpose(3, 2, 0, 1), w_scale, unsigned(w_zero, w.dtype)]
    operands += [out_scale, unsigned(out_zero, x.dtype), bias]
    result = clgemm.quantized_conv2d(
        *(x, clgemm.pack_conv2d(w, groups), bias),
        **{"x_scale": x_scale, "x_zero_point": x_zero, "w_scale": w_scale, "w_zero_point": w_zero},
        **{"out_scale": out_scale, "out_zero_point": out_zero, "padding": 1},
    )
    assert result.dtype == x.dtype
    assert len(np.unique(result)) > 50
    expected = run_onnx("QLinearConv", operands, padding=1, groups=groups)
    np.testing.assert_array_equal(unsigned(result, x.dtype), expected)


@pytest.mark.every_driver
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (16, 16)])
def test_padding_is_real_zero(queue, rng, channels, groups):
    x, w = random(rng, (1, 2, 7, channels), U8), random(rng, (3, 3, channels // groups, 16), S8)
    options = {"x_zero_point": 42, "padding": 1, "groups": groups}
    result = clgemm.quantized_conv2d(*to_device(queue, x, w), **options)
    np.testing.assert_array_equal(result.get(), exact_sums(x, w, **options))


@pytest.mark.parametrize(("activation", "groups"), [("bounded_relu", 1), ("hard_swish", 24)])
def test_a_residual_with_its_own_scale_in_place(queue, rng, activation, groups):
    x, w = random(rng, (1, 8, 9, 24), U8), random(rng, (3, 3, 24 // groups, 24), S8)
    residual, w_scale = random(rng, x.shape, S8), rng.uniform(1e-4, 2e-4, 24).astype("f")
    out, options = Guarded(queue, residual, pad=1), {"x_zero_point": 99, "padding": 1}
    clgemm.quantized_conv2d(
        *(to_device(queue, x), clgemm.pack_conv2d(w, groups)),
        **{"x_scale": 0.25, "w_scale": w_scale, "out_scale": 0.03125, "out_zero_point": -100},
        **{"residual": out.array, "residual_scale": 0.02, "residual_zero_point": -7},
        **{"activation": activation, "out": out.array, **options},
    )
    real = exact_sums(x, w, groups=groups, **options) * 0.25 * w_scale + (residual + 7.0) * 0.02
    assert_codes(out.get(), activate(real, activation), 0.03125, -100)


@pytest.mark.parametrize("groups", [1, 16])
def test_terms_on_the_device_are_read_at_each_run(queue, rng, groups):
    x, w = random(rng, (1, 6, 9, 16), S8), random(rng, (3, 3, 16 // groups, 16), S8)
    bias, residual = random(rng, 16), random(rng, x.shape)
    terms = {"x_scale": zeros(1), "x_zero_point": zeros(1, dtype=S8)}
    terms |= {"w_scale": zeros(16), "w_zero_point": zeros(16, dtype=S8)}
    placed = {name: to_device(queue, value) for name, value in terms.items()}
    out, commands = Guarded.empty(queue, x.shape, pad=1), clgemm.CommandBuffer(queue)
    clgemm.quantized_conv2d(
        *(to_device(queue, x), clgemm.pack_conv2d(w, groups), to_device(queue, bias)),
        **{"residual": to_device(queue, residual), "padding": 1, "out": out.array, **placed},
        queue=commands,
    )
    for x_scale in 1e-3, 2e-3, np.nan:
        terms = {name: random(rng, value.shape, value.dtype) for name, value in terms.items()}
        terms["x_scale"][:] = x_scale
        for name, value in terms.items():
            placed[name].set(value)
        commands.run()
        points = terms["x_zero_point"][0], terms["w_zero_point"]
        real = exact_sums(x, w, *points, padding=1, groups=groups) * x_scale * terms["w_scale"]
        np.testing.assert_allclose(out.get(), real + bias + residual, rtol=1e-5, atol=1e-5)


@settings(max_examples=60)
@given(
    pairs(0, 6), pairs(1, 3), pairs(1, 3), pairs(1, 3), st.tuples(pairs(0, 2), pairs(0, 2)),
    st.sampled_from([(1, 16, 16), (1, 1, 16), (2, 5, 16)]),
)  # fmt: skip
def test_any_geometry(spare, taps, stride, dilation, padding, channels):
    (groups, inputs, outputs), rng = channels, np.random.default_rng(0)
    size = [max(1, (taps[i] - 1) * dilation[i] + 1 + spare[i] - sum(padding[i])) for i in range(2)]
    x = random(rng, (2, *size, groups * inputs), U8)
    w = random(rng, (*taps, inputs, groups * outputs), S8)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options["x_zero_point"] = 200
    result = clgemm.quantized_conv2d(x, w, config=SMALL, **options)
    np.testing.assert_array_equal(result, exact_sums(x, w, **options))


@pytest.mark.parametrize("side", [16, 17])
def test_depthwise_sums_are_exact_up_to_and_past_what_floats_hold(side):
    x, w = np.full((1, side, side, 16), 255, U8), np.full((side, side, 1, 16), 255, U8)
    np.testing.assert_array_equal(
        clgemm.quantized_conv2d(x, w, groups=16, config=SMALL), side**2 * 255**2
    )


def test_strips_of_pytorchs_layout(rng, monkeypatch, pretend):
    pretend()
    monkeypatch.setattr(patches, "STRIP_BYTES", 2**10)
    x = random(rng, (3, 16, 21, 6), U8).transpose(0, 2, 3, 1)
    w = random(rng, (20, 16, 3, 3), S8).transpose(2, 3, 1, 0)
    options = {"x_zero_point": 9, "w_zero_point": -26, "padding": 1}
    result = clgemm.quantized_conv2d(x, w, config=SMALL, **options)
    np.testing.assert_array_equal(result, exact_sums(x, w, **options))


@pytest.mark.parametrize("shape", [(0, 4, 4, 16, 16), (1, 4, 4, 0, 16), (1, 4, 4, 16, 0)])
@pytest.mark.parametrize("prepare", [np.asarray, clgemm.pack_conv2d])
def test_sizes_of_zero(rng, shape, prepare):
    x, w = random(rng, shape[:4], U8), random(rng, (3, 3, *shape[3:]), S8)
    bias, options = random(rng, shape[4], np.int32), {"x_zero_point": 1, "w_zero_point": 2}
    result = clgemm.quantized_conv2d(x, prepare(w), bias, padding=1, **options)
    expected = np.broadcast_to(bias, (*shape[:3], shape[4]))
    np.testing.assert_array_equal(result, expected, strict=True)


def test_a_packed_filter_gives_its_own_channels_back(rng):
    w = random(rng, (3, 2, 5, 6), S8)
    np.testing.assert_array_equal(clgemm.pack_conv2d(w, 2).to_numpy(), w, strict=True)


@pytest.mark.parametrize("name", NAMED_PROFILES)
@pytest.mark.parametrize("channels", [3, 24, 512])
def test_every_gpu_gets_a_config_that_can_gather_words(name, channels):
    profile, shape = NAMED_PROFILES[name], (3, 3, channels, 64)
    names = ("a_zero", "x_zero_point"), ("b_zero", "w_zero_point")
    views = [dense((1, 9, 9, channels), U8, "x"), dense(shape, S8, "w"), dense((), S8, names[1][1])]
    options = QuantizedConvOptions(Quantization(names, (), (), False, False, None))
    plan = plan_quantized_convolution(profile, {view.name: view for view in views}, options)
    assert len(plan.choices) == 2
    stored = 3, 3, patches.stored_channels(channels, S8), 64
    packed = plan.choices[1][0]._replace(packed=convolution.filter_layout(profile, stored, 1, S8))
    for problem, config in *plan.choices, (packed, choose(profile, packed).config):
        assert next(config_faults(profile, problem, config), None) is None, problem


SCALES = {"x_scale": 1, "w_scale": 1}
CODES = zeros(1, 3, 3, 6, dtype=U8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": zeros(1, 5, 5, 4)}, "x has type float32"),
        ({"w": zeros(3, 3, 4, 6)}, "w has type float32"),
        ({"x": zeros(1, 2, 5, 4, dtype=U8)}, "x has height 2"),
        ({"x": zeros(1, 3, 3, 8000, dtype=U8), "w": zeros(3, 3, 8000, 1, dtype=S8)}, "overflow"),
        ({"x_zero_point": 256}, "x_zero_point holds 256"),
        ({"x_zero_point": [1, 2, 3, 4]}, r"x_zero_point has shape \(4,\); use one value$"),
        ({"w_zero_point": [0, 0]}, r"w_zero_point has shape \(2,\).*each output channel"),
        ({"x_scale": 1}, "x_scale needs w_scale"),
        (SCALES | {"x_scale": np.inf}, "x_scale holds inf"),
        (SCALES | {"x_scale": [1] * 6}, r"x_scale has shape \(6,\)"),
        (SCALES | {"w_scale": [1] * 5}, r"w_scale has shape \(5,\)"),
        (SCALES | {"out_scale": np.nan}, "out_scale holds nan"),
        ({"activation": "relu"}, "activation='relu'"),
        ({"bias": zeros(6)}, "bias has type float32"),
        ({"bias": zeros(4, dtype=np.int32)}, r"bias has shape \(4,\)"),
        ({"residual": CODES}, "residual is added to real values"),
        (SCALES | {"residual": CODES}, "needs a residual_scale"),
        (SCALES | {"residual_scale": 1}, "residual_scale needs residual"),
        (SCALES | {"residual": CODES, "residual_scale": 0}, "residual_scale holds 0"),
        (SCALES | {"residual": zeros(6), "residual_zero_point": 1}, "needs an 8-bit residual"),
        (SCALES | {"residual": CODES, "residual_scale": 1, "residual_zero_point": -1}, "holds -1"),
    ],
)
def test_refusals_name_the_argument(enqueued, change, message):
    operands = {"x": zeros(1, 5, 5, 4, dtype=U8), "w": zeros(3, 3, 4, 6, dtype=S8)}
    with pytest.raises(clgemm.ValidationError, match=message):
        clgemm.quantized_conv2d(**operands | change)
    assert not enqueued
