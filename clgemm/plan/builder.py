"""A plan in the making. All scratch is sized here."""

from typing import Any

from clgemm.core.config import GemmConfig, Problem
from clgemm.core.dtypes import DType
from clgemm.core.views import View, require_allocatable
from clgemm.device.profiles import Profile
from clgemm.runtime.images import Export
from clgemm.runtime.launch import Launch
from clgemm.runtime.plans import Plan
from clgemm.stages.window import Stage, Window


class Builder:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.steps: list[Launch | Export] = []
        self.scratch: dict[str, int] = {}
        self.constants: dict[str, bytes] = {}
        self.choices: list[tuple[Problem, GemmConfig]] = []

    def add(self, stage: Stage, window: Window | None = None) -> None:
        self.steps += stage.launches(self.profile, window)

    def reserve(self, slot: str, elements: int, dtype: DType) -> None:
        """Steps that come one after another may reserve one slot again. Errors quote its name."""
        require_allocatable(slot, elements, dtype.itemsize, self.profile.max_allocation)
        self.scratch[slot] = max(elements * dtype.itemsize, self.scratch.get(slot, 1))

    def plan(self, result: View, **fields: Any) -> Plan:
        return Plan(result, self.steps, self.scratch, self.constants, self.choices, **fields)
