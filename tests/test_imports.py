"""Imports run one way."""

import ast

import pytest

from tests.support import ROOT, run_python

# A part of the package may import only the parts before it.
ORDER = """
    checks layout core device weights runtime stages selection plan api bench tuner cli
    __init__ __main__
""".split()  # noqa: SIM905
PACKAGE = ROOT / "clgemm"


def part_of(module):
    """Layouts lie between core's checks and the rest of it."""
    if module.startswith(("clgemm.core.errors", "clgemm.core.checks")):
        return "checks"
    return f"{module}.".split(".")[1]


def wrong_way(part, source):
    """The imports that `part` may not make, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    parts = {part_of(name) for name in names if name.split(".")[0] == "clgemm"}
    return parts - set(ORDER[: ORDER.index(part) + 1])


def test_no_module_imports_from_a_later_part():
    found = {
        str(path): wrong_way(
            path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path.read_text()
        )
        for path in PACKAGE.rglob("*.py")
    }
    assert len(found) > len(ORDER)
    assert not {path: parts for path, parts in found.items() if parts}


def test_no_two_files_share_a_name():
    files = [*PACKAGE.rglob("[!_]*.py"), *(ROOT / "cl_kernels").rglob("*.cl")]
    assert len({path.name for path in files}) == len(files) > 50


@pytest.mark.parametrize(
    "source",
    ["import clgemm", "from clgemm import gemm", "def f():\n from clgemm.api.gemm import gemm"],
)
def test_the_check_can_fail(source):
    assert wrong_way("plan", source)


def test_importing_opens_no_device_and_loads_nothing_slow():
    code = """
import sys, pyopencl
pyopencl.get_platforms = None
import clgemm
print(*sys.modules)
assert clgemm.MatrixDescriptor(2, 3, "bfloat16").row_bytes == 6
assert all(hasattr(clgemm, name) for name in clgemm.__all__)
"""
    assert not {"click", "matplotlib", "ml_dtypes", "rich"} & set(run_python(code).split())
