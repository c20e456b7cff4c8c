import itertools

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clgemm
from clgemm.core.config import Problem
from clgemm.core.views import dense
from clgemm.device.profiles import NAMED_PROFILES, named_profile
from clgemm.plan import convolution, patches
from clgemm.runtime.engine import engine_for, forget_plans
from clgemm.selection import choice
from clgemm.stages import depthwise
from clgemm.stages.limits import config_faults
from tests.convolutions import FAMILIES, assert_convolution, pairs, plan_for, run_onnx, zeros
from tests.support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    Guarded,
    random,
    to_device,
)

ODD = {"stride": (2, 3), "padding": ((2, 0), (1, 4)), "dilation": (3, 2)}
CASES = {
    "3x3": ((2, 9, 11, 16), (3, 3, 16, 70), {"padding": 1}),
    "first layer": ((1, 19, 17, 3), (7, 7, 3, 20), {"stride": 2, "padding": 3}),
    "odd geometry": ((2, 12, 13, 17), (2, 3, 17, 21), ODD),
    "no padding": ((2, 9, 8, 19), (3, 2, 19, 33), {}),
    "groups": ((2, 7, 6, 18), (3, 3, 6, 51), {"padding": 1, "groups": 3}),
    "1x1": ((2, 5, 7, 24), (1, 1, 24, 40), {}),
    "1x1 with stride": ((3, 7, 6, 24), (1, 1, 24, 40), {"stride": 2}),
    "1x1 with padding": ((1, 5, 4, 18), (1, 1, 18, 17), {"padding": (1, 2)}),
    "one pixel out": ((1, 3, 3, 16), (3, 3, 16, 24), {}),
    "depthwise": ((2, 9, 21, 40), (3, 3, 1, 40), {"padding": 1, "groups": 40}),
    "depthwise 5x5": ((1, 11, 37, 19), (5, 5, 1, 19), {"stride": 2, "padding": 2, "groups": 19}),
    "depthwise, odd": ((2, 12, 53, 3), (2, 3, 1, 3), {**ODD, "groups": 3}),
    "narrow groups": ((1, 6, 9, 20), (3, 3, 4, 20), {"padding": 1, "groups": 5}),
    "multiplier": ((1, 6, 9, 7), (3, 3, 1, 21), {"padding": 1, "groups": 7}),
}


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("family", FAMILIES)
def test_views_give_numpys_result_and_touch_nothing_else(
    queue, rng, pretend, profile, family, case, packed
):
    plan_for(family, pretend, profile)
    x_shape, w_shape, options = CASES[case]
    x, w, bias = random(rng, x_shape), random(rng, w_shape), random(rng, w_shape[3:])
    shape = onnx_convolution(x, w, **options).shape
    residual, out = random(rng, shape), Guarded.empty(queue, shape, pad=3, margin=65)
    weights = Guarded(queue, w).array
    clgemm.conv2d(
        Guarded(queue, x, pad=case == "no padding", margin=67).array,
        clgemm.pack_conv2d(weights, options.get("groups", 1)) if packed else weights,
        Guarded(queue, bias).array,
        residual=Guarded(queue, residual, pad=1).array,
        activation="relu",
        out=out.array,
        **options,
    )
    assert_convolution(out.get(), x, w, bias, residual=residual, activation="relu", **options)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("shape", "padding"),
    [((2, 17, 19, 40), 1), ((1, 5, 16, 48), ((0, 3), (0, 1))), ((1, 3, 15, 20), ((2, 0), (1, 0)))],
)
def test_the_depthwise_layers_of_mobile_networks(queue, rng, shape, padding, stride):
    x, w, bias = random(rng, shape), random(rng, (3, 3, 1, shape[3])), random(rng, shape[3])
    options = {"stride": stride, "padding": padding, "groups": shape[3]}
    out = Guarded.empty(queue, onnx_convolution(x, w, **options).shape, pad=3, margin=65)
    operands = (Guarded(queue, values, pad=1).array for values in (x, w, bias))
    clgemm.conv2d(*operands, activation="relu", out=out.array, **options)
    assert_convolution(out.get(), x, w, bias, activation="relu", **options)


def test_a_row_of_the_filter_is_one_run_of_the_padded_copy():
    views = {"x": dense((1, 9, 9, 3), FLOAT32, "x"), "w": dense((7, 7, 3, 8), FLOAT32, "w")}
    options = convolution.ConvOptions(convolution.Sliding(padding=((3, 3), (3, 3))))
    plan = convolution.plan_convolution(named_profile("mali-g610"), views, options)
    assert [problem.patches for problem, _ in plan.choices] == [21]


def test_any_config_suits_narrow_groups(rng):
    x, w = random(rng, (1, 6, 9, 20)), random(rng, (3, 3, 4, 20))
    result = clgemm.conv2d(x, w, groups=5, config=clgemm.GemmConfig(m0=2, n0=3))
    assert_convolution(result, x, w, groups=5)


@pytest.mark.every_driver
@pytest.mark.parametrize("groups", [1, 20])
def test_padding_and_ragged_edges(queue, rng, groups):
    x, w = random(rng, (1, 3, 9, 20)), random(rng, (3, 3, 20 // groups, 20))
    result = clgemm.conv2d(*to_device(queue, x, w), padding=1, groups=groups)
    assert_convolution(result, x, w, padding=1, groups=groups)


def onnx_convolution(x, w, **options):
    return run_onnx("Conv", [x, w.transpose(3, 2, 0, 1)], **options)


@pytest.mark.parametrize("case", ["odd geometry", "groups", "narrow groups", "multiplier"])
def test_arguments_mean_what_they_do_in_onnx(rng, case):
    x_shape, w_shape, options = CASES[case]
    x, w = random(rng, x_shape), random(rng, w_shape)
    result = clgemm.conv2d(x, w, **options)
    assert isinstance(result, np.ndarray)
    np.testing.assert_allclose(result, onnx_convolution(x, w, **options), atol=1e-4)


@settings(max_examples=150)
@given(
    pairs(0, 6), pairs(1, 3), pairs(1, 3), pairs(1, 3), st.tuples(pairs(0, 4), pairs(0, 4)),
    st.integers(1, 3), st.sampled_from([(1, 16, 16), (1, 19, 20), (2, 9, 17), (18, 1, 1)]),
)  # fmt: skip
def test_any_geometry(spare, taps, stride, dilation, padding, images, channels):
    groups, inputs, outputs = channels
    size = [max(0, (taps[i] - 1) * dilation[i] + 1 + spare[i] - sum(padding[i])) for i in range(2)]
    rng = np.random.default_rng(0)
    x, w = (
        random(rng, (images, *size, groups * inputs)),
        random(rng, (*taps, inputs, groups * outputs)),
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    assert_convolution(clgemm.conv2d(x, clgemm.pack_conv2d(w, groups), **options), x, w, **options)


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("types", [(FLOAT16,) * 2, (BFLOAT16,) * 2, (FLOAT32, FLOAT16)], ids=str)
def test_types(rng, types, groups):
    x, w = random(rng, (1, 6, 9, 16), types[0]), random(rng, (3, 3, 16 // groups, 16), types[1])
    bias, packed = random(rng, 16), clgemm.pack_conv2d(w, groups)
    assert (packed.shape, packed.dtype) == (w.shape, w.dtype)
    assert_convolution(
        clgemm.conv2d(x, packed, bias, padding=1), x, w, bias, padding=1, groups=groups
    )


@pytest.mark.parametrize(("taps", "groups"), [(3, 1), (1, 1), (3, 16)])
def test_transposed_and_reversed_views_of_pytorchs_layouts(queue, rng, taps, groups):
    nchw, oihw = random(rng, (2, 16, 7, 9)), random(rng, (16, 16 // groups, taps, taps))
    x, w = nchw.transpose(0, 2, 3, 1)[:, ::-1], oihw.transpose(2, 3, 1, 0)
    on_x, on_w = to_device(queue, nchw, oihw)
    views = on_x.transpose((0, 2, 3, 1))[:, ::-1], on_w.transpose((2, 3, 1, 0))
    assert_convolution(clgemm.conv2d(*views, groups=groups), x, w, groups=groups)


@pytest.mark.parametrize("groups", [1, 20])
def test_out_may_be_the_residual_but_not_x(queue, rng, groups):
    x, w = random(rng, (1, 6, 9, 20)), random(rng, (3, 3, 20 // groups, 20))
    bias, options = random(rng, 20), {"padding": 1, "groups": groups, "activation": "relu"}
    on_x, out = to_device(queue, x, 2 * x)
    assert clgemm.conv2d(on_x, w, bias, residual=out, out=out, **options) is out
    assert_convolution(out, x, w, bias, residual=2 * x, **options)
    with pytest.raises(clgemm.ValidationError, match="out overlaps x"):
        clgemm.conv2d(on_x, w, out=on_x, **options)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_nan_reaches_exactly_the_outputs_that_see_it(rng, groups):
    x, w = random(rng, (1, 6, 9, 16)), random(rng, (3, 3, 16 // groups, 16))
    x[0, 0, 8, 3] = np.nan
    result = clgemm.conv2d(x, w, padding=1, groups=groups)
    assert np.isnan(result).sum() == 4 * 16 // groups
    assert_convolution(result, x, w, padding=1, groups=groups)


@pytest.mark.parametrize("shape", [(0, 4, 4, 16, 16), (1, 4, 4, 0, 16), (1, 4, 4, 16, 0)])
@pytest.mark.parametrize("prepare", [np.asarray, clgemm.pack_conv2d])
def test_sizes_of_zero(rng, shape, prepare):
    x, w, bias = random(rng, shape[:4]), random(rng, (3, 3, *shape[3:])), random(rng, shape[4])
    result = clgemm.conv2d(x, prepare(w), bias, padding=1)
    np.testing.assert_array_equal(
        result, np.broadcast_to(bias, (*shape[:3], shape[4])), strict=True
    )


@pytest.mark.parametrize("strip", [2**12, 2**15])
def test_scratch_is_one_strip(queue, rng, monkeypatch, strip):
    monkeypatch.setattr(patches, "STRIP_BYTES", strip)
    forget_plans()
    x, w, bias = random(rng, (5, 21, 6, 15)), random(rng, (3, 3, 15, 16)), random(rng, 16)
    options = {"stride": (2, 1), "padding": 1, "activation": "relu"}
    options["residual"] = random(rng, (5, 11, 1, 16))
    assert_convolution(clgemm.conv2d(x, w, bias, **options), x, w, bias, **options)
    (plan,) = engine_for(queue.context, queue.device).plans.values()
    assert 0 < plan.executable.plan.scratch[patches.PADDED_X] <= strip < x.nbytes


@pytest.mark.parametrize("margin", [64, 65])
def test_results_too_large_for_the_cache(queue, rng, monkeypatch, margin):
    monkeypatch.setattr(depthwise, "CACHED_BYTES", 0)
    forget_plans()
    x, w = random(rng, (1, 6, 9, 32)), random(rng, (3, 3, 1, 32))
    out = Guarded.empty(queue, x.shape, margin=margin)
    clgemm.conv2d(x, w, padding=1, groups=32, out=out.array)
    assert_convolution(out.get(), x, w, padding=1, groups=32)


@pytest.mark.parametrize("name", NAMED_PROFILES)
def test_every_gpu_gets_a_config_that_can_gather_patches(name):
    profile = named_profile(name)
    sides = itertools.product((1, 49, 3136), (5, 64), (3, 16, 18, 512), (1, 3), (FLOAT32, FLOAT16))
    for m, n, channels, taps, dtype in sides:
        layout = convolution.filter_layout(profile, (taps, taps, channels, n), 1, dtype)
        for packed in (None, layout):
            problem = Problem(m, n, taps**2 * channels, 1, dtype.name, dtype.name)
            problem = problem._replace(packed=packed, patches=channels)
            config = choice.choose(profile, problem).config
            assert next(config_faults(profile, problem, config), None) is None, problem


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_packing_takes_a_snapshot(queue, rng, groups):
    w = random(rng, (3, 2, 16 // groups, 32))
    source = to_device(queue, w)
    packed = clgemm.pack_conv2d(source, groups)
    source.set(np.zeros_like(w))
    np.testing.assert_array_equal(packed.to_numpy(), w, strict=True)


def test_repeated_calls_follow_their_options(queue, rng):
    x, w = random(rng, (1, 6, 9, 16)), random(rng, (3, 3, 1, 16))
    on_x, packed = to_device(queue, x), clgemm.pack_conv2d(w, 16)
    for padding, bound in (1, 1.0), (1, 2.0), (((2, 0), (0, 2)), 2.0), (1, 1.0):
        options = {"padding": padding, "activation": clgemm.Activation("bounded_relu", bound)}
        assert_convolution(clgemm.conv2d(on_x, packed, **options), x, w, groups=16, **options)


def test_waits_for_events_without_blocking(queue, rng):
    x, w = random(rng, (1, 6, 9, 16)), random(rng, (3, 3, 16, 16))
    on_x, staged = to_device(queue, np.zeros_like(x), x)
    packed, gate = clgemm.pack_conv2d(w), cl.UserEvent(queue.context)
    other = cl.CommandQueue(queue.context)
    written = cl.enqueue_copy(other, on_x.data, staged.data, wait_for=[gate])
    try:
        result = clgemm.conv2d(on_x, packed, padding=1, wait_for=[written])
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_convolution(result, x, w, padding=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": zeros(5, 5, 4)}, r"x has shape \(5, 5, 4\)"),
        ({"x": None}, "x=None"),
        ({"x": zeros(1, 5, 5, 3)}, "3 channels must equal groups=1 times w's 4"),
        ({"x": zeros(1, 5, 5, 4, dtype=np.float64)}, "x has type float64"),
        ({"x": zeros(1, 5, 5, 4, dtype=np.int8)}, "x has type int8"),
        ({"x": zeros(1, 5, 5, 4, dtype=np.float16)}, "w has type float32"),
        ({"x": zeros(1, 2, 5, 4)}, "x has height 2.*w of height 3"),
        ({"w": zeros(3, 4, 6)}, r"w has shape \(3, 4, 6\)"),
        ({"w": zeros(0, 3, 4, 6)}, "at least 1x1"),
        ({"dilation": (1, 3)}, "x has width 5.*dilation=3 needs from 7"),
        ({"dilation": 0}, "dilation=0"),
        ({"stride": 1.0}, "stride=1.0"),
        ({"stride": (1, 2, 1)}, r"stride=\(1, 2, 1\)"),
        ({"stride": True}, "stride=True"),
        ({"padding": -1}, "padding=-1"),
        ({"padding": "same"}, "padding='same'"),
        ({"padding": (1, 1, 1, 1)}, r"\(top, bottom\)"),
        ({"padding": 2**30}, "with padding="),
        ({"padding": 2**20}, "the limit is"),
        ({"groups": 0}, "groups=0"),
        ({"groups": 4}, "groups=4 must divide the 6 outputs"),
        ({"bias": zeros(4)}, r"bias has shape \(4,\)"),
        ({"residual": zeros(1, 5, 5, 6)}, "residual has shape"),
        ({"residual": zeros(6, dtype=np.float16)}, "residual has type float16"),
        ({"out": zeros(1, 5, 5, 6)}, "out has shape"),
        ({"activation": "mish"}, "activation='mish'"),
        ({"config": clgemm.GemmConfig("reshaped")}, "would copy every patch"),
    ],
)
def test_refusals_name_the_argument(change, message):
    with pytest.raises(clgemm.ValidationError, match=message):
        clgemm.conv2d(**{"x": zeros(1, 5, 5, 4), "w": zeros(3, 3, 4, 6), **change})


def test_packed_weights_serve_only_their_own_call():
    x, packed = zeros(1, 5, 5, 32), clgemm.pack_conv2d(zeros(3, 3, 16, 32), groups=2)
    with pytest.raises(clgemm.ValidationError, match="groups=1 conflicts"):
        clgemm.conv2d(x, packed, groups=1)
    with pytest.raises(clgemm.ValidationError, match="PackedFilter"):
        clgemm.gemm(x, packed)
    with pytest.raises(clgemm.ValidationError, match="w is a PackedMatrix"):
        clgemm.conv2d(x, packed.weights)
    with pytest.raises(clgemm.ValidationError, match="groups=5 must divide"):
        clgemm.pack_conv2d(zeros(3, 3, 16, 32), groups=5)
