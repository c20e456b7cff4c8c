"""Finding faster configs for the user's own shapes. docs/tuning.md describes the method."""

from clgemm.tuner.record import record_shapes
from clgemm.tuner.session import Result
from clgemm.tuner.tuning import Results, tune

__all__ = ["Result", "Results", "record_shapes", "tune"]
