"""The activations that the epilogue can fuse. Their code is in cl_kernels/shared/activation.cl."""

from dataclasses import dataclass

from clgemm.core.checks import choice_faults, scalar
from clgemm.core.errors import ValidationError, refuse

# Each name with the default of its `a`.
ACTIVATIONS = {
    "identity": 0.0,
    "relu": 0.0,
    "bounded_relu": 6.0,
    "lu_bounded_relu": 6.0,
    "leaky_relu": 0.01,
    "logistic": 0.0,
    "tanh": 0.0,
    "soft_relu": 0.0,
    "elu": 1.0,
    "linear": 1.0,
    "abs": 0.0,
    "square": 0.0,
    "sqrt": 0.0,
    "hard_swish": 0.0,
    "gelu": 0.0,
    "gelu_tanh": 0.0,
    "swish": 1.0,
}
ALIASES = {"sigmoid": "logistic", "silu": "swish"}


@dataclass(frozen=True)
class Activation:
    """`a` is the upper bound or the slope, `b` the lower bound or the intercept."""

    name: str
    a: float | None = None
    b: float = 0.0


def resolve(activation: object) -> tuple[str, float, float]:
    """The kernel's name for an activation, and its `a` and `b`."""
    if activation is None:
        return "identity", 0.0, 0.0
    name, a, b = (
        (activation.name, activation.a, activation.b)
        if isinstance(activation, Activation)
        else (activation, None, 0.0)
    )
    if not (isinstance(name, str) and name in ACTIVATIONS):
        refuse(choice_faults("activation", name, [*ACTIVATIONS, *ALIASES]))
        name = ALIASES[str(name)]
    a = ACTIVATIONS[name] if a is None else scalar("activation.a", a)
    b = scalar("activation.b", b)
    lower = {"bounded_relu": 0.0, "lu_bounded_relu": b}.get(name, a)
    if a < lower:
        raise ValidationError(f"activation.a={a} is the upper bound of {name}; use {lower} or more")
    return name, a, b
