"""A tuning entry, and the record that a file holds it as."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from clgemm.core.checks import round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo
from clgemm.core.dtypes import BY_NAME
from clgemm.core.errors import ValidationError
from clgemm.device.profiles import Profile
from clgemm.device.quirks import FAMILIES, driver_family
from clgemm.selection.shape import SIZES, Shape
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults, packing_faults
from clgemm.weights.conversion import layout_faults

Record = dict[str, Any]  # with any fields that a later release adds

# The fields that every record has, and their types.
FIELDS: dict[str, set[type]] = {
    **{name: {int} for name in SIZES},
    **{"dtype": {str}, "b_dtype": {str}, "orders": {str}, "packed": {bool}, "half_math": {bool}},
    **{"patches": {int}, "depthwise": {int}, "calibration": {bool}, "config": {dict}},
    **{"seconds": {int, float}, "default_seconds": {int, float}, "driver": {str}},
}
_POSITIVE = (*SIZES, "seconds", "default_seconds")
_MOST_PADDING = 4  # A layout may make a weight this many times larger, or 1 MiB.


def migrated(record: Record) -> Record:
    """A record of format 1, which knew neither convolutions nor calibration."""
    return {**record, "patches": 0, "depthwise": 0, "calibration": False}


def record_faults(records: list[Record]) -> Iterator[str]:
    for name, types in FIELDS.items():
        positive = name in _POSITIVE
        for number, record in enumerate(records, 1):
            value: Any = record.get(name)
            if type(value) not in types or (positive and not 1e-15 < value < 1e12):
                yield f"entry {number} has {name}={value!r:.60}"


@lru_cache(maxsize=64)
def family_of(driver: str) -> str | None:
    """The family of a record's driver. None for a label by hand, with no platform or version."""
    family = driver_family(driver)
    return family if " " in driver or family != driver_family("") else None


def brief(config: GemmConfig) -> dict[str, Any]:
    """The kernel, body and block, then the other fields that are not at their defaults."""
    fields, plain = config.to_dict(), GemmConfig().to_dict()
    head = {name: fields[name] for name in ("kernel", "body", "m0", "n0", "k0")}
    return head | {name: value for name, value in fields.items() if value != plain[name]}


def can_pack(profile: Profile, layout: RhsInfo, weights: str, n: int, k: int, batch: int) -> bool:
    """Whether `pack` can give this layout to weights of this type or format, at a fair size."""
    if next(layout.faults(), None) or (
        weights not in BY_NAME and next(layout_faults(layout), None)
    ):
        return False
    padded = round_up(n, layout.n0 * layout.h0) * round_up(k, layout.k0) * batch
    if padded > max(2**18, _MOST_PADDING * n * k * batch):
        return False
    if weights in BY_NAME and padded * BY_NAME[weights].itemsize > profile.max_allocation:
        return False
    return not next(packing_faults(profile, layout, weights, n, k, batch), None)


def can_run(profile: Profile, problem: Problem, config: GemmConfig) -> bool:
    if next(config_faults(profile, problem, config), None):
        return False
    # The entry may come from a board with more memory, and its scratch has to fit here.
    m, n = (problem.n, problem.m) if config.swap_operands else (problem.m, problem.n)
    scratch = [config.split_k * m * round_up(n, 16) if config.split_k > 1 else 0]
    if not problem.packed and (config.kernel != "native" or config.h0 > 1):
        scratch.append(round_up(n, config.n0 * config.h0) * round_up(problem.k, 16))
    if config.kernel == "reshaped" or config.v0 > 1:
        scratch.append(round_up(m, config.m0 * config.v0) * round_up(problem.k, 16))
    return 4 * problem.batch * max(scratch) <= min(profile.max_allocation, 2**32)


class Entry(NamedTuple):
    """A config, and how it measured against the heuristic's."""

    shape: Shape
    config: GemmConfig
    seconds: float
    default_seconds: float
    driver: str
    budget: float = 0.0  # the seconds that the search was given
    calibration: bool = False  # It stands for all the shapes that are nearer to it than to another.
    rules: str = ""  # a family whose rules did about as well here, and so serve those other shapes

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    @property
    def problem(self) -> Problem:
        return self.shape.problem(self.config.rhs_info if self.shape.packed else None)

    def runs_on(self, profile: Profile) -> bool:
        shape, layout = self.shape, self.config.rhs_info
        if shape.packed and not can_pack(profile, layout, shape.weights, shape.n, shape.k, 1):
            return False
        return can_run(profile, self.problem, self.config)

    def to_record(self) -> Record:
        shape = self.shape
        return {
            **dict(zip(SIZES, shape.sizes, strict=True)),
            "dtype": shape.dtype,
            "b_dtype": shape.b_dtype or shape.dtype,
            "orders": f"{shape.a_order} {shape.b_order} {shape.out_order}",
            "packed": shape.packed,
            "half_math": shape.half_math,
            "patches": shape.patches,
            "depthwise": shape.depthwise,
            "calibration": self.calibration,
            "config": brief(self.config),
            "seconds": float(f"{self.seconds:.4g}"),
            "default_seconds": float(f"{self.default_seconds:.4g}"),
            "driver": self.driver,
            "budget": self.budget,
            **({"rules": self.rules} if self.rules else {}),
        }

    @classmethod
    def from_record(cls, record: Record) -> "Entry | None":
        """None if this release cannot read it. Such a record stays in its file."""
        try:
            a_order, b_order, out_order = record["orders"].split()
            names = (*SIZES, "dtype", "b_dtype", "packed", "half_math", "patches", "depthwise")
            plain = {name: record[name] for name in names}
            shape = Shape(a_order=a_order, b_order=b_order, out_order=out_order, **plain).checked()
            config = _read_config(record["config"])
            measured = record["seconds"], record["default_seconds"], record["driver"]
            budget = float(record.get("budget", 0))
            rules = record["rules"] if record.get("rules") in FAMILIES else ""
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None
        return cls(shape, config, *measured, budget, record["calibration"], rules)


def _read_config(fields: dict[str, Any]) -> GemmConfig:
    config = GemmConfig.from_dict(fields)
    if config.body not in BODIES:
        raise ValidationError(f"body={config.body!r} is from another release")
    # A flag may have been edited to 1 or 1.0.
    flags = (name for name, value in vars(GemmConfig()).items() if isinstance(value, bool))
    exact: dict[str, Any] = {name: bool(getattr(config, name)) for name in flags}
    return replace(config, **exact)
