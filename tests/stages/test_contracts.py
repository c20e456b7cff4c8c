"""Each kernel file opens with its contract, and the contracts name every build option."""

import re
from dataclasses import fields
from pathlib import Path

from clgemm.device.quirks import KernelQuirks
from clgemm.stages.storage import Format

FILES = sorted((Path(__file__).parents[2] / "cl_kernels").rglob("*.cl"))
CAPITALS = r"\b(?!CLK_|CL_)[A-Z][A-Z0-9_]*[A-Z0-9]\b"
OPENCL = {"OPENCL", "EXTENSION", "INFINITY", "NAN", "UINT_MAX", "FLT_MIN", "M_LOG2E_F"}


def opening(text):
    return re.match(r"(//.*\n)+", text)[0]


def test_every_option_is_declared():
    texts = [path.read_text() for path in FILES]
    code = re.sub(r'//.*|"[^"\n]*"', "", "\n".join(texts))
    defined = OPENCL | {*re.findall(r"(?:#define|__constant \w+) (\w+)", code)}
    defined |= {*re.findall(CAPITALS, " ".join(re.findall(r"enum\s*{[^}]*}", code)))}
    contracts = "".join(map(opening, texts))
    contracts += contracts.replace("SIDE_", "LHS_") + contracts.replace("SIDE_", "RHS_")
    declared = {*re.findall(CAPITALS, contracts)}
    # common.cl and operand.cl declare these by their tables.
    declared |= {field.name.upper() for field in fields(KernelQuirks)}
    declared |= {f"{side}_{name.upper()}" for side in ("LHS", "RHS") for name in Format._fields}
    assert " ".join({*re.findall(CAPITALS, code)} - defined - declared) == ""


def test_no_comment_names_a_file_that_is_gone():
    named = {name for path in FILES for name in re.findall(r"\w+\.cl\b", path.read_text())}
    assert named - {path.name for path in FILES} == set()


def test_no_function_changes_a_struct_that_it_was_passed():
    """Mesa 22.3 passes a struct by reference, so the caller would see the change."""
    changed = []
    for path in FILES:
        for head, body in re.findall(
            r"(?ms)^INLINE ([^{;]*)\{(.*?)(?=^INLINE|^\}|\Z)", path.read_text()
        ):
            for name in re.findall(r"\w+(?<!source)(?<!target)_t (\w+)[,)]", head):
                if re.search(
                    rf"(?<![\w.>]){name}(\.[\w.\[\]]+ [-+*/|&^]?= | = \()|&{name}\b", body
                ):
                    changed.append((path.name, head, name))
    assert changed == []
