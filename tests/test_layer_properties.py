"""Random 8-bit products and convolutions of every kind, at random strides inside guard bytes.

Values are small whole numbers and scales are powers of two, so every result is exact.
"""

import itertools

import numpy as np

import clgemm
from tests.api.test_conv_transpose import scatter
from tests.draws import INT8, INT32, ORDERS, UINT8, Draw, run_cases
from tests.paths import gpu_fields
from tests.support import FLOAT16, FLOAT32


def gather(x, w, stride, padding, dilation, groups):
    """A convolution by its definition, in float64."""
    padded, stride = np.pad(x, [(0, 0), *padding, (0, 0)]), np.array(stride)
    span = np.array(padded.shape[1:3]) - (np.array(w.shape[:2]) - 1) * dilation
    total = 0
    for tap in itertools.product(*map(range, w.shape[:2])):
        first = np.array(tap) * dilation
        pixels = padded[(slice(None), *map(slice, first, first + span, stride))]
        pixels = pixels.reshape(*pixels.shape[:3], groups, -1)
        total += np.einsum("nhwgc,cgo->nhwgo", pixels, w[tap].reshape(w.shape[2], groups, -1))
    return total.reshape(*total.shape[:3], -1)


class Quantizing:
    """One seed's choice of types, and of where and how finely the scales are given."""

    def __init__(self, draw):
        self.draw, self.types = draw, [draw.choice((INT8, UINT8)) for _ in range(2)]
        self.out_type = draw.choice((INT32, FLOAT32, FLOAT16, INT8, UINT8))
        self.on_device, self.has_bias, self.relu = draw.maybe(0.3), draw.maybe(), draw.maybe()
        self.zeros, self.fine = [draw.maybe(0.7), draw.maybe(0.4)], [draw.maybe(), draw.maybe()]
        print(vars(self))

    def give(self, values):
        return self.draw.placed(values).array if self.on_device else values

    def side(self, side, name, shape, given):
        """The zero point and the scale, which have `shape` if they are fine."""
        rng, shape = self.draw.rng, shape if self.fine[side] else ()
        zero = np.asarray(rng.integers(1, 100, shape) * self.zeros[side], self.types[side])
        scale = np.asarray(2.0 ** rng.integers(-9, -6, shape), FLOAT32)
        given[f"{name}_zero_point"] = self.give(zero)
        if self.out_type != INT32:
            given[f"{name}_scale"] = self.give(scale)
        return zero.astype(float), scale

    def expected(self, sums, scale, given):
        """Completes the arguments, and gives the result."""
        if self.has_bias:
            bias = self.draw.rng.integers(-9999, 9999, sums.shape[-1], INT32)
            sums, given["bias"] = sums + bias, self.draw.placed(bias).array
        if self.out_type == INT32:
            return sums
        real = sums.astype(FLOAT32) * scale
        if self.relu:
            real, given["activation"] = np.maximum(real, 0), "relu"
        if self.out_type.kind == "f":
            return real.astype(self.out_type)
        given["out_scale"] = self.give(np.asarray(2**-4, FLOAT32))
        given["out_zero_point"] = self.give(np.asarray(7, self.out_type))
        limits = np.iinfo(self.out_type)
        return np.clip(np.rint(real * 16) + 7, limits.min, limits.max)


def product_cases(draw):
    kind, packs, orders = Quantizing(draw), draw.maybe(), [draw.choice(ORDERS) for _ in range(3)]

    def case():
        m, n, k = draw.size(), draw.size(), draw.size()
        batch = tuple(draw.randint(1, 3) for _ in range(draw.choice((0, 0, 1, 2))))
        a, left = draw.operand((*draw.broadcast(batch), m, k), kind.types[0], orders[0])
        b, right = draw.operand((*draw.broadcast(batch), k, n), kind.types[1], orders[1])
        given = {"a": left.array, "b": clgemm.pack(right.array) if packs else right.array}
        a_zero, a_scale = kind.side(0, "a", (*a.shape[:-1], 1), given)
        b_zero, b_scale = kind.side(1, "b", (*b.shape[:-2], 1, n), given)
        expected = kind.expected((a - a_zero) @ (b - b_zero), a_scale * b_scale, given)
        out = draw.output(expected.shape, kind.out_type, orders[2])
        print(a.shape, b.shape)
        draw.call(clgemm.quantized_gemm, **given, out=out.array)
        np.testing.assert_array_equal(out.get(), expected)
        return True

    return case


def draw_filter(draw, plain=False):
    """The taps, each group's inputs and outputs, and the geometry. `plain` suits Winograd."""
    groups = 1 if plain else draw.choice((1, 1, 2, 20))
    inputs, outputs = (1, 1) if groups > 2 else (draw.randint(1, 40), draw.randint(1, 40))

    def pair(most):
        return (1, 1) if plain else tuple(draw.choice((1, draw.randint(1, most))) for _ in "yx")

    padding = tuple((draw.randint(0, 2), draw.randint(0, 2)) for _ in "yx")
    sliding = {"stride": pair(3), "padding": padding, "dilation": pair(2), "groups": groups}
    taps = (3, 3) if plain else (draw.randint(1, 4), draw.randint(1, 4))
    print(taps, inputs, outputs, sliding)
    return taps, inputs, outputs, sliding


def image_shape(draw, channels):
    return draw.randint(1, 2), draw.randint(7, 14), draw.randint(7, 20), channels


def quantized_convolution_cases(draw):
    kind, packs, (taps, inputs, outputs, sliding) = (
        Quantizing(draw),
        draw.maybe(),
        draw_filter(draw),
    )
    kind.fine[0], groups = False, sliding["groups"]

    def case():
        x, image = draw.operand(image_shape(draw, inputs * groups), kind.types[0])
        w, weights = draw.operand((*taps, inputs, outputs * groups), kind.types[1])
        given = {"w": clgemm.pack_conv2d(weights.array, groups) if packs else weights.array}
        x_zero, x_scale = kind.side(0, "x", (), given)
        w_zero, w_scale = kind.side(1, "w", w.shape[3:], given)
        expected = kind.expected(
            gather(x - x_zero, w - w_zero, **sliding), x_scale * w_scale, given
        )
        out = draw.output(expected.shape, kind.out_type)
        print(x.shape)
        draw.call(clgemm.quantized_conv2d, image.array, **given, **sliding, out=out.array)
        np.testing.assert_array_equal(out.get(), expected)
        return True

    return case


def float_convolution_cases(draw):
    kind, order = draw.choice(("direct", "winograd", "transposed")), draw.choice(ORDERS)
    taps, inputs, outputs, sliding = draw_filter(draw, plain=kind == "winograd")
    groups, packs, adds = sliding["groups"], kind == "winograd" or draw.maybe(), draw.maybe()
    inputs, outputs = (inputs + 64, outputs + 64) if kind == "winograd" else (inputs, outputs)
    form = {"winograd": kind == "winograd", "transposed": kind == "transposed"}
    print(kind, order, packs, adds)

    def whole_numbers(shape, order="row"):
        values = draw.rng.integers(-3, 4, shape).astype(FLOAT32)
        return values, draw.placed(values, order).array

    def case():
        x, image = whole_numbers(image_shape(draw, inputs * groups), order)
        if kind == "transposed":
            w, weights = whole_numbers((*taps, inputs * groups, outputs))
            function, expected = clgemm.conv_transpose2d, scatter(x, w, **sliding)
        else:
            w, weights = whole_numbers((*taps, inputs, outputs * groups))
            function, expected = clgemm.conv2d, gather(x, w, **sliding)
        given = {"w": clgemm.pack_conv2d(weights, groups, **form) if packs else weights}
        if adds:
            residual, given["residual"] = whole_numbers(draw.broadcast(expected.shape))
            bias, given["bias"] = whole_numbers(expected.shape[3:])
            expected = expected + residual + bias
        out = draw.output(expected.shape, FLOAT32, order)
        print(x.shape)
        draw.call(function, image, **given, **sliding, out=out.array)
        # Winograd's fractions round, but a lost or misplaced term is a whole number.
        np.testing.assert_allclose(out.get(), expected, atol=0.05 * (kind == "winograd"))
        return True

    return case


def test_layers_are_exact(fuzz_seed, queue, engine, profile, pretend, monkeypatch, request):
    draw = Draw(fuzz_seed, queue)
    if family := draw.choice((None, None, None, "valhall", "adreno7", "desktop")):
        pretend(**gpu_fields(profile, family), launch_work=draw.choice((0, 2**18)))
    cases = product_cases, quantized_convolution_cases, float_convolution_cases
    count = request.config.getoption("cases") // 5
    run_cases(cases[fuzz_seed % len(cases)](draw), count, engine, monkeypatch, patience=200)
