from dataclasses import replace

import pytest

from clgemm.runtime.engine import engine_for, forget_plans


@pytest.fixture
def pretend(queue, profile, monkeypatch):
    """Builds kernels as if the device's profile had these fields."""

    def change(**fields):
        engine = engine_for(queue.context, queue.device)
        monkeypatch.setattr(engine, "profile", replace(profile, **fields))
        forget_plans()

    yield change
    forget_plans()
