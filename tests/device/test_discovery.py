from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl
import pytest

import clgemm
from clgemm.device import discovery, embedded
from tests.support import run_python

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU


def platform(name, version, *kinds, available=True):
    """A stand-in with a device for each (name, type)."""
    made = SimpleNamespace(name=name, version=version)
    usual = {"available": available, "compiler_available": True, "host_unified_memory": True}
    found = [
        SimpleNamespace(name=name, type=kind, platform=made, driver_version="1", **usual)
        for name, kind in kinds
    ]
    made.get_devices = lambda: found
    return made


def fail():
    raise cl.RuntimeError("CL_PLATFORM_NOT_FOUND_KHR")


BROKEN = SimpleNamespace(name="broken", version="1", get_devices=fail)
EMBEDDED = platform("Intel(R) OpenCL", "OpenCL 3.1", ("embedded", CPU))
INTEL = platform("Intel(R) OpenCL", "OpenCL 3.0", ("system", CPU))
PYPI_POCL = platform("Portable Computing Language", "PoCL 3.0-rc2", ("unsound", CPU))
POCL = platform("Portable Computing Language", "PoCL 3.1", ("system", CPU))
MALI = platform("ARM Platform", "g13p0", ("Mali-G610", GPU))
MESA = platform("rusticl", "3.0", ("llvmpipe", CPU), ("Mali-G610 (Panfrost)", GPU))
LOCKED = platform("ARM Platform", "g13p0", ("Mali-G610", GPU), available=False)


@pytest.fixture(autouse=True)
def _no_preference(monkeypatch):
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(discovery, "embedded_driver", lambda: Path("libintelocl.so"))


def test_the_best_device_is_first_whatever_the_platforms_are_like(monkeypatch):
    found = [BROKEN, EMBEDDED, EMBEDDED, platform("Clover", "1.1"), MESA, POCL, MALI]
    monkeypatch.setattr(cl, "get_platforms", lambda: found)
    names = [device.name for device in discovery.all_devices()]
    assert names == ["Mali-G610", "Mali-G610 (Panfrost)", "system", "embedded", "llvmpipe"]
    assert discovery.find_device().name == "Mali-G610"
    assert discovery.find_device("PANFROST").name == discovery.find_device("1").name == names[1]
    with pytest.raises(clgemm.ValidationError, match=r"'adreno' matches no device.*0: Mali-G610"):
        discovery.find_device("adreno")


def test_a_driver_that_miscompiles_is_not_the_default(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [PYPI_POCL, EMBEDDED])
    assert discovery.find_device().name == "embedded"


def test_the_systems_copy_of_the_embedded_driver_is_first_too(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [EMBEDDED, INTEL])
    assert discovery.find_device().name == "system"


@pytest.mark.parametrize("platforms", [fail, list, lambda: [BROKEN], lambda: [LOCKED]])
def test_no_device_says_how_to_get_one(monkeypatch, platforms):
    monkeypatch.setattr(cl, "get_platforms", platforms)
    with pytest.raises(clgemm.DeviceError, match=r"(?s)\.icd.*/dev/mali0.*apt install pocl"):
        discovery.find_device()


def test_pyopencl_ctx_is_followed(monkeypatch, queue):
    index = cl.get_platforms().index(queue.device.platform)
    monkeypatch.setenv("PYOPENCL_CTX", f"{index}:0")
    monkeypatch.setattr(discovery, "all_devices", POCL.get_devices)
    assert discovery.find_device().platform == queue.device.platform
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(clgemm.DeviceError, match="PYOPENCL_CTX='no such platform' matches no"):
        discovery.find_device()


def test_there_is_one_default_queue():
    assert clgemm.default_queue() is clgemm.default_queue()


def test_it_runs_with_no_folder_to_cache_in(queue):
    """Nobody can make a folder under /dev/null, not even root."""
    code = """
import os, numpy as np, clgemm
a = np.ones((2, 2), "float32")
print(clgemm.gemm(a, a, config=clgemm.GemmConfig(m0=1, n0=2, k0=2))[0, 0])
print(os.environ["XDG_CACHE_HOME"])
"""
    unset = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME", "POCL_CACHE_DIR", "CLGEMM_TUNING_DB"))
    printed, folder = run_python(code, HOME="/dev/null/home", **unset).splitlines()
    assert printed == "2.0"
    assert not Path(folder).exists()


@pytest.mark.skipif(not embedded.embedded_driver(), reason="pip has it for x86-64 Linux only")
def test_with_no_system_driver_clgemm_and_pyopencl_find_the_embedded_one(tmp_path):
    code = """
import subprocess, sys, clgemm, pyopencl as cl
assert cl.create_some_context(interactive=False).devices == [clgemm.default_queue().device]
listing = "import clgemm, pyopencl as cl; print(*(p.name for p in cl.get_platforms()), sep=';')"
subprocess.run([sys.executable, "-c", listing])
"""
    printed = run_python(code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None)
    assert printed == "Intel(R) OpenCL\n"  # once, though the child process offers it again
