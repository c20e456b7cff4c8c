import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import clgemm
from clgemm.core.views import dense
from clgemm.plan import patches
from clgemm.plan.convolution import ConvOptions, Sliding
from clgemm.plan.transposed_convolution import TransposedOptions, plan_transposed_convolution
from tests.convolutions import pairs, plan_for, run_onnx, sides_of, zeros
from tests.support import FLOAT16, FLOAT32, Guarded, random, to_device


def scatter(x, w, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    """The definition, in float64: each input pixel adds its multiple of the filter."""
    stride, dilation = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    span = (np.array(x.shape[1:3]) - 1) * stride + 1
    size = span + (np.array(w.shape[:2]) - 1) * dilation + output_padding
    whole = np.zeros((len(x), *size, groups * w.shape[3]))
    by_group = x.astype(np.float64).reshape(*x.shape[:3], groups, x.shape[3] // groups)
    for tap in itertools.product(*map(range, w.shape[:2])):
        weights = w[tap].astype(np.float64).reshape(groups, by_group.shape[4], w.shape[3])
        place = whole[(slice(None), *map(slice, tap * dilation, tap * dilation + span, stride))]
        place += np.einsum("nhwgc,gco->nhwgo", by_group, weights).reshape(place.shape)
    sides = sides_of(padding)
    return whole[(slice(None), *map(slice, sides[:, 0], size - sides[:, 1]))]


def packed_or_not(w, groups, packed):
    return clgemm.pack_conv2d(w, groups, transposed=True) if packed else w


ODD = {"stride": (3, 4), "padding": ((2, 0), (1, 3)), "output_padding": (1, 3), "dilation": (2, 2)}
SMALL = clgemm.GemmConfig(m0=2, n0=2, k0=2)  # builds quickly
CASES = {
    "doubling": ((2, 5, 6, 20), (4, 4, 20, 18), {"stride": 2, "padding": 1}),
    "no overlap": ((1, 5, 6, 20), (2, 2, 20, 18), {"stride": 2}),
    "odd geometry": ((2, 4, 3, 17), (3, 2, 17, 21), ODD),
    "groups": ((1, 4, 5, 12), (3, 3, 12, 17), {"stride": 2, "output_padding": 1, "groups": 2}),
    "depthwise": ((2, 5, 9, 20), (4, 4, 20, 1), {"stride": 2, "padding": 1, "groups": 20}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("family", "packed"), [("own", True), ("mobile", False)])
def test_views_give_onnxruntimes_result_and_touch_nothing_else(
    queue, rng, pretend, profile, family, case, packed
):
    plan_for(family, pretend, profile)
    x_shape, w_shape, options = CASES[case]
    x, w = random(rng, x_shape), random(rng, w_shape)
    sums = run_onnx("ConvTranspose", [x, w.transpose(2, 3, 0, 1)], **options)
    bias, residual = random(rng, sums.shape[3]), random(rng, sums.shape)
    out = Guarded(queue, residual, pad=3, margin=65)
    clgemm.conv_transpose2d(
        Guarded(queue, x, pad=1, margin=67).array,
        packed_or_not(Guarded(queue, w, pad=1).array, options.get("groups", 1), packed),
        Guarded(queue, bias).array,
        residual=out.array,
        activation="relu",
        out=out.array,
        **options,
    )
    np.testing.assert_allclose(out.get(), np.maximum(sums + bias + residual, 0), atol=1e-4)


@settings(max_examples=100)
@given(
    pairs(1, 4), pairs(1, 4), pairs(1, 4), pairs(1, 3), st.tuples(pairs(0, 3), pairs(0, 3)),
    pairs(0, 3), st.sampled_from([(1, 4, 4), (2, 3, 4), (4, 1, 1)]),
)  # fmt: skip
def test_any_geometry(size, taps, stride, dilation, padding, extra, channels):
    (groups, inputs, outputs), rng = channels, np.random.default_rng(0)
    x, w = random(rng, (2, *size, groups * inputs)), random(rng, (*taps, groups * inputs, outputs))
    extra = tuple(map(int, extra % np.maximum(stride, dilation)))
    whole = (np.array(size) - 1) * stride + (np.array(taps) - 1) * dilation + 1 + extra
    assume((whole > np.sum(padding, 1)).all())
    options = {"stride": stride, "padding": padding, "output_padding": extra, "dilation": dilation}
    result = clgemm.conv_transpose2d(x, w, groups=groups, config=SMALL, **options)
    np.testing.assert_allclose(result, scatter(x, w, groups=groups, **options), atol=1e-4)


@pytest.mark.every_driver
def test_pytorchs_weights_as_a_view(queue, rng):
    x, iohw = random(rng, (1, 2, 3, 4)), random(rng, (4, 5, 3, 3))
    on_x, on_w = to_device(queue, x, iohw)
    result = clgemm.conv_transpose2d(on_x, on_w.transpose((2, 3, 0, 1)), stride=2, config=SMALL)
    np.testing.assert_allclose(result.get(), scatter(x, iohw.transpose(2, 3, 0, 1), 2), atol=1e-5)


def test_the_zeros_between_the_inputs_are_never_multiplied(profile, rng):
    x, w = random(rng, (1, 32, 32, 16)), random(rng, (8, 8, 16, 16))
    views = {"x": dense(x.shape, FLOAT32, "x"), "w": dense(w.shape, FLOAT32, "w")}
    options = TransposedOptions(ConvOptions(Sliding(stride=(4, 4))))
    plan = plan_transposed_convolution(profile, views, options)
    work = sum(np.prod(problem.sizes) for problem, _ in plan.choices)
    assert 1 <= work / (32 * 32 * w.size) < 1.1
    # An infinite weight would turn a zero that it met into NaN.
    w[0, 0, 0, 0] = np.inf
    result = clgemm.conv_transpose2d(x, w, stride=4, padding=4, config=SMALL)
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(scatter(x, w, 4, 4)))


def test_large_images_are_padded_in_strips(rng, monkeypatch, pretend):
    pretend()
    monkeypatch.setattr(patches, "STRIP_BYTES", 2**12)
    x, w = random(rng, (2, 19, 6, 16)), random(rng, (4, 4, 16, 16))
    result = clgemm.conv_transpose2d(x, w, stride=2, padding=2, config=SMALL)
    np.testing.assert_allclose(result, scatter(x, w, 2, 2), atol=1e-4)


def test_a_huge_stride_takes_no_more_launches_than_taps(queue, rng):
    x, w = random(rng, (1, 1, 2, 16)), random(rng, (2, 2, 16, 16))
    commands, options = clgemm.CommandBuffer(queue), {"stride": (2**20, 1000)}
    result = clgemm.conv_transpose2d(
        *to_device(queue, x, w), config=SMALL, queue=commands, **options
    )
    commands.run()
    assert len(commands) <= 2 * 4 + 1
    np.testing.assert_allclose(result.get(), scatter(x, w, **options), atol=1e-4)


def test_halves_and_several_outputs_a_channel(rng):
    x, w = random(rng, (1, 3, 4, 5), FLOAT16), random(rng, (2, 2, 5, 3), FLOAT16)
    result = clgemm.conv_transpose2d(x, w, groups=5)
    assert result.dtype == FLOAT16
    np.testing.assert_allclose(result, scatter(x, w, groups=5), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("shape", [(0, 4, 4, 16, 16), (1, 4, 4, 0, 16), (1, 4, 4, 16, 0)])
@pytest.mark.parametrize("packed", [False, True])
def test_sizes_of_zero(rng, shape, packed):
    x, w, bias = random(rng, shape[:4]), random(rng, (3, 3, *shape[3:])), random(rng, shape[4])
    result = clgemm.conv_transpose2d(x, packed_or_not(w, 1, packed), bias, stride=2)
    expected = np.broadcast_to(bias, (shape[0], 9, 9, shape[4]))
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": zeros(1, 5, 5, 3)}, "3 channels must equal w's 4"),
        ({"x": zeros(1, 0, 5, 4)}, "x has height 0"),
        ({"x": zeros(1, 5, 5, 4, dtype=np.int8)}, "x has type int8"),
        ({"w": zeros(3, 4, 6)}, r"channels, outputs / groups\]"),
        ({"groups": 3}, "groups=3 must divide the 4 channels"),
        ({"output_padding": 1}, "output_padding=1 is too large for the height"),
        ({"output_padding": -1}, "output_padding=-1"),
        ({"padding": (0, 4)}, r"x has width 5.*padding=\(4, 4\)"),
        ({"stride": 2**20}, "the result"),
        ({"bias": zeros(4), "groups": 2}, r"bias has shape \(4,\); use \(12,\)"),
        ({"out": zeros(1, 5, 5, 6)}, "out has shape"),
    ],
)
def test_refusals_name_the_argument(enqueued, change, message):
    with pytest.raises(clgemm.ValidationError, match=message):
        clgemm.conv_transpose2d(**{"x": zeros(1, 5, 5, 4), "w": zeros(3, 3, 4, 6), **change})
    assert not enqueued


def test_packed_weights_serve_only_their_own_call(rng):
    x, w = zeros(1, 5, 5, 16), random(rng, (3, 3, 16, 16))
    with pytest.raises(clgemm.ValidationError, match=r"pack_conv2d\(w, transposed=True\)"):
        clgemm.conv_transpose2d(x, clgemm.pack_conv2d(w))
    with pytest.raises(clgemm.ValidationError, match="packed with transposed=True"):
        clgemm.conv2d(x, packed := clgemm.pack_conv2d(w, transposed=True))
    np.testing.assert_array_equal(packed.to_numpy(), w)
