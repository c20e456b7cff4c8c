"""A plan is cached by its operands' geometry, and they are checked against it on each call."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any, NamedTuple

import pyopencl as cl

from clgemm.api.operands import Operand, make, named
from clgemm.core.checks import MAX_INDEX
from clgemm.core.errors import ValidationError
from clgemm.core.views import (
    overlap,
    require_allocatable,
    require_indexable,
    require_inside,
    span,
)
from clgemm.device.profiles import Profile
from clgemm.runtime.engine import Engine, Executable
from clgemm.runtime.executor import Call, Events, Footprint
from clgemm.runtime.images import Export
from clgemm.runtime.ledger import Use
from clgemm.runtime.memory import place
from clgemm.runtime.plans import Job, Plan, Planner
from clgemm.selection.choice import despite_entries

Operands = dict[str, Operand]
# Kernels read at most this many bytes at once, so offsets this far apart share a plan.
_ALIGNMENT = 64


class Extent(NamedTuple):
    """The bytes that a plan touches of one operand, counted from that operand's offset."""

    low: int
    high: int
    planned_offset: int
    last_byte: int  # that 32-bit indices can reach in its buffer


class Prepared(NamedTuple):
    executable: Executable
    extents: dict[str, Extent]  # of the plain operands that are not empty


def make_plan(profile: Profile, job: Job, out_exists: bool) -> tuple[Plan, dict[str, Extent]]:
    """`out_exists` says that the result has its memory on the device already."""
    plan = job.planner(profile, job.views, job.options)
    result = plan.result
    if not out_exists:
        size, limit = result.dtype.itemsize, profile.max_allocation
        require_allocatable("the result", prod(result.shape), size, limit)
    exported = {step.slot: step.end for step in plan.steps if isinstance(step, Export)}
    extents = {}
    for name, view in {**job.views, result.name: result}.items():
        if not view.packing and 0 not in view.shape:
            (low, high), offset = span(view), view.offset
            high = max(high, exported.get(name, high))
            last_byte = MAX_INDEX * view.dtype.itemsize
            extents[name] = Extent(low - offset, high - offset, offset, last_byte)
    return plan, extents


def prepare(engine: Engine, planner: Planner, options: Hashable, operands: Operands) -> Prepared:
    key: list[Any] = [planner, options]
    for name, operand in operands.items():
        shape, strides, offset, dtype, packing, _ = operand.view
        key += name, shape, strides, offset % _ALIGNMENT, dtype, packing
    prepared: Prepared | None = engine.plans.get(known := tuple(key))
    if prepared:
        return prepared

    def build() -> Prepared:
        views = {name: named(name, operand.view) for name, operand in operands.items()}
        job, out = Job(planner, views, options), operands.get("out") or operands.get("result")
        plan, extents = make_plan(engine.profile, job, bool(out and out.context))
        return Prepared(engine.build(job, plan), extents)

    return engine.remember(known, lambda: despite_entries(build))


def check_operands(
    plan: Plan, extents: Mapping[str, Extent], operands: Operands, context: cl.Context
) -> tuple[dict[str, int], Footprint]:
    """How far each operand lies from where it was planned, and what the call will touch."""
    shifts: dict[str, int] = {}
    uses: list[Use] = []
    read: list[Events] = []
    written: list[Events] = []
    held = []
    out, allocations = plan.result.name, set()
    for name, (view, buffer, events, home, _) in operands.items():
        if home is not context and home != context:
            raise ValidationError(
                f"{name} is in another context than the queue; pass a queue= in that context"
            )
        writes = name == out
        (written if writes else read).append(events)
        if name not in extents:
            continue
        low, high, planned_offset, last_byte = extents[name]
        if (offset := view.offset) != planned_offset:
            shifts[name] = offset - planned_offset
        low, high, capacity = low + offset, high + offset, 0 if buffer is None else buffer.size
        if low < 0 or high > capacity or high > last_byte:
            require_inside(name, low, high, capacity)
            require_indexable(name, high // view.dtype.itemsize)
        allocation, origin, borrowed = place(buffer)
        uses.append((allocation, origin + low, origin + high, writes))
        allocations.add(allocation)
        if borrowed:
            held.append(buffer)
    if len(allocations) < len(uses) and out in extents and out in operands:
        named_uses = dict(zip((name for name in operands if name in extents), uses, strict=True))
        target, first, end, _ = named_uses.pop(out)
        for name, (allocation, low, high, _) in named_uses.items():
            if allocation == target and low < end and first < high:
                _require_apart(out, name, operands, name in plan.in_place)
    return shifts, make(Footprint, (uses, read, written, held))


def _require_apart(out: str, name: str, operands: Operands, may_be_equal: bool) -> None:
    first, second = operands[out], operands[name]
    if may_be_equal and first.buffer is second.buffer and first.view == second.view:
        return
    places = ((named("", each.view), place(each.buffer)[1]) for each in (first, second))
    if overlap(*next(places), *next(places), may_be_equal):
        raise ValidationError(
            f"{out} overlaps {name}, which would be overwritten while it is read; "
            "use a separate array"
        )


def bind(
    engine: Engine,
    prepared: Prepared,
    operands: Operands,
    scalars: bytes,
    constants: Mapping[str, Any] | None = None,
) -> Call:
    """`operands` are all on the device, the result too. `constants` are unchanging buffers."""
    executable, extents = prepared
    shifts, footprint = check_operands(executable.plan, extents, operands, engine.context)
    buffers = executable.constants.copy()
    if constants:
        buffers.update(constants)
    for name, operand in operands.items():
        buffers[name] = operand.buffer
        for suffix, buffer in operand.parts:
            buffers[name + suffix] = buffer
    return make(Call, (engine, executable, buffers, shifts, scalars, footprint))
