"""`gemm`: the whole operation in one call."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clgemm.api.call import Call, Ready
from clgemm.api.operands import find_queue
from clgemm.api.repeat import repeat
from clgemm.core.activation import Activation, resolve
from clgemm.core.checks import record_faults, require_bool, scalar
from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import BYTES
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View
from clgemm.device.profiles import Profile
from clgemm.plan import Plan, Request, plan_products, products_of, result_of
from clgemm.runtime.engine import Engine
from clgemm.runtime.launch import OUT, pack_scalars

INPUTS = ("a", "b", "c", "bias")
# Options of these types cannot change, and equal ones mean the same.
_PLAIN = frozenset([float, int, bool, str, type(None)])


def make_request(
    views: Sequence[Any],
    alpha: Any = 1.0,
    beta: Any = None,
    activation: Any = None,
    mixed_precision: Any = True,
    config: Any = None,
) -> tuple[Request, bytes]:
    """The key of a plan, and the scalars to run it with. `views` are a, b, c, bias and out."""
    a, b, c, bias, out = views
    if a is None or b is None:
        raise ValidationError(f"{'b' if a else 'a'}=None is not supported; use an array")
    if a.packing or (c and c.packing) or (bias and bias.packing):
        raise ValidationError("a PackedMatrix can only be b; use its to_numpy() elsewhere")
    alpha = scalar("alpha", alpha)
    beta = float(c is not None) if beta is None else scalar("beta", beta)
    if beta and c is None:
        raise ValidationError(f"beta={beta} scales c, which is missing; pass c or leave beta out")
    name, upper, lower = resolve(activation)
    if a.dtype in BYTES and (alpha != 1 or c or activation is not None):
        raise ValidationError(
            f"alpha={alpha}, c and activation={activation!r} are not supported for {a.dtype}; "
            "use bias alone, or quantized_gemm"
        )
    require_bool("mixed_precision", mixed_precision)
    if config is not None:
        refuse(record_faults("config", config, GemmConfig))
    request = Request(a, b, c, bias, out, name, beta != 0, mixed_precision, config)
    return request, pack_scalars(alpha, beta, upper, lower)


def plan_request(profile: Profile, request: Request) -> tuple[View, Plan]:
    result, packing = result_of(request), request.b.packing
    products = products_of(request, result)
    return result, plan_products(profile, products, packing and packing.info, request.config)


def prepare(engine: Engine, request: Request) -> Ready:
    return engine.remember(
        request, lambda: Ready.of(engine, *plan_request(engine.profile, request))
    )


def check_call(call: Call, *options: Any) -> tuple[Ready, bytes]:
    """The plan and the scalars of a call that can run. `options` are those of `make_request`."""
    request, scalars = make_request(call.views, *options)
    call.require_apart()
    return prepare(call.engine, request), scalars


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    bias: Any = None,
    activation: Activation | str | None = None,
    out: Any = None,
    mixed_precision: bool = True,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """Compute `activation(alpha * (a @ b) + beta * c + bias)`, with `numpy.matmul`'s shapes.

    A NumPy `a` gives a finished NumPy array. A device `a` gives a pyopencl array at once, with
    the event of its computation in `.events`. `beta` defaults to 1 when `c` is given.
    """
    values, options = (a, b, c, bias, out), (alpha, beta, activation, mixed_precision, config)
    line = find_queue(queue, values)

    def check() -> tuple[Ready, bytes]:
        return check_call(Call(INPUTS, values[:OUT], out, line), *options)

    if wait_for is None and type(mixed_precision) is bool and _PLAIN.issuperset(map(type, options)):
        result = repeat(line, values, options, check)
        if result is not None:
            return result
    call = Call(INPUTS, values[:OUT], out, line)
    request, scalars = make_request(call.views, *options)
    return call.run(prepare(call.engine, request), scalars, wait_for)
