"""What every one-call function does around its planner: operands in, a run, the result out."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from clgemm.api.binding import Operands, Prepared, bind, prepare
from clgemm.api.command_buffer import CommandBuffer, queue_of
from clgemm.api.host import HostResult, host_output, on_host, upload
from clgemm.api.operands import (
    Operand,
    event_list,
    flush_for,
    make,
    new_array,
    on_device,
)
from clgemm.core.dtypes import FLOATS
from clgemm.core.errors import ValidationError
from clgemm.runtime.engine import Engine, engine_of
from clgemm.runtime.executor import Call, execute
from clgemm.runtime.launch import PLAIN_SCALARS
from clgemm.runtime.ledger import LEDGER
from clgemm.runtime.plans import Planner


def run(
    planner: Planner,
    options: Hashable,
    values: Mapping[str, Any],
    queue: Any,
    wait_for: Any = None,
    scalars: bytes = PLAIN_SCALARS,
    constants: Mapping[str, Any] | None = None,
) -> Any:
    """Run a planner's plan on `values`, or record it if `queue` is a CommandBuffer.

    `values` are the operands under the caller's names, and may be None. The result goes to the one
    that the plan names, or else lives where the first does.
    """
    commands = queue if isinstance(queue, CommandBuffer) else None
    queue = queue_of(queue, values.values())
    engine, operands, hosted = engine_of(queue), {}, []
    for name, value in values.items():
        if value is not None:
            operand = on_device(value)
            if operand is None:
                operand = host_output(value) if name == "out" else on_host(name, value)
                hosted.append(name)
            operands[name] = operand
    if hosted and commands is not None:
        raise ValidationError(
            f"{hosted[0]} is on the host, where a CommandBuffer would not see it change; "
            "use a pyopencl array"
        )
    wait = [] if wait_for is None else event_list(wait_for, engine.context)
    prepared = prepare(engine, planner, options, operands)
    view = prepared.executable.plan.result
    result, first = values.get(view.name), next(iter(values))
    if hosted:
        if (first if result is None else view.name) in hosted:
            array = _run_for_host(engine, queue, prepared, operands, wait, scalars, constants)
            return array if result is None else result
        for name in hosted:
            operands[name] = upload(engine, name, operands[name], None)
    if result is None:
        # A recorded result shows that it has not been computed yet.
        blank = None
        if commands is not None:
            blank = np.full(view.shape, np.nan if view.dtype in FLOATS else 0, view.dtype)
        result = new_array(engine, queue, view, values[first], blank)
        operands[view.name] = make(
            Operand, (view, result.base_data, result.events, engine.context, ())
        )
    call = bind(engine, prepared, operands, scalars, constants)
    if commands is not None:
        commands.record(call, wait)
    else:
        execute(call, queue, wait)
        flush_for(result, queue)
    return result


def _run_for_host(
    engine: Engine,
    queue: cl.CommandQueue,
    prepared: Prepared,
    operands: Operands,
    wait: list[cl.Event],
    scalars: bytes,
    constants: Mapping[str, Any] | None,
) -> Any:
    lent: list[Any] = []
    out = operands.pop("out", None)
    for name, operand in operands.items():
        if operand.context is None:
            operands[name] = upload(engine, name, operand, lent)
    result = HostResult(engine, prepared.executable.plan.result, out and out.buffer, lent)
    call: Call = bind(engine, prepared, operands | {"out": result.operand}, scalars, constants)
    try:
        array = result.fetch(queue, execute(call, queue, wait))
    except BaseException:
        # The caller's arrays are not theirs again until the device has done with them.
        queue.finish()
        raise
    with LEDGER.lock:
        LEDGER.release()
    return array
