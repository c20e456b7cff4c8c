import itertools

import numpy as np
import pyopencl as cl
import pytest

import clgemm
from clgemm.api import conv2d
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.plan import winograd
from clgemm.plan.winograd import Method
from tests.convolutions import FAMILIES, assert_convolution, plan_for, run_onnx, sides_of
from tests.support import FLOAT16, FLOAT32, Guarded, random, to_device

GROWTH = {2: 16, 4: 161}  # of the error, as docs/convolution.md states it


@pytest.fixture(params=winograd.METHODS, ids=str)
def tile(request, monkeypatch):
    """Winograd's algorithm by each method, whether it wins or not. Gives the size of its tiles."""

    def method(profile, *_):
        return request.param if profile.is_cpu else Method(request.param.tile)

    monkeypatch.setattr(winograd, "winning_method", method)
    conv2d._winograd_form.cache_clear()
    yield request.param.tile
    conv2d._winograd_form.cache_clear()


def exact_and_bound(x, w, padding, tile):
    """The convolution in float64, and the documented bound on each output's error."""
    padded = np.pad(x.astype(np.float64), [(0, 0), *sides_of(padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    exact = np.einsum("nhwcij,ijco->nhwo", windows, w.astype(np.float64), optimize=True)
    bound, weights = np.empty_like(exact), np.abs(w.astype(np.float64)).sum((0, 1))
    for y, z in itertools.product(*(range(0, size, tile) for size in exact.shape[1:3])):
        largest = np.abs(padded[:, y : y + tile + 2, z : z + tile + 2]).max((1, 2))
        bound[:, y : y + tile, z : z + tile] = (largest @ weights)[:, None, None]
    return exact, bound * GROWTH[tile] * (np.sqrt(x.shape[3]) + 4) * 2.0**-24


def assert_within(result, expected, bound):
    assert result.shape == expected.shape
    assert (np.abs(result - expected) <= bound + 2.0**-22 * np.abs(expected)).all()


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((2, 9, 14, 19), 21, 1), ((1, 8, 7, 19), 21, ((0, 5), (2, 0))), ((3, 3, 3, 19), 21, 0)],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_views_give_numpys_result_and_touch_nothing_else(
    queue, rng, pretend, profile, family, tile, shape, outputs, padding
):
    plan_for(family, pretend, profile)
    x, w, bias = random(rng, shape), random(rng, (3, 3, shape[3], outputs)), random(rng, outputs)
    exact, bound = exact_and_bound(x, w, padding, tile)
    residual = random(rng, exact.shape)
    out = Guarded(queue, residual, pad=3, margin=65)
    clgemm.conv2d(
        Guarded(queue, x, pad=1, margin=67).array,
        clgemm.pack_conv2d(Guarded(queue, w).array, winograd=True),
        Guarded(queue, bias).array,
        padding=padding,
        residual=out.array,
        activation="relu",
        out=out.array,
    )
    assert_within(out.get(), np.maximum(exact + bias + residual, 0), bound)


@pytest.mark.every_driver
def test_one_ragged_tile_beside_whole_ones(queue, rng, tile):
    x, w = random(rng, (1, 4, 5, 16)), random(rng, (3, 3, 16, 16))
    result = clgemm.conv2d(to_device(queue, x), clgemm.pack_conv2d(w, winograd=True), padding=1)
    assert_within(result.get(), *exact_and_bound(x, w, 1, tile))


@pytest.mark.parametrize("kind", ["normal", "positive", "signs", "wide", "one channel"])
def test_the_error_bound(rng, tile, kind):
    x, w = random(rng, (1, 32, 64, 80)), random(rng, (3, 3, 80, 64))
    if kind == "positive":
        x, w = np.abs(x) + 100, np.abs(w)
    elif kind == "signs":
        x, w = np.sign(x), np.sign(w)
    elif kind == "wide":
        x, w = x * np.exp2(8 * random(rng, x.shape)), w * np.exp2(8 * random(rng, w.shape))
    elif kind == "one channel":  # Nothing averages out.
        x[..., 1:] = 0
    result = clgemm.conv2d(x, clgemm.pack_conv2d(w, winograd=True), padding=1)
    exact, bound = exact_and_bound(x, w, 1, tile)
    assert_within(result, exact, bound)
    if kind == "normal":
        assert np.abs(result - exact).max() < 2e-5 * exact.std()


def test_strips_of_tiles_and_pytorchs_layout(queue, rng, tile, monkeypatch, pretend):
    pretend()
    for name in "STRIP_BYTES", "CPU_STRIP_BYTES":
        monkeypatch.setattr(winograd, name, 0)
    nchw, w = random(rng, (4, 16, 30, 32)), random(rng, (3, 3, 16, 16))
    x, commands = to_device(queue, nchw).transpose((0, 2, 3, 1)), clgemm.CommandBuffer(queue)
    result = clgemm.conv2d(x, clgemm.pack_conv2d(w, winograd=True), padding=1, queue=commands)
    commands.run()
    assert len(commands) >= 1 + 3 * 3
    assert_within(result.get(), *exact_and_bound(nchw.transpose(0, 2, 3, 1), w, 1, tile))


def test_halves_are_transformed_in_float32(rng, tile):
    x, w = random(rng, (1, 6, 9, 16), FLOAT16), random(rng, (3, 3, 16, 16), FLOAT16)
    result = clgemm.conv2d(x, clgemm.pack_conv2d(w, winograd=True), padding=1)
    exact, bound = exact_and_bound(x, w, 1, tile)
    assert result.dtype == FLOAT16
    assert_within(result, exact, bound + 2.0**-11 * np.abs(exact))


def test_a_nan_spreads_no_further_than_its_tiles(rng, tile):
    x, w = random(rng, (1, 12, 12, 16)), random(rng, (3, 3, 16, 16))
    x[0, 5, 6, 3] = np.nan
    result = clgemm.conv2d(x, clgemm.pack_conv2d(w, winograd=True), padding=1)
    exact, bound = exact_and_bound(x, w, 1, tile)
    assert np.isnan(result[np.isnan(exact)]).all()
    assert not np.isnan(result[~np.isnan(bound)]).any()


def test_it_is_used_only_if_permitted_and_where_it_wins(queue, rng):
    x, w = random(rng, (1, 56, 56, 128)), random(rng, (3, 3, 128, 128))
    plain, permitted = clgemm.pack_conv2d(w), clgemm.pack_conv2d(w, winograd=True)
    for image, options in (x[:, :3, :3], {}), (x, {"stride": 2}), (x, {"dilation": 2}):
        results = (clgemm.conv2d(image, packed, **options) for packed in (plain, permitted))
        np.testing.assert_array_equal(*results)
    size, direct, result = permitted.nbytes, clgemm.conv2d(x, plain), clgemm.conv2d(x, permitted)
    assert (result != direct).any()
    assert permitted.nbytes >= size + 4 * w.nbytes
    np.testing.assert_allclose(result, run_onnx("Conv", [x, w.transpose(3, 2, 0, 1)]), atol=1e-3)
    np.testing.assert_array_equal(permitted.to_numpy(), w)


@pytest.mark.parametrize(("shape", "groups"), [((1, 1, 16, 16), 1), ((3, 3, 1, 16), 16)])
def test_any_filter_may_permit_it(rng, tile, shape, groups):
    x, w = random(rng, (1, 6, 9, 16)), random(rng, shape)
    result = clgemm.conv2d(x, clgemm.pack_conv2d(w, groups, winograd=True))
    assert_convolution(result, x, w, groups=groups)


def test_the_first_call_does_not_wait_for_its_queue(queue, rng, tile, gate):
    x, w = random(rng, (1, 4, 5, 16)), random(rng, (3, 3, 16, 16))
    on_x, packed = to_device(queue, x), clgemm.pack_conv2d(w, winograd=True)
    cl.enqueue_barrier(queue, [gate.event])
    result = clgemm.conv2d(on_x, packed, padding=1)
    gate.open()
    assert_within(result.get(), *exact_and_bound(x, w, 1, tile))


@pytest.mark.parametrize("name", NAMED_PROFILES)
def test_gpus_take_it_for_wide_float32_layers(name):
    profile = NAMED_PROFILES[name]
    assert winograd.winning_method(profile, (1, 56, 56, 128), 128, FLOAT32) == Method(4)
    assert winograd.winning_method(profile, (1, 56, 56, 128), 128, FLOAT16) is None
    assert winograd.winning_method(profile, (1, 224, 224, 64), 3, FLOAT32) is None


def test_the_flag_is_checked():
    with pytest.raises(clgemm.ValidationError, match="winograd='yes'"):
        clgemm.pack_conv2d(np.zeros((3, 3, 4, 4), np.float32), winograd="yes")
