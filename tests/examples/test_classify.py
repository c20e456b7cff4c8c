"""The classifier on a tiny model. examples/check_classify.py checks the real ones."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import ROOT, random


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-5), (True, 0.05)])
def test_logits_of_a_batch(rng, monkeypatch, int8, tolerance):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from classify import Int8Network, Network
    from vision_models import INPUT, OUTPUT, Conv, Pool

    def conv(name, source, **fields):
        return Conv(name, source, random(rng, (1, 1, 16, 16)) / 4, random(rng, 16), **fields)

    layers = [
        Pool("pool", INPUT, "max_pool"),
        conv("first", "pool", activation="relu"),
        conv("second", "first", activation="relu"),
        conv("third", "second", residual="pool"),
        Pool("mean", "third", "mean_pool"),
        conv(OUTPUT, "mean"),
    ]
    model, x = SimpleNamespace(layers=layers), random(rng, (2, 7, 10, 16)) - 1
    network = Int8Network(model, x.shape, x) if int8 else Network(model, x.shape)

    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    y = pooled = windows.max((4, 5))
    for layer in layers[1:3]:
        y = np.maximum(y @ layer.w[0, 0] + layer.bias, 0)
    means = (y @ layers[3].w[0, 0] + layers[3].bias + pooled).mean((1, 2))
    expected = means @ layers[5].w[0, 0] + layers[5].bias
    np.testing.assert_allclose(network(x), expected, atol=tolerance)
