"""Shapes to multiply, as they are typed on a command line or saved in a CSV file."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from clgemm.core import dtypes
from clgemm.core.checks import MAX_INDEX, MAX_SIZE, choice_faults, flag_faults, range_faults
from clgemm.core.config import Problem, RhsInfo
from clgemm.core.errors import ValidationError, refuse
from clgemm.weights import formats

MAX_FILE_BYTES = 2**22
SIZES = ("m", "n", "k", "batch")
ORDERS = ("row", "column", "strided")
TYPES = tuple(dtypes.NAMES[dtype] for dtype in dtypes.OPERANDS)
FORMATS = tuple(name + rows for rows in ("", formats.INT8_ROWS) for name in formats.FORMATS)

_TYPED = re.compile(r"[-+]?\d+(\s*[x\N{MULTIPLICATION SIGN}]\s*[-+]?\d+)+", re.IGNORECASE)
# Three digits after a point, or a leading zero, may be a group of thousands.
_NUMBER = re.compile(r"(?!0\d|\d+\.\d{3}$)\d{1,12}(\.\d+)?(e\+?\d{1,2})?", re.IGNORECASE)
# A spreadsheet's error, such as #REF! or #N/A, stands for a lost value and starts no comment.
_CELL_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A|#+)")
_COLUMN_NAMES = {
    **dict.fromkeys(("b", "bs", "batches", "batch_size", "batchsize", "batch_count"), "batch"),
    **dict.fromkeys(("layer", "label"), "name"),
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Shape:
    """`batch` products of [m, k] by [k, n], and how their operands are stored."""

    m: int
    n: int
    k: int
    batch: int = 1
    name: str = field(default="", compare=False)
    dtype: str = "float32"
    b_dtype: str = ""  # a type or a quantized format; empty for A's type
    packed: bool = False
    a_order: str = "row"
    b_order: str = "row"  # "column" is the transposed view of an [n, k] array
    out_order: str = "row"
    half_math: bool = False

    @classmethod
    def of(cls, problem: Problem, name: str = "") -> "Shape":
        stored = {key: getattr(problem, key) for key in _FIELDS[5:]}
        stored["packed"] = problem.packed is not None
        return cls(*problem[:4], name, **stored).checked()

    def problem(self, layout: RhsInfo | None = None) -> Problem:
        """The reverse of `of`. `layout` is B's, if it is packed."""
        types = self.dtype, self.b_dtype or self.dtype
        orders = self.a_order, self.b_order, self.out_order
        return Problem(*self.sizes, *types, *orders, layout, self.half_math)

    def __str__(self) -> str:
        return "x".join(map(str, self.sizes if self.batch > 1 else self.sizes[:3]))

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, self.batch

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    def group(self) -> str:
        """The class that a shape's speed is averaged in."""
        return "up to 16 rows" if self.m <= 16 else "batched" if self.batch > 1 else "the rest"

    @property
    def format(self) -> str | None:
        return self.b_dtype if self.b_dtype in FORMATS else None

    @property
    def storage(self) -> str:
        """The types and whatever else differs from plain row-major operands, in words."""
        orders = {"A": self.a_order, "B": self.b_order, "out": self.out_order}
        words = [f"{self.dtype} by {self.b_dtype}" if self.b_dtype else self.dtype]
        words += [f"{order} {name}" for name, order in orders.items() if order != "row"]
        return ", ".join(words + ["packed"] * self.packed + ["half math"] * self.half_math)

    def faults(self) -> Iterator[str]:
        for name in SIZES:
            yield from range_faults(name, getattr(self, name), 1)
        m, n, k, batch = map(int, self.sizes)
        if (elements := batch * max(m * k, k * n, m * n)) > MAX_INDEX:
            yield f"{self} has an operand of {elements} elements; the limit is {MAX_INDEX}"
        yield from choice_faults("dtype", self.dtype, TYPES)
        if self.b_dtype:
            yield from choice_faults("b_dtype", self.b_dtype, TYPES + FORMATS)
        found = formats.format_named(self.b_dtype) if self.format else None
        if found and found.name not in formats.QUANTIZERS and (k % found.depth or batch > 1):
            yield f"{self} cannot be {found.name}; use batch 1 and a k in steps of {found.depth}"
        for name in ("a_order", "b_order", "out_order"):
            yield from choice_faults(name, getattr(self, name), ORDERS)
        yield from flag_faults(self, "packed", "half_math")

    def checked(self) -> "Shape":
        """This shape in the one form that equal shapes share, or a ValidationError."""
        refuse(self.faults())
        if self.format:
            dtypes.require(
                f"with {self.format} weights, a", dtypes.BY_NAME[self.dtype], dtypes.FLOATS
            )
        else:
            b_dtype = self.b_dtype or self.dtype
            dtypes.result_type(dtypes.BY_NAME[self.dtype], dtypes.BY_NAME[b_dtype])
        m, n, k, batch = map(int, self.sizes)
        packed = bool(self.packed or self.format)
        return replace(
            self,
            m=m,
            n=n,
            k=k,
            batch=batch,
            b_dtype="" if self.b_dtype == self.dtype else self.b_dtype,
            packed=packed,
            b_order="row" if packed else self.b_order,
            half_math=bool(self.half_math) and self.dtype == "float16",
        )


ShapeLike = Shape | str | os.PathLike[str] | Sequence[int]
_FIELDS = tuple(item.name for item in fields(Shape))


def read_shapes(items: ShapeLike | Iterable[ShapeLike], **storage: Any) -> list[Shape]:
    """Shapes from `MxNxK[xBATCH]` texts, tuples and CSV files.

    `storage` sets other fields of every shape, in place of a file's columns. None leaves one alone.
    """
    if isinstance(items, (Shape, str, os.PathLike)) or not isinstance(items, Iterable):
        items = [items]
    listed: list[Any] = list(items)
    if listed and all(hasattr(item, "__index__") for item in listed):
        listed = [listed]
    for name in storage:
        refuse(choice_faults("option", name, _FIELDS[5:]))
    given = {name: value for name, value in storage.items() if value is not None}
    for name in given.keys() & {"dtype", "b_dtype"}:
        if not isinstance(given[name], str):
            given[name] = dtypes.NAMES[dtypes.require(name, given[name], dtypes.OPERANDS)]
    return [replace(shape, **given).checked() for item in listed for shape in _shapes_of(item)]


def write_shapes(path: str | os.PathLike[str], shapes: Iterable[Shape]) -> None:
    """Save shapes, without their names, as a CSV file that `read_shapes` reads."""
    rows = [_FIELDS, *map(astuple, shapes)]
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row[:4] + row[5:] for row in rows)


def _shapes_of(item: Any) -> list[Shape]:
    if isinstance(item, Shape):
        return [item]
    if isinstance(item, str) and _TYPED.fullmatch(item.strip()):
        return [_from_sizes(_split_typed(item), item)]
    if isinstance(item, (str, os.PathLike)):
        return _read_file(Path(item))
    if isinstance(item, Sequence) and len(item) in (3, 4):
        return [Shape(*item)]
    raise ValidationError(f"shape={item!r} is not supported; use (m, n, k) or (m, n, k, batch)")


def _split_typed(text: str) -> list[str]:
    return re.split(r"[\sx\N{MULTIPLICATION SIGN}]+", text.strip().lower())


def _from_sizes(cells: Sequence[str], shown: str) -> Shape:
    if len(cells) not in (3, 4):
        raise ValidationError(
            f"{shown[:60]!r} has {len(cells)} values; use M, N, K and an optional batch"
        )
    return _from_cells(dict(zip(SIZES, cells, strict=False)))


def _from_cells(cells: dict[str, str]) -> Shape:
    values: dict[str, Any] = {}
    for name, text in cells.items():
        if name in SIZES:
            if not (_NUMBER.fullmatch(text) and float(text).is_integer()):
                raise ValidationError(
                    f"{name}={text[:40]!r} is not supported; use a whole number from 1 to "
                    f"{MAX_SIZE}, without separators"
                )
            values[name] = int(float(text))
        elif name in ("packed", "half_math"):
            values[name] = _FLAGS.get(text.lower(), text)
        else:
            values[name] = text if name == "name" else text.lower()
    return Shape(**values).checked()


def _read_file(path: Path) -> list[Shape]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ValidationError(
            f"{str(path)[:200]!r} is neither a shape such as 128x768x768 (MxNxK or MxNxKxBATCH) "
            f"nor a CSV file that can be read: {getattr(error, 'strerror', error)}"
        ) from error
    if len(data) > MAX_FILE_BYTES:
        raise ValidationError(f"{path} is too large; the limit is {MAX_FILE_BYTES} bytes")
    text = data.decode(json.detect_encoding(data), "replace")
    if "\0" in text:
        raise ValidationError(f"{path} is not text; save it as CSV")
    try:
        tables = [list(_rows(text, separator)) for separator in ",;\t"]
    except csv.Error as error:
        raise ValidationError(f"{path} is not CSV: {error}") from error
    rows = max(tables, key=lambda table: sum(len(cells) >= 3 for _, cells in table))
    shapes = list(_parse_table(path, rows))
    if not shapes:
        raise ValidationError(f"{path} holds no shape; give rows of M,N,K or M,N,K,batch")
    return shapes


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with its line number and without trailing empty cells."""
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


def _is_remark(cells: list[str]) -> bool:
    if cells[0].startswith("#"):
        return len(cells) < 3 or not _CELL_ERROR.fullmatch(cells[0])
    return cells[0].lower().rstrip("s:") in ("total", "sum")


def _parse_table(path: Path, rows: list[tuple[int, list[str]]]) -> Iterator[Shape]:
    header = next(filter(None, (_header(cells) for _, cells in rows)), None)
    columns: list[str] | None = None
    started = False
    for line, cells in rows:
        try:
            if named := _header(cells):
                columns = named
                for name in _FIELDS:
                    if columns.count(name) > 1:
                        raise ValidationError(
                            f"{columns.count(name)} columns give {name}; keep one"
                        )
            elif _is_remark(cells):
                continue
            elif columns:
                yield _named_row(columns, cells)
                started = True
            elif started or (re.match(r"[-+]?\d", cells[0]) and (not header or len(cells) > 2)):
                sizes = _split_typed(cells[0]) if len(cells) == 1 else cells
                yield _from_sizes(sizes, ",".join(cells))
                started = True
            elif len(cells) > 2 and not header:
                raise ValidationError(
                    f"{','.join(cells)[:60]!r} is neither sizes nor a header; "
                    "name the columns m, n, k and batch"
                )
        except ValidationError as error:
            raise ValidationError(f"{path}, line {line}: {error}") from None


def _named_row(columns: list[str], cells: list[str]) -> Shape:
    if len(cells) > len(columns):
        raise ValidationError(f"the row has {len(cells)} values, but the header {len(columns)}")
    known = {name: text for name, text in zip(columns, cells, strict=False) if name in _FIELDS}
    return _from_cells(dict.fromkeys("mnk", "") | {k: v for k, v in known.items() if v})
