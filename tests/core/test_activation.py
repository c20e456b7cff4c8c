import numpy as np
import pytest

import clgemm
from clgemm import Activation
from clgemm.core.activation import ACTIVATIONS, ALIASES
from tests.support import assert_product

LARGE = np.float32([0, 1e-30, 1e-6, 20, 88, 89, 104, 1e4, 1e13, 1e19, 1e20, 3.4e38, np.inf])
INPUTS = np.concatenate([LARGE, -LARGE, [np.nan], np.linspace(-12, 12, 2021)], dtype=np.float32)


def check(activation, **options):
    """With no depth, the result is the activation of c, and the program is the smallest."""
    a, b = np.ones((2, 0), np.float32), np.ones((0, INPUTS.size), np.float32)
    result = clgemm.gemm(a, b, INPUTS, activation=activation, **options)
    assert_product(result, a, b, INPUTS, activation=activation)
    assert np.array_equal(np.isnan(result[0]), np.isnan(INPUTS)) or activation == "sqrt"
    return result[0]


@pytest.mark.parametrize("name", [*ACTIVATIONS, *ALIASES])
def test_each_is_right_for_small_large_infinite_and_nan_inputs(name):
    check(name)


@pytest.mark.parametrize(
    "activation",
    [
        Activation("bounded_relu", 2.5),
        Activation("lu_bounded_relu", a=3, b=-1),
        Activation("leaky_relu", 0.2),
        Activation("leaky_relu", 0),
        Activation("elu", 0.5),
        Activation("linear", a=-0.5, b=3),
        Activation("linear", a=0, b=3),
        Activation("swish", 1.702),
        Activation("swish", 0),
    ],
    ids=str,
)
def test_a_and_b_are_bounds_slopes_and_intercepts(activation):
    check(activation)


@pytest.mark.every_driver
@pytest.mark.parametrize("name", ["tanh", "soft_relu", "elu", "sqrt"])
def test_those_that_call_the_drivers_library_on_the_widest_vectors(name):
    a, b = np.ones((1, 1), np.float32), INPUTS[None, :64]
    config = clgemm.GemmConfig(m0=1, n0=16, k0=2)
    assert_product(clgemm.gemm(a, b, activation=name, config=config), a, b, activation=name)
