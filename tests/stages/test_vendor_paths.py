"""The vendors' 8-bit dot products. Qualcomm's are stand-ins, written from its specification."""

from itertools import product

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig
from clgemm.runtime.sources import Source
from tests.paths import gpu_fields
from tests.support import assert_product, random

QCOM_DOTS = """
int bytes_dot(int4 a, uint b) { int4 p = a * convert_int4(as_uchar4(b)); return p.x + p.y + p.z + p.w; }
int qcom_dot8_acc(uint a, uint b, int sum) { return add_sat(bytes_dot(convert_int4(as_char4(a)), b), sum); }
int qcom_udot8_acc(uint a, uint b, int sum) { return add_sat(bytes_dot(convert_int4(as_uchar4(a)), b), sum); }
"""  # noqa: E501
LONGEST_K = {"int8 int8": 131_071, "uint8 uint8": 33_025}


@pytest.fixture
def stand_ins(engine, profile, pretend, monkeypatch):
    text = Source.text.fget
    monkeypatch.setattr(Source, "text", property(lambda source: QCOM_DOTS + text(source)))
    pretend(**gpu_fields(profile, "adreno6") | {"dot": "qcom"})
    monkeypatch.setattr(engine, "programs", {})


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize(("a_type", "b_type"), list(product(("int8", "uint8"), repeat=2)))
def test_its_dot_products_never_saturate_below_the_longest_k(rng, a_type, b_type):
    k = LONGEST_K.get(f"{a_type} {b_type}", 65_793) // 4 * 4
    a, b = random(rng, (3, k), a_type), random(rng, (4, k), b_type)
    for side in a, b:
        side[0], side[1] = np.iinfo(side.dtype).min, np.iinfo(side.dtype).max
    assert_product(clgemm.gemm(a, b.T, config=GemmConfig(m0=2, k0=16)), a, b.T)


@pytest.mark.phone_features
@pytest.mark.parametrize("zero_point", [0, 7])
@pytest.mark.parametrize(
    ("family", "a_type", "b_type"),
    [("adreno7", "int8", "int8"), ("valhall", "uint8", "int8"), ("valhall", "int8", "uint8")],
)
def test_signs_that_the_dot_product_lacks(
    rng, profile, pretend, family, a_type, b_type, zero_point
):
    """A zero point brings B's column sums, and with them another way to correct the sums."""
    if profile.dot == "none":
        pytest.skip("needs a dot product")
    pretend(**gpu_fields(profile, family) | {"dot": profile.dot})
    a, b = random(rng, (7, 100), a_type), random(rng, (100, 10), b_type)
    a[0], b[:, 0] = np.iinfo(a_type).min, np.iinfo(b_type).max
    config = GemmConfig(m0=3, k0=16, n_blocks=2)
    result = clgemm.quantized_gemm(a, b, a_zero_point=zero_point, config=config)
    np.testing.assert_array_equal(result, (a.astype(int) - zero_point) @ b.astype(int))
