"""What a planner gives the executor, and a plan's buffers for one call."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from clgemm.core.config import GemmConfig, Problem
from clgemm.core.views import View
from clgemm.device.profiles import Profile
from clgemm.runtime.images import Export
from clgemm.runtime.launch import Launch

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Plan(NamedTuple):
    """Steps over named buffers. It holds no memory, and serves operands at any like offset."""

    result: View
    steps: Sequence[Launch | Export] = ()
    scratch: Mapping[str, int] = _NOTHING  # the bytes of each buffer that the steps work in
    constants: Mapping[str, bytes] = _NOTHING  # and the contents of each that they only read
    choices: Sequence[tuple[Problem, GemmConfig]] = ()  # each kind of product, and its config
    in_place: tuple[str, ...] = ()  # the inputs that the result may be
    name: str = ""  # a kernel object's `config_id`
    window: Any = None  # and its whole Window


Views = Mapping[str, View]
# Checks the views and the options in the caller's terms, and plans for them. It needs no device.
Planner = Callable[[Profile, Views, Any], Plan]


class Job(NamedTuple):
    """All that a plan depends on, but for the device and its tuning entries."""

    planner: Planner
    views: Views
    options: Any  # hashable, and already checked so that equal ones mean the same
