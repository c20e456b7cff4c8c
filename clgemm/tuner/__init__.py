"""Finding faster configs for the user's own shapes. docs/tuning.md describes the method."""

from clgemm.tuner.record import record_shapes
from clgemm.tuner.session import Result, tune

__all__ = ["Result", "record_shapes", "tune"]
