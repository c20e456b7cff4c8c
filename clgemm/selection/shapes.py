"""Lists of shapes: typed on a command line, saved as CSV, or held in a GGUF model."""

import csv
import io
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from clgemm.core import dtypes
from clgemm.core.checks import MAX_SIZE, choice_faults
from clgemm.core.errors import Error, ValidationError, refuse
from clgemm.selection.atomic import write_whole
from clgemm.selection.shape import FORMATS, SIZES, STORAGE, TYPES, LimitError, Shape
from clgemm.weights.formats import INT8_ROWS

__all__ = ["Shape", "SkippedShapeWarning", "read_shapes", "usable_shapes", "write_shapes"]

MAX_FILE_BYTES = 2**22
MAX_ROWS = 20_000
PROMPT_ROWS = 128
REPLY_TOKENS = 128  # generated for each prompt; it only weighs one shape against another

_COLUMNS = (*SIZES, *STORAGE, "count")
_TYPED = re.compile(r"[-+]?\d+(\s*[x\N{MULTIPLICATION SIGN}]\s*[-+]?\d+)+", re.IGNORECASE)
# Three digits after a point, or a leading zero, may be a group of thousands.
_NUMBER = re.compile(r"(?!0\d|\d+\.\d{3}$)\d{1,30}(\.\d+)?(e\+?\d{1,2})?", re.IGNORECASE)
# A spreadsheet's error, such as #REF! or #N/A, stands for a lost value and starts no comment.
_CELL_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A|#+)")
_TOTAL = re.compile(r"(grand |sub)?(total|sum)s?:?", re.IGNORECASE)
_COLUMN_NAMES = {
    **dict.fromkeys(("b", "bs", "batches", "batch_size", "batchsize", "batch_count"), "batch"),
    **dict.fromkeys(("layer", "label"), "name"),
}
_TYPE_NAMES = {
    **dict.fromkeys(("f32", "fp32", "float"), "float32"),
    **dict.fromkeys(("f16", "fp16", "half"), "float16"),
    "bf16": "bfloat16",
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

ShapeLike = Shape | str | os.PathLike[str] | Sequence[int]
Used = TypeVar("Used")
Row = tuple[int, list[str]]  # a line number, and the cells


class SkippedShapeWarning(UserWarning):
    """One shape of a list is past a limit. The rest are used."""


def _warn_skipped(which: str, cause: object) -> None:
    warnings.warn(f"skipped {which}: {cause}", SkippedShapeWarning, stacklevel=3)


def usable_shapes(shapes: Sequence[Shape], use: Callable[[Shape], Used]) -> list[Used]:
    """What `use` makes of each shape. One that it refuses is skipped, unless it is the only one."""
    used = []
    for shape in shapes:
        try:
            used.append(use(shape))
        except ValidationError as error:
            if len(shapes) == 1:
                raise
            _warn_skipped(f"{shape.name} {shape}".strip(), error)
    return used


def read_shapes(items: ShapeLike | Iterable[ShapeLike], **storage: Any) -> list[Shape]:
    """Shapes from `MxNxK[xBATCH]` texts, tuples, CSV files and GGUF files.

    `storage` sets other fields of every shape, in place of a file's columns. None leaves one alone.
    """
    if isinstance(items, (Shape, str, os.PathLike)) or not isinstance(items, Iterable):
        items = [items]
    listed: list[Any] = list(items)
    if listed and all(hasattr(item, "__index__") for item in listed):
        listed = [listed]
    for name in storage:
        refuse(choice_faults("option", name, STORAGE))
    given = {name: value for name, value in storage.items() if value is not None}
    for name in given.keys() & {"dtype", "b_dtype"}:
        if not isinstance(given[name], str):
            given[name] = dtypes.NAMES[dtypes.require(name, given[name], dtypes.OPERANDS)]
    return [shape for item in listed for shape in _shapes_of(item, given)]


def write_shapes(path: str | os.PathLike[str], shapes: Iterable[Shape]) -> None:
    """Save shapes, without their names, as a CSV file. If that fails, the old file stays."""
    text = io.StringIO()
    rows = ([getattr(shape, name) for name in _COLUMNS] for shape in shapes)
    csv.writer(text).writerows([_COLUMNS, *rows])
    try:
        write_whole(Path(path), text.getvalue().encode())
    except OSError as error:
        raise Error(f"cannot write {path}, which is left as it was: {error.strerror}") from error


def _shapes_of(item: Any, given: dict[str, Any]) -> list[Shape]:
    if isinstance(item, Shape):
        return [replace(item, **given).checked()]
    if isinstance(item, str) and _TYPED.fullmatch(item.strip()):
        return [_from_cells(_name_cells(None, [item]), given)]
    if isinstance(item, (str, os.PathLike)):
        return _read_file(Path(item), given)
    if isinstance(item, Sequence) and len(item) in (3, 4):
        return [Shape(*item, **given).checked()]
    raise ValidationError(f"shape={item!r} is not supported; use (m, n, k) or (m, n, k, batch)")


def _read_file(path: Path, given: dict[str, Any]) -> list[Shape]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ValidationError(
            f"{str(path)[:200]!r} is neither a shape such as 128x768x768 (MxNxK or MxNxKxBATCH) "
            f"nor a CSV or GGUF file that can be read: {getattr(error, 'strerror', error)}"
        ) from error
    if data.startswith(b"GGUF"):
        shapes, advice = list(_gguf_shapes(path, given)), "give a model with matrices of weights"
    else:
        shapes = list(_table_shapes(path, _csv_rows(path, data), given))
        advice = "give rows of M,N,K or M,N,K,batch"
    if not shapes:
        raise ValidationError(f"{path} holds no shape that can be used; {advice}")
    return shapes


def _gguf_tensors(path: Path) -> list[Any]:
    try:
        from gguf import GGUFReader
    except ImportError as error:
        raise Error(f"to read {path}, run: pip install 'clgemm[gguf]'") from error
    try:
        return GGUFReader(path).tensors
    except Exception as error:  # It raises whatever NumPy makes of the damage.
        raise ValidationError(f"{path} is a damaged or incomplete GGUF file: {error}") from error


def _gguf_shapes(path: Path, given: dict[str, Any]) -> Iterator[Shape]:
    """Each kind of weight by one row and by a prompt's rows, rounded to int8 too if it can be."""
    tensors = {tensor.name: tensor for tensor in _gguf_tensors(path)}
    # The embedding is multiplied only where it stands in for the output's weights.
    embedding = tensors.pop("token_embd.weight", None)
    if embedding is not None:
        tensors.setdefault("output.weight", embedding)
    counts: Counter[tuple[int, int, str]] = Counter()
    names: dict[tuple[int, int, str], str] = {}
    for name, tensor in tensors.items():
        k, *rest = map(int, tensor.shape)
        if prod(rest) > 1 and name.endswith(".weight"):
            weight = rest[0], k, _type_name(tensor.tensor_type.name)
            counts[weight] += 1
            names.setdefault(weight, name.split(".")[-2])
    for (n, k, kind), count in counts.items():
        name = names[n, k, kind]
        if kind not in TYPES + FORMATS:
            _warn_skipped(f"{path}, {name}", f"weights of type {kind} are not supported")
            continue
        # Only a prompt's last row meets the output's weights.
        uses = {1: count * REPLY_TOKENS} | ({} if name == "output" else {PROMPT_ROWS: count})
        for b_dtype in (kind, kind + INT8_ROWS) if kind in FORMATS else (kind,):
            for m, runs in uses.items():
                shape = Shape(m, n, k, name=name, b_dtype=b_dtype, packed=True, count=runs)
                try:
                    yield replace(shape, **given).checked()
                except LimitError as error:
                    _warn_skipped(f"{path}, {name}", error)


def _csv_rows(path: Path, data: bytes) -> list[Row]:
    if len(data) > MAX_FILE_BYTES:
        raise ValidationError(f"{path} is too large; the limit is {MAX_FILE_BYTES} bytes")
    text = data.decode(json.detect_encoding(data), "replace")
    if "\0" in text:
        raise ValidationError(f"{path} is not text; save it as CSV")
    try:
        tables = [list(islice(_split(text, separator), MAX_ROWS + 1)) for separator in ",;\t"]
    except csv.Error as error:
        raise ValidationError(f"{path} is not CSV: {error}") from error
    rows = max(tables, key=lambda table: sum(len(cells) >= 3 for _, cells in table))
    if len(rows) > MAX_ROWS:
        raise ValidationError(f"{path} has too many rows; the limit is {MAX_ROWS}")
    return rows


def _split(text: str, separator: str) -> Iterator[Row]:
    """Each row that holds something, without its trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _header(cells: list[str]) -> list[str] | None:
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
    return [_COLUMN_NAMES.get(name, name) for name in names] if {*"mnk"} <= {*names} else None


def _looks_like_remark(cells: list[str]) -> bool:
    if cells[0].startswith("#"):
        return len(cells) < 3 or not _CELL_ERROR.fullmatch(cells[0])
    return bool(_TOTAL.fullmatch(cells[0]))


def _table_shapes(path: Path, rows: list[Row], given: dict[str, Any]) -> Iterator[Shape]:
    has_header = any(_header(cells) for _, cells in rows)
    columns: list[str] | None = None
    sums = dict.fromkeys("mnk", 0)  # of the rows so far, by which a row of totals is known
    for line, cells in rows:
        try:
            if named := _header(cells):
                columns = named
                for name in ("name", *_COLUMNS):
                    if (count := columns.count(name)) > 1:
                        raise ValidationError(f"{count} columns give {name}; keep one")
                continue
            is_remark = _looks_like_remark(cells)
            if not (columns or sums["m"] or is_remark) and _is_title(cells, has_header):
                continue
            try:
                known = _name_cells(columns, cells)
                sizes = {name: _whole_number(name, known[name]) for name in sums}
            except ValidationError:
                if is_remark:  # A complete row is a shape, whatever its name.
                    continue
                raise
            if not (_TOTAL.fullmatch(cells[0]) and sizes == sums):
                sums = {name: total + sizes[name] for name, total in sums.items()}
                yield _from_cells(known, given)
        except LimitError as error:
            _warn_skipped(f"{path}, line {line}", error)
        except ValidationError as error:
            raise ValidationError(f"{path}, line {line}: {error}") from None


def _is_title(cells: list[str], has_header: bool) -> bool:
    """For a row above the header and above every shape."""
    if re.match(r"[-+]?\d", cells[0]):
        return has_header and len(cells) <= 2
    if len(cells) > 2 and not has_header:
        raise ValidationError(
            f"{','.join(cells)[:60]!r} is neither sizes nor a header; "
            "name the columns m, n, k and batch"
        )
    return True


def _name_cells(columns: list[str] | None, cells: list[str]) -> dict[str, str]:
    """The cells that count, under the names of their fields."""
    if columns is None:
        shown = ",".join(cells)[:60]
        if len(cells) == 1:
            cells = re.split(r"[\sx\N{MULTIPLICATION SIGN}]+", cells[0].strip().lower())
        if len(cells) not in (3, 4):
            raise ValidationError(
                f"{shown!r} has {len(cells)} values; use M, N, K and an optional batch"
            )
        return dict(zip(SIZES, cells, strict=False))
    if len(cells) > len(columns):
        raise ValidationError(f"the row has {len(cells)} values, but the header {len(columns)}")
    pairs = zip(columns, cells, strict=False)
    known = {name: text for name, text in pairs if text and name in ("name", *_COLUMNS)}
    return dict.fromkeys("mnk", "") | known


def _whole_number(name: str, text: str) -> int:
    if not (_NUMBER.fullmatch(text) and float(text).is_integer()):
        raise ValidationError(
            f"{name}={text[:40]!r} is not supported; use a whole number from 1 to {MAX_SIZE}, "
            "without separators"
        )
    return int(float(text))


def _type_name(text: str) -> str:
    """Without a module in front, as in torch.bfloat16, and in NumPy's spelling."""
    name = text.lower().rpartition(".")[2]
    return _TYPE_NAMES.get(name, name)


def _from_cells(cells: dict[str, str], given: dict[str, Any]) -> Shape:
    values = dict(given)
    for name, text in cells.items():
        if name in given:
            continue
        if name in (*SIZES, "patches", "depthwise"):
            values[name] = _whole_number(name, text)
        elif name == "count":  # It only orders the tuning, so it is never worth a refusal.
            values[name] = int(text) if re.fullmatch("[0-9]{1,18}", text) else 1
        elif name in ("packed", "half_math"):
            values[name] = _FLAGS.get(text.lower(), text)
        elif name in ("dtype", "b_dtype"):
            values[name] = _type_name(text)
        else:
            values[name] = text if name == "name" else text.lower()
    return Shape(**values).checked()
