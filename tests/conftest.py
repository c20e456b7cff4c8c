import os
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings

import clgemm
from clgemm.device import discovery
from clgemm.runtime.engine import engine_for
from tests.paths import PATHS, Multiplier, gpu_fields

# Seeded, and without time limits: an example may have to wait for a compiler.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--driver", help="fail unless the default device's platform is named so")
    parser.addoption("--seeds", default="0:12", help="the property tests' seeds, as START:STOP")
    parser.addoption("--cases", type=int, default=25, help="the cases that each seed tries")


def pytest_generate_tests(metafunc):
    if "fuzz_seed" in metafunc.fixturenames:
        first, stop = map(int, metafunc.config.getoption("seeds").split(":"))
        metafunc.parametrize("fuzz_seed", range(first, stop))


def pytest_sessionstart(session):
    if wanted := session.config.getoption("driver"):
        platform = clgemm.default_queue().device.platform
        if wanted not in (found := f"{platform.name} {platform.version}"):
            raise pytest.UsageError(f"the driver {wanted!r} is missing; the default is {found!r}")


@pytest.fixture(autouse=True)
def _oclgrind_reports(request):
    """Oclgrind only prints what it finds, so its words have to fail the test."""
    if request.config.getoption("driver") != "Oclgrind":
        yield
        return
    printed, queue = map(request.getfixturevalue, ("capfd", "queue"))
    yield
    queue.finish()
    assert not re.sub(r"\d+ warnings? generated\.\n", "", printed.readouterr().err)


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
    return discovery.profile_of(queue.device)


@pytest.fixture
def foreign(queue):
    """A queue in a new context, which is held: Intel's runtime disowns it otherwise."""
    context = cl.Context([queue.device])
    yield cl.CommandQueue(context)


@pytest.fixture(params=["in order", "out of order"])
def any_queue(request, queue):
    """Another queue in the default context."""
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    properties = unordered if request.param == "out of order" else 0
    if properties & ~queue.device.queue_properties:
        pytest.skip("the device has no such queue")
    return cl.CommandQueue(queue.context, queue.device, properties)


@pytest.fixture
def engine(queue):
    return engine_for(queue.context, queue.device)


@pytest.fixture
def pretend(engine, profile, monkeypatch):
    """pretend(**fields) plans for a device that differs so, and runs the plans on the real one."""

    def change(**fields):
        changed = replace(profile, **fields)
        monkeypatch.setattr(discovery, "read_profile", lambda device: changed)
        monkeypatch.setattr(engine, "profile", changed)
        monkeypatch.setattr(engine, "plans", {})
        discovery.profile_of.cache_clear()
        # Or PoCL compiles anew for each work-group size that a GPU's plans ask for.
        monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        return changed

    yield change
    discovery.profile_of.cache_clear()


@pytest.fixture(params=PATHS, ids=lambda path: path.name)
def multiply(request, queue, profile, pretend):
    """`gemm`, down each path through the kernels in turn."""
    if request.param.family:
        profile = pretend(**gpu_fields(profile, request.param.family))
    return Multiplier(queue, profile, request.param)


@pytest.fixture
def gate(queue):
    """A user event that holds work back until `gate.open()`, or the end of the test."""
    event = cl.UserEvent(queue.context)

    def open_gate():
        if event.command_execution_status > 0:
            event.set_status(cl.command_execution_status.COMPLETE)

    yield SimpleNamespace(event=event, open=open_gate)
    open_gate()


@pytest.fixture
def enqueued(monkeypatch):
    """The global and local sizes of each kernel that the test has launched."""
    sizes, enqueue = [], cl.enqueue_nd_range_kernel

    def record(queue, kernel, global_size, local_size, *rest):
        sizes.append((global_size, local_size))
        return enqueue(queue, kernel, global_size, local_size, *rest)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", record)
    return sizes


@pytest.fixture
def rng():
    return np.random.default_rng(0)
