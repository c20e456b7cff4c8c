"""`warm_up`: building beforehand every program that some weights will need."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.binding import make_plan
from clgemm.api.gemm import gemm, gemm_options
from clgemm.api.operands import find_queue, new_array, require_on_device, view_of
from clgemm.core import dtypes
from clgemm.core.checks import range_faults, require_bool
from clgemm.core.errors import ValidationError, refuse
from clgemm.core.views import View, dense
from clgemm.plan.matmul import plan_gemm
from clgemm.runtime.engine import engine_of
from clgemm.runtime.launch import Launch, fit_group
from clgemm.runtime.plans import Job

MAX_ROWS = 2**14


def warm_up(
    weights: Any,
    rows: int,
    *,
    dtype: Any = np.float32,
    c: bool = False,
    gate: bool = False,
    bias: Any = None,
    activation: Any = None,
    out_dtype: Any = None,
    mixed_precision: bool = True,
    queue: cl.CommandQueue | None = None,
) -> int:
    """Build all that `gemm(a, b, ...)` needs for a dense `a` of 1 to `rows` rows of `dtype`.

    `weights` is one `b` on the device, or a list. `c` and `gate` say whether the calls will have
    them, in the result's shape and type. It returns how many kernels those calls use.
    """
    listed = list(weights) if isinstance(weights, list | tuple) else [weights]
    refuse(range_faults("rows", rows, 1, MAX_ROWS))
    require_bool("c", c)
    require_bool("gate", gate)
    dtype = dtypes.require_choice("dtype", dtype, dtypes.OPERANDS)
    given = {"activation": activation, "out_dtype": out_dtype, "mixed_precision": mixed_precision}
    options, _ = gemm_options(c, 1, None, activation, out_dtype, mixed_precision, None)
    queue = find_queue(queue, listed)
    engine, added = engine_of(queue), [name for name, on in (("c", c), ("gate", gate)) if on]
    alike = {view_of("b", require_on_device("weights", b)): b for b in listed}
    kernels: set[Any] = set()
    for view, b in alike.items():
        if len(view.shape) < 2:
            raise ValidationError(f"weights has shape {view.shape}; use matrices")
        fixed = {"b": view} | ({} if bias is None else {"bias": view_of("bias", bias)})
        for m in range(1, rows + 1):
            views = _changing_views(view, m, dtype, options.out_dtype or dtype, added)
            plan, _ = make_plan(engine.profile, Job(plan_gemm, views | fixed, options), False)
            launches = [step for step in plan.steps if isinstance(step, Launch)]
            needed = {
                (
                    step.source,
                    fit_group(step, engine.program(step.source).max_group, engine.profile)[1],
                )
                for step in launches
            }
            if needed - kernels:
                # PoCL finishes compiling only when a kernel is launched, for each work-group size.
                zeros: dict[str, Any] = {
                    name: new_array(engine, queue, own, contents=np.zeros(own.shape, own.dtype))
                    for name, own in views.items()
                }
                gemm(b=b, bias=bias, queue=queue, **zeros, **given).finish()
                kernels |= needed
    return len(kernels)


def _changing_views(
    b: View, m: int, dtype: dtypes.DType, result: dtypes.DType, added: Iterable[str]
) -> dict[str, View]:
    *batch, k, n = b.shape
    views = {name: dense((*batch, m, n), result, name) for name in added}
    return {"a": dense((*batch, m, k), dtype, "a"), **views}
