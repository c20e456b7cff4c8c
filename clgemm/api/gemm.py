"""`gemm`: the whole operation in one call."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.call import run
from clgemm.api.command_buffer import CommandBuffer
from clgemm.api.host import as_numpy
from clgemm.api.operands import on_device
from clgemm.core import dtypes
from clgemm.core.activation import Activation, resolve
from clgemm.core.checks import require_bool, scalar
from clgemm.core.config import GemmConfig, checked_config
from clgemm.core.errors import ValidationError
from clgemm.plan.matmul import GemmOptions, plan_gemm
from clgemm.runtime.launch import pack_scalars


def _read_options(
    has_c: bool,
    alpha: Any,
    beta: Any,
    activation: Any,
    out_dtype: Any,
    mixed_precision: Any,
    config: Any,
) -> tuple[GemmOptions, bytes]:
    alpha = scalar("alpha", alpha)
    beta = float(has_c) if beta is None else scalar("beta", beta)
    if beta and not has_c:
        raise ValidationError(f"beta={beta} scales c, which is missing; pass c or leave beta out")
    name, upper, lower = resolve(activation)
    require_bool("mixed_precision", mixed_precision)
    if out_dtype is not None:
        out_dtype = dtypes.require_choice("out_dtype", out_dtype, (*dtypes.FLOATS, dtypes.INT32))
    config = checked_config(config)
    options = GemmOptions(name, beta != 0, mixed_precision, config, out_dtype, alpha != 1)
    return options, pack_scalars(alpha, beta, upper, lower)


_remembered = lru_cache(maxsize=256, typed=True)(_read_options)
# Values of these types cannot change, and equal ones of one type mean the same.
_PLAIN = frozenset([float, int, bool, str, type, type(None)])


def gemm_options(*given: Any) -> tuple[GemmOptions, bytes]:
    """What the plan depends on, and the scalars to run it with, from `_read_options`' arguments."""
    return (_remembered if _PLAIN.issuperset(map(type, given)) else _read_options)(*given)


def _checked_index(b_index: Any, b: Any) -> Any:
    """An index on the host, as int32, once each value is known to pick a matrix."""
    if on_device(b_index):
        return b_index
    index, shape = as_numpy("b_index", b_index), list(getattr(b, "shape", ()))
    if index.dtype.kind not in "iu" or len(shape) != 3:
        return index  # The planner says what is wrong.
    if (outside := (index < 0) | (index >= shape[0])).any():
        raise ValidationError(
            f"b_index holds {index[outside][0]}; b has {shape[0]} matrices, "
            f"so use 0 to {shape[0] - 1}"
        )
    return index.astype(np.int32, copy=False)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    bias: Any = None,
    activation: Activation | str | None = None,
    gate: Any = None,
    b_index: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    mixed_precision: bool = True,
    config: GemmConfig | None = None,
    queue: cl.CommandQueue | CommandBuffer | None = None,
    wait_for: Sequence[cl.Event] | None = None,
) -> Any:
    """Compute `activation(alpha * (a @ b) + beta * c + bias) * gate`, with `numpy.matmul`'s shapes.

    A host `a` gives a finished NumPy array. A device `a` gives a pyopencl array at once, with the
    event of its computation in `.events`. `beta` defaults to 1 when `c` is given. With `b_index`,
    the product is `a @ b[b_index]`.
    """
    options, scalars = gemm_options(
        c is not None, alpha, beta, activation, out_dtype, mixed_precision, config
    )
    if b_index is not None:
        b_index = _checked_index(b_index, b)
    values = {"a": a, "b": b, "c": c, "bias": bias, "gate": gate, "b_index": b_index, "out": out}
    return run(plan_gemm, options, values, queue, wait_for, scalars)
