import os
import shutil
import sys
from pathlib import Path

import pyopencl as cl
import pytest

import clgemm
from clgemm.device.advice import compiler_cache
from clgemm.runtime import programs
from clgemm.runtime.sources import Source
from tests.support import run_python

# Prints the options of each build, as pyopencl's extension module hands them to the driver.
SPY = """
import numpy as np, pyopencl as cl, clgemm
assert " " in cl.__file__
build = cl._cl._Program._build

def spy(program, options, devices):
    print(options.decode())
    return build(program, options=options, devices=devices)

cl._cl._Program._build = spy
a = np.ones((2, 2), "float32")
assert (clgemm.gemm(a, a, config=clgemm.GemmConfig(m0=1, n0=2, k0=2)) == 2).all()
"""


@pytest.mark.phone_features
def test_no_include_path_reaches_the_driver(tmp_path):
    """Arm's rejects the quoted one that pyopencl adds when its folder has a space in its name."""
    folder = tmp_path / "my packages"
    shutil.copytree(Path(cl.__file__).parent, folder / "pyopencl")
    builds = run_python(SPY, PYTHONPATH=os.pathsep.join([str(folder), *sys.path])).splitlines()
    assert builds
    for options in builds:
        assert "-DM0=1" in options
        assert " -I" not in options
        assert "my packages" not in options


@pytest.mark.phone_features
def test_a_failed_build_names_the_folder_that_holds_built_programs(queue, monkeypatch):
    def build(text):
        monkeypatch.setattr(Source, "text", text)
        programs.build(queue.context, queue.device, Source("probe", (), ""))

    build("__kernel void probe(__global int *x) { *x = 1; }")
    folder = compiler_cache(queue.device)
    assert any(Path(folder).iterdir())
    with pytest.raises(clgemm.DeviceError, match="no_such_name") as raised:
        build("__kernel void probe(__global int *x) { *x = no_such_name; }")
    assert f"delete {folder} " in str(raised.value)
