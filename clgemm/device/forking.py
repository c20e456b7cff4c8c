"""Refusing work in a forked child, which has a driver's locks but none of its threads."""

import os

from clgemm.core.errors import DeviceError

_driver_started = False
_inherited_driver = False


def _note_fork() -> None:
    global _inherited_driver
    _inherited_driver = _driver_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_same_process() -> None:
    """Call it before any use of a driver, and before taking a lock: either may hang a child."""
    global _driver_started
    if _inherited_driver:
        raise DeviceError(
            "this process was forked after its parent had used OpenCL, which does not survive a "
            "fork. Start it with multiprocessing.get_context('spawn'), or fork before the first "
            "call to clgemm"
        )
    _driver_started = True
