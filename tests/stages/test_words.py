"""8-bit operands, multiplied in words of four: every way to make the words and to multiply them."""

from itertools import product

import numpy as np
import pytest

import clgemm
from clgemm.runtime.sources import Source
from tests.support import Guarded, assert_product, random

SIGNS = list(product((np.int8, np.uint8), repeat=2))

# cl_arm_integer_dot_product_int8, which has no form for mixed signs.
ARM_DOT = """
#define ARM_DOT(result, bytes) __attribute__((overloadable)) result arm_dot(bytes a, bytes b) \\
    { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
ARM_DOT(int, char4) ARM_DOT(uint, uchar4)
"""


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("m", "k", "pad"), [(1, 2100, 4), (20, 2100, 4), (20, 76, 1), (20, 75, 0)])
def test_b_in_either_order_at_any_alignment(queue, rng, m, order, k, pad):
    a, b = random(rng, (m, k), np.uint8), random(rng, (k, 53), np.int8)
    weights = Guarded(queue, b, pad=pad, margin=64 + pad, order=order)
    assert_product(clgemm.gemm(Guarded(queue, a, pad=4).array, weights.array), a, b)


def test_reversed_and_batched_views(rng):
    a, b = random(rng, (3, 20, 76), np.uint8), random(rng, (3, 76, 53), np.int8)[:, ::-1]
    assert_product(clgemm.gemm(a, b), a, b)


@pytest.mark.every_driver
@pytest.mark.parametrize(("a_type", "b_type"), SIGNS)
def test_a_gpu_with_this_drivers_dot_product(rng, pretend, a_type, b_type):
    pretend(family="valhall")
    a, b = random(rng, (5, 24), a_type), random(rng, (24, 9), b_type)
    assert_product(clgemm.gemm(a, b), a, b)


@pytest.mark.parametrize(("a_type", "b_type"), SIGNS)
@pytest.mark.parametrize(("family", "dot"), [("cpu", "none"), ("bifrost", "arm")])
def test_other_devices_instructions(
    rng, profile, pretend, monkeypatch, family, dot, a_type, b_type
):
    if dot == "arm":
        if "Portable" not in profile.driver:
            pytest.skip("the stand-in for arm_dot is written for PoCL")
        text = Source.text.fget
        monkeypatch.setattr(Source, "text", property(lambda source: ARM_DOT + text(source)))
    pretend(family=family, dot=dot)
    a, b = random(rng, (5, 64), a_type), random(rng, (20, 64), b_type).T
    a[0], b[:, 0] = (-128 if dtype == np.int8 else 255 for dtype in (a_type, b_type))
    assert_product(clgemm.gemm(a, b), a, b)
