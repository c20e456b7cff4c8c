"""The examples' own kernels. examples/check.py checks the models, which need a download."""

import numpy as np
import pytest

from examples.layers import DeviceLayers
from tests.support import random


@pytest.fixture(scope="module", params=[1, 4], ids="{} lanes".format)
def layers(request, queue):
    return DeviceLayers(request.param)


@pytest.mark.parametrize("centred", [True, False])
def test_normalize(layers, rng, centred):
    x, gain, shift = 3 + random(rng, (2, 3, 72)), random(rng, 72), random(rng, 72)
    on_x, on_gain, on_shift = map(layers.upload, (x, gain, shift))
    result = layers.normalize(on_x, on_gain, on_shift if centred else None, 0.5)
    x = x - centred * x.mean(-1, keepdims=True)
    expected = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 0.5) * gain + centred * shift
    np.testing.assert_allclose(result.get(), expected, atol=1e-5)


@pytest.mark.parametrize("width", [17, 48])
def test_softmax_ignores_masked_scores_and_padding(layers, rng, width):
    a, b = 100 * random(rng, (3, 1)), random(rng, (1, width)) / 20 + 1
    mask = np.where(np.arange(width) % 3, 0, -np.inf)
    scores = layers.softmax_of_product(*map(layers.upload, (a, b, mask)))
    exact = a.astype(np.float64) @ b + mask
    expected = np.exp(exact - np.logaddexp.reduce(exact, -1, keepdims=True))
    np.testing.assert_allclose([scores[i].get() for i in range(3)], expected, atol=1e-5)


def test_max_pool(layers, rng):
    x = random(rng, (1, 6, 7, 16)) - 5
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(layers.max_pool(layers.upload(x)).get(), windows.max((4, 5)))


def test_rotate_turns_only_the_given_rows_and_heads(layers, rng):
    x, angles = random(rng, (4, 3, 2, 16)), random(rng, (4, 16))
    on_x = layers.upload(x.reshape(4, -1))
    layers.rotate(on_x, layers.upload(np.hstack([np.cos(angles), np.sin(angles)])), 2, 1, 2)
    turned = (x[:, :, 0] + 1j * x[:, :, 1]) * np.exp(1j * angles)[:, None]
    x[1:3, :2] = np.stack([turned.real, turned.imag], 2)[1:3, :2]
    np.testing.assert_allclose(on_x.get(), x.reshape(4, -1), atol=1e-6)


def test_gate(layers, rng):
    gates, values = random(rng, (2, 3, 24))
    result = layers.gate(layers.upload(np.hstack([gates, values])), layers.empty((3, 24)))
    np.testing.assert_allclose(
        result.get(), gates * (1 + np.tanh(gates / 2)) / 2 * values, atol=1e-6
    )
