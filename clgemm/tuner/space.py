"""The configs that can run one problem, and the moves between them, from the bodies' own knobs."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, product
from math import log2, prod
from typing import Any, NamedTuple

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, RhsInfo, rhs_fields
from clgemm.core.errors import ValidationError
from clgemm.device.profiles import Profile
from clgemm.plan.products import plan_products
from clgemm.runtime.launch import Group, Launch
from clgemm.selection.entries import can_pack
from clgemm.selection.shape import Shape
from clgemm.stages.bodies import BODIES
from clgemm.stages.bodies.body import Knobs
from clgemm.stages.limits import config_faults
from clgemm.tuner.problems import products_for

_LHS_LAYOUT = ("v0", "lhs_transpose", "lhs_interleave")
_RHS_LAYOUT = ("h0", "rhs_transpose", "rhs_interleave", "export_to_image")
# How often a change of each field is worth its time, against 1 for the others.
_PROMISE = {
    **dict.fromkeys((*_LHS_LAYOUT, "h0", "rhs_transpose", "rhs_interleave"), 0.4),
    **{"k0": 0.6, "swap_operands": 0.4, "kernel": 0.6, "stage_lhs": 0.6},
}
_REPAIRS = 40
# A body that reads quantized weights takes their layout as it finds it, and lists no knobs for it.
_PANEL_KNOBS: Knobs = {
    "n0": (4, 8, 16),
    "h0": (1, 2, 4, 8, 16, 32),
    "export_to_image": (False, True),
}


class Candidate(NamedTuple):
    config: GemmConfig
    key: Hashable  # equal for configs that differ only in name
    programs: frozenset[Hashable]  # what a driver must compile for it


class Move(NamedTuple):
    """A config to try. Planning it takes as long as a small timing, so that waits for its turn."""

    kind: Hashable  # moves of one kind tend to succeed or fail together
    promise: float
    config: GemmConfig
    changed: Collection[str]
    recipe: Hashable


def _distance(old: Any, new: Any) -> float:
    """In doublings. Values that are not sizes are all one apart."""
    if isinstance(old, tuple):
        return sum(map(_distance, old, new))
    return abs(log2(new / old)) if type(old) is int and old and new else float(old != new)


def _direction(old: Any, new: Any) -> Any:
    if isinstance(old, tuple):
        return tuple((b > a) - (b < a) for a, b in zip(old, new, strict=True))
    # A leap that overshoots says nothing against a step the same way.
    return ((new > old) - (new < old), _distance(old, new) > 0.6) if type(old) is int else new


class Space:
    """With `free_layout`, configs may lay a packed B out in other ways than the problem's.

    `on_cpu` says that the hardware is a CPU, even if the profile has a GPU's rules.
    """

    def __init__(
        self,
        profile: Profile,
        shape: Shape,
        layout: RhsInfo | None,
        free_layout: bool = False,
        on_cpu: bool = False,
    ) -> None:
        self.profile, self.shape, self.free_layout = profile, shape, free_layout
        self.on_cpu = on_cpu or profile.is_cpu
        self.problem = shape.problem(layout)
        self._products = cache(partial(products_for, shape))
        self._known: dict[GemmConfig, Candidate | None] = {}

    def candidate(self, config: GemmConfig) -> Candidate | None:
        """None if the config cannot run."""
        if config not in self._known:
            try:
                self._known[config] = self._plan(config)
            except ValidationError:
                self._known[config] = None
        return self._known[config]

    def _plan(self, config: GemmConfig) -> Candidate | None:
        problem = self.problem
        if problem.depthwise:
            read = GemmConfig(m0=config.m0, n0=config.n0, work_group=config.work_group)
            runs = config == read and config.n0 <= max(2, problem.n)
            key = config.m0, config.n0, problem.k, problem.depthwise, problem.dtype
            return (
                Candidate(config, (key, self.on_cpu or config), frozenset([key])) if runs else None
            )
        if problem.packed and self.free_layout:
            problem = problem._replace(packed=config.rhs_info)
            weights = self.shape.weights, problem.n, problem.k, 1
            if problem != self.problem and not can_pack(self.profile, config.rhs_info, *weights):
                return None
        if next(config_faults(self.profile, problem, config), None):
            return None
        plan = plan_products(self.profile, self._products(problem.packed), problem.packed, config)
        programs: set[Hashable] = {problem.packed}
        for step in plan.steps:
            if isinstance(step, Launch):
                # PoCL compiles a kernel again for each size of work-group.
                sized = self.on_cpu and step.mode is Group.FREE
                programs.add((step.source, step.group if sized else None))
        return Candidate(config, (problem.packed, *plan.steps), frozenset(programs))

    def recipe(self, config: GemmConfig) -> Hashable:
        """The fields that a build depends on: a quick stand-in for a candidate's programs."""
        free = BODIES[config.body].free_knobs
        fixed = (value for name, value in vars(config).items() if name not in free)
        return *fixed, config.split_k > 1, self.on_cpu and config.work_group

    def adopt(self, config: GemmConfig) -> Candidate | None:
        """A config from elsewhere, changed as little as it takes to run this problem."""
        if self.problem.packed:
            kernel = "reshaped_rhs" if config.kernel == "native" else config.kernel
            fixed = not self.free_layout or config.kernel == "native"
            layout = rhs_fields(self.problem.packed) if fixed else {}
            config = replace(config, kernel=kernel, **layout)
        return self.repaired(config)

    def repaired(self, config: GemmConfig, fixed: Collection[str] = ()) -> Candidate | None:
        """`config`, or if that cannot run, the nearest that can with one field changed."""
        if found := self.candidate(config):
            return found
        free = BODIES[config.body].free_knobs
        repairs = sorted(
            (
                (_distance(getattr(config, name), value) + (name not in free), name, value)
                for name in self._fields(config)
                if name not in fixed
                for value in self._values(config, name)
            ),
            key=lambda repair: repair[0],
        )
        mended = (replace(config, **{name: value}) for _, name, value in repairs)
        return next(filter(None, map(self.candidate, islice(mended, _REPAIRS))), None)

    def _sizes(self, config: GemmConfig) -> tuple[int, int, int]:
        m, n, k = self.problem.m, self.problem.n, self.problem.k
        return (n, m, k) if config.swap_operands else (m, n, k)

    def _knobs(self, config: GemmConfig) -> Knobs:
        knobs = BODIES[config.body].knobs
        return {**knobs, **_PANEL_KNOBS} if self.shape.format else knobs

    def _fields(self, config: GemmConfig) -> list[str]:
        """The knobs that can be turned here and that change something."""
        if self.problem.depthwise:
            return ["m0", "n0", "work_group"]
        idle: set[str] = set()
        if config.kernel != "reshaped":
            idle |= {*_LHS_LAYOUT}
        if config.kernel == "native":
            idle |= {*_RHS_LAYOUT}
        if self.shape.format:
            idle |= {"k0", "rhs_transpose", "rhs_interleave"}
        if self.problem.packed:
            idle |= {"swap_operands", *(() if self.free_layout else (*_RHS_LAYOUT, "n0", "k0"))}
        return [name for name in self._knobs(config) if name not in idle]

    def _values(self, config: GemmConfig, name: str) -> Sequence[Any]:
        body = BODIES[config.body]
        values: Sequence[Any] = self._knobs(config)[name]
        steps = *body.tile(config), body.depth_step(config)
        spans = ("item_rows", "item_columns", "depth_block")
        if name in spans and name in body.free_knobs:
            # Equal parts, so that no core waits for a longer one.
            size, step = self._sizes(config)[spans.index(name)], steps[spans.index(name)]
            cores = self.profile.compute_units
            counts = {ceil_div(size, value or size) for value in values} | {1}
            if name != "depth_block" and self.on_cpu:
                counts |= {cores, *(round_up(count, cores) for count in counts)}
            values = sorted({round_up(ceil_div(size, count), step) for count in counts})
        elif name == "kernel" and self.problem.packed:
            values = [value for value in values if value != "native"]
        return [value for value in values if value != getattr(config, name)]

    def _changes(self, config: GemmConfig) -> Iterator[tuple[float, dict[str, Any]]]:
        fields = self._fields(config)
        for name in fields:
            for value in self._values(config, name):
                far = max(1.0, _distance(getattr(config, name), value))
                idle = name == "work_group" and self.on_cpu
                yield (0.2 if idle else _PROMISE.get(name, 1)) / far, {name: value}
        # A tile of another shape but about the same area: either side alone would spill or idle.
        for side in ("n_blocks", "n0"):
            if "m0" in fields and side in fields:
                for value in self._values(config, side):
                    changes = self._scaled(config, {"m0": getattr(config, side) / value})
                    yield (
                        1 / max(1.0, _distance(getattr(config, side), value)),
                        {side: value, **changes},
                    )
        for pair in (("item_rows", "item_columns"), ("item_columns", "depth_block")):
            if {*pair} <= {*fields}:
                for factors in product((0.25, 0.5, 2, 4), repeat=2):
                    if factors[0] * factors[1] == 1 or factors in ((0.5, 0.5), (2, 2)):
                        yield 0.5, self._scaled(config, dict(zip(pair, factors, strict=True)))
        if config.kernel == "native" and "h0" in BODIES[config.body].knobs:
            panels = RhsInfo(
                config.n0, config.k0, config.n_blocks, transpose=False, interleave=True
            )
            unstaged = {"stage_rhs": False} if "stage_rhs" in fields else {}
            yield 0.8, {"kernel": "reshaped_rhs", **rhs_fields(panels), **unstaged}

    def _scaled(self, config: GemmConfig, factors: dict[str, float]) -> dict[str, Any]:
        changes = {}
        for name, factor in factors.items():
            old = getattr(config, name)
            wanted = max(1, round(old * factor))
            values = old, *self._values(config, name)
            changes[name] = min(values, key=partial(_distance, wanted))
        return changes

    def moves(self, config: GemmConfig) -> Iterator[Move]:
        own = self.plausibility(config)
        for promise, changes in self._changes(config):
            changes = {k: v for k, v in changes.items() if v != getattr(config, k)}
            kind = tuple((k, _direction(getattr(config, k), v)) for k, v in changes.items())
            if (
                "n_blocks" in changes
                and config.h0 == config.n_blocks
                and "h0" in self._fields(config)
                and not self.shape.format
            ):
                changes["h0"] = changes["n_blocks"]  # Panels stay one tile wide.
            if changes:
                moved = replace(config, **changes)
                promise *= self.plausibility(moved) / own
                yield Move((config.body, *kind), promise, moved, changes, self.recipe(moved))

    def opening(self, name: str) -> Candidate | None:
        """A first config for a body, from its knobs and the device's limits alone."""
        knobs, plain = BODIES[name].knobs, GemmConfig()
        if "work_group" not in knobs and not self.on_cpu:
            return None  # Lone work-items could hold a GPU until its watchdog resets it.
        middle: dict[str, Any] = {
            field: getattr(plain, field)
            if getattr(plain, field) in values
            else values[len(values) // 2]
            for field, values in knobs.items()
        }
        if "stage_rhs" in knobs and self.problem.m > 16 and not self.problem.packed:
            middle["stage_rhs"] = True
        candidate = self.adopt(GemmConfig(body=name, **middle))
        while candidate:
            options = [candidate] + [
                found
                for _, changes in self._changes(candidate.config)
                if changes.keys() <= {"m0", "n0", "k0", "n_blocks"}
                and (found := self.candidate(replace(candidate.config, **changes)))
            ]
            best = max(options, key=lambda option: self.plausibility(option.config))
            if best is candidate:
                break
            candidate = best
        return candidate

    def plausibility(self, config: GemmConfig) -> float:
        """A guess, from 0 to 1, of how well a config suits the shape. It only orders the search."""
        profile, body = self.profile, BODIES[config.body]
        m, n, k = self._sizes(config)
        rows, columns = body.tile(config)
        factors = [m / round_up(m, rows), n / round_up(n, columns)]
        if config.split_k > 1:
            # Partial sums are traffic, which pays only against a long K.
            factors.append(min(1.0, k / config.split_k / (16 * min(m, n, 32))))
        if config.swap_operands and self.problem.out_order == "row":
            factors.append(min(1.0, k / 1024))  # The output is then written across its rows.
        if config.kernel != "native" and not self.problem.packed:
            factors.append(min(1.0, m / 64))
        if config.stage_rhs and not self.shape.format:
            factors.append(min(1.0, 0.5 + m / 64))
        if config.kernel == "reshaped":
            factors.append(min(1.0, n / 512))
        if self.on_cpu:
            # Whole vectors, and as many sums as the registers hold, for the fewest loads.
            lanes, across = (
                (config.n0, config.n_blocks) if body.rhs_across else (config.k0, config.n0)
            )
            across *= ceil_div(lanes, profile.vector_width)
            height = min(config.m0, m)
            if "work_group" in body.knobs and "work_group" not in body.free_knobs:
                factors.append(prod(config.work_group) ** -0.5)  # Its work-items take turns.
            factors.append(min(1.0, lanes / profile.vector_width))
            factors.append(height * across / (height + across) / min(m, 4))
            factors.append(min(1.0, (profile.registers - 2) / (config.m0 * across + across)) ** 4)
        return prod(factors) ** 2
