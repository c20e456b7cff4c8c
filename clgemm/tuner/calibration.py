"""The shapes on which a device is calibrated. Each stands for those that are nearest to it."""

from dataclasses import replace
from typing import Any

from clgemm.selection.shape import Shape
from clgemm.tuner.agenda import Task

SECONDS = 300.0


def _task(m: int, n: int, k: int, batch: int = 1, **storage: Any) -> Task:
    """Its neighbours are a smaller shape and a larger one, neither a multiple of a tile."""
    shape = Shape(m, n, k, batch, **storage).checked()
    small = replace(
        shape,
        m=max(1, m * 5 // 8),
        n=n * 3 // 8 + 8,
        k=k if shape.patches or shape.depthwise else k // 2,
    )
    large = replace(shape, m=m * 11 // 8, n=n * 2 + 24)
    if shape.format:  # One format stands for all, so another is held to its config.
        large = replace(large, b_dtype=shape.b_dtype.replace("q4_0", "q8_0"))
    return Task(shape, 1, neighbours=(small, large))


def _packed(rows: tuple[int, ...], **storage: Any) -> list[Task]:
    return [_task(m, 768, 768, packed=True, **storage) for m in rows]


def _convolution(side: int, channels: int, **storage: Any) -> Task:
    return _task(side**2, channels, 9 * channels, patches=3 * channels, packed=True, **storage)


def calibration_groups() -> list[list[Task]]:
    """Those that most programs use come first. The weights in a group share one layout."""
    plain = [
        _task(256, 768, 768),  # Packing pays, if it ever does.
        _task(1, 1024, 1024),
        _task(8, 1024, 1024),
        _task(64, 192, 192),  # One more launch costs more than packing gains.
        _task(32, 96, 4096),  # There are too few outputs, unless K is split.
        _task(128, 768, 768, b_order="column"),
        _task(1, 1024, 1024, b_order="column"),
        _task(128, 128, 64, 8, b_order="column"),  # Attention's two products.
        _task(128, 64, 128, 8),
        _task(28 * 28, 192, 9, depthwise=1),
    ]
    groups = [
        [*_packed((192, 1, 12)), _convolution(28, 128)],
        *([task] for task in plain),
        [*_packed((128, 1), b_dtype="q4_0_a8"), *_packed((128, 1), b_dtype="q4_0")],
        [*_packed((128, 1), dtype="float16"), *_packed((128, 1), b_dtype="float16")],
        [_task(256, 768, 768, dtype="float16")],
        [*_packed((128,), dtype="int8"), _convolution(28, 128, dtype="int8")],
    ]
    # The first of a group has the layout to find as well, so it gets twice the time.
    return [[group[0]._replace(cost=4), *group[1:]] if group[1:] else group for group in groups]
