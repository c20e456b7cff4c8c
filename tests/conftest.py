import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import clgemm
from clgemm.runtime.devices import profile_of

pytest.register_assert_rewrite("tests.support")

# Seeded, and without time limits: an example may have to wait for a compiler.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_tuning_folder(tmp_path_factory):
    """The user's own tuning entries neither steer a test nor get changed by one."""
    os.environ["CLGEMM_TUNING_DB"] = str(tmp_path_factory.mktemp("tuning"))


@pytest.fixture(scope="session")
def queue():
    """The default queue: set PYOPENCL_CTX to test another device. No device is a failure."""
    return clgemm.default_queue()


@pytest.fixture(scope="session")
def profile(queue):
    return profile_of(queue.device)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
