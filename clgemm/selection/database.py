"""Tuning files: one JSON file for each device model. docs/tuning.md gives the format.

A file is written with one entry to a line, sorted, under a checksum. While the checksum holds, a
lookup bisects the lines and parses only those it needs. Any other file is parsed whole.
"""

import json
import math
import mmap
import os
import re
import warnings
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from clgemm.core.checks import choice_faults
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.errors import Error, ValidationError, refuse
from clgemm.selection.shapes import SIZES, Shape

FORMAT = 1
MAX_FILE_BYTES = 2**26
LOCK_SECONDS = 60
SHIPPED = Path(str(resources.files("clgemm") / "tuning_db"))

# What, besides its sizes, a product must share with an entry.
_KIND = {"dtype": str, "b_dtype": str, "orders": str, "packed": bool, "half_math": bool}
_NUMBER = (int, float)
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(SIZES, int),
    **_KIND,
    **{"config": dict, "seconds": _NUMBER, "default_seconds": _NUMBER, "driver": str},
}
_LINE = re.compile(rb'\{"m": (\d+), "n": (\d+), "k": (\d+), "batch": (\d+), (.*?), "config"')

Data = bytes | mmap.mmap
Record = dict[str, Any]  # an entry as the file holds it, with any fields a later release adds
Key = tuple[bytes, int, int, int, int]  # kind, n, k, batch, m: one weight's entries are adjacent


class TuningWarning(UserWarning):
    """A tuning file is ignored because it cannot be read."""


def brief(config: GemmConfig) -> dict[str, Any]:
    """The kernel, body and block, then the other fields that are not at their defaults."""
    fields, plain = config.to_dict(), GemmConfig().to_dict()
    head = {name: fields[name] for name in ("kernel", "body", "m0", "n0", "k0")}
    return head | {name: value for name, value in fields.items() if value != plain[name]}


class Entry(NamedTuple):
    """A config, and how it measured against the heuristic's."""

    shape: Shape
    config: GemmConfig
    seconds: float
    default_seconds: float
    driver: str
    budget: float = 0.0  # the seconds that the search was given

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    def to_record(self) -> Record:
        shape = self.shape
        orders = f"{shape.a_order} {shape.b_order} {shape.out_order}"
        kind = shape.dtype, shape.b_dtype or shape.dtype, orders, shape.packed, shape.half_math
        return {
            **dict(zip((*SIZES, *_KIND), (*shape.sizes, *kind), strict=True)),
            "config": brief(self.config),
            "seconds": float(f"{self.seconds:.4g}"),
            "default_seconds": float(f"{self.default_seconds:.4g}"),
            "driver": self.driver,
            "budget": self.budget,
        }

    @classmethod
    def from_record(cls, record: Record) -> "Entry | None":
        """None if this release cannot run it. Such a record stays in its file."""
        try:
            a_order, b_order, out_order = record["orders"].split()
            plain = {name: record[name] for name in (*SIZES, *_KIND) if name != "orders"}
            shape = Shape(a_order=a_order, b_order=b_order, out_order=out_order, **plain).checked()
            config = GemmConfig.from_dict(record["config"])
            measured = record["seconds"], record["default_seconds"], record["driver"]
            return cls(shape, config, *measured, float(record.get("budget", 0)))
        except (ValueError, TypeError, OverflowError):
            return None


@lru_cache(maxsize=256)
def _kind(*values: Any) -> bytes:
    return json.dumps(dict(zip(_KIND, values, strict=True)))[1:-1].encode()


def _record_key(record: Record) -> Key:
    kind = _kind(*(record[name] for name in _KIND))
    return kind, record["n"], record["k"], record["batch"], record["m"]


def _problem_key(problem: Problem) -> Key:
    packed = problem.packed is not None
    orders = f"{problem.a_order} {'row' if packed else problem.b_order} {problem.out_order}"
    kind = _kind(problem.dtype, problem.b_dtype, orders, packed, problem.half_math)
    return kind, problem.n, problem.k, problem.batch, problem.m


class Table:
    """The sorted lines of one file, known by their offsets: even splitting them takes too long."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.first = data.find(b"\n", data.find(b"\n") + 1) + 1
        self.end = data.rfind(b"]")
        self.key = lru_cache(maxsize=4096)(self._key)
        self.entry = lru_cache(maxsize=1024)(self._entry)

    def _line_at(self, offset: int) -> int:
        return self.data.rfind(b"\n", 0, offset) + 1

    def _key(self, offset: int) -> Key:
        match: Any = _LINE.match(self.data, self._line_at(offset))
        m, n, k, batch, kind = match.groups()
        return kind, int(n), int(k), int(batch), int(m)

    def _entry(self, line: int) -> Entry | None:
        text = self.data[line : self.data.find(b"\n", line)]
        return Entry.from_record(json.loads(text.rstrip(b",")))

    def _position(self, key: tuple[Any, ...]) -> int:
        return bisect_left(range(self.end), key, self.first, key=self.key)

    def _onwards(self, line: int) -> Iterator[int]:
        while line < self.end:
            yield line
            line = self.data.find(b"\n", line) + 1

    def _backwards(self, line: int) -> Iterator[int]:
        while line > self.first:
            yield (line := self._line_at(line - 1))

    def near(self, problem: Problem, limit: float, reach: int = 12) -> list[tuple[float, Entry]]:
        """The closest few entries of this problem's kind, with their distances, nearest first.

        The distance is the product of the ratios of the four sizes, so 1 is the same shape.
        """
        key = _problem_key(problem)
        at, found = self._position(key), []
        for side in (self._onwards(at), self._backwards(at)):
            for line in islice(side, reach):
                other = self.key(line)
                if other[0] != key[0] or not key[1] / limit <= other[1] <= key[1] * limit:
                    break
                distance = 1.0
                for ours, theirs in zip(key[1:], other[1:], strict=True):
                    distance *= ours / theirs if ours > theirs else theirs / ours
                if distance <= limit:
                    found.append((distance, line))
        return [(d, entry) for d, line in sorted(found)[:3] if (entry := self.entry(line))]

    def packed(self, n: int, k: int, b_dtype: str, batch: int, reach: int = 16) -> list[Entry]:
        """Entries that multiply by one packed B, whatever their A."""
        found = []
        for kind in self._packed_kinds:
            if b'"b_dtype": %s' % json.dumps(b_dtype).encode() in kind:
                weight = kind, n, k, batch
                lines = islice(self._onwards(self._position(weight)), reach)
                found += [self.entry(line) for line in lines if self.key(line)[:4] == weight]
        return list(filter(None, found))

    @cached_property
    def _packed_kinds(self) -> list[bytes]:
        kinds, line = [], self.first
        while line < self.end:
            kinds.append(self.key(line)[0])
            line = self._position((kinds[-1], math.inf))
        return [kind for kind in kinds if b'"packed": true' in kind]


def user_folder() -> Path:
    return _folder(os.environ.get("CLGEMM_TUNING_DB"))


@lru_cache(maxsize=8)
def _folder(named: str | None) -> Path:
    return Path(os.path.expanduser(named)) if named else platformdirs.user_data_path("clgemm")


def file_name(model: str) -> str:
    return f"{'-'.join(re.findall('[a-z0-9]+', model.lower()))[:120] or 'device'}.json"


def paths(model: str) -> tuple[str, ...]:
    """Where a model's entries are: the user's file, then the one shipped."""
    return _paths(user_folder(), model)


@lru_cache(maxsize=32)
def _paths(folder: Path, model: str) -> tuple[str, ...]:
    return tuple(str(place / file_name(model)) for place in (folder, SHIPPED))


def tables(files: Iterable[str]) -> Iterator[Table]:
    """The files that exist, as they are on disk now. One that cannot be read is empty."""
    for path in files:
        try:
            status = os.stat(path)
        except OSError:
            continue
        yield _table(path, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _table(path: str, *version: int) -> Table:
    try:
        data = _read_bytes(Path(path))
        start = data.find(b"\n") + 1
        if data[:start] != _opening(memoryview(data)[start:]):
            data = _render(*_parse(path, data[:]))
    except ValidationError as error:
        warnings.warn(f"{error}. clgemm ignores it", TuningWarning, stacklevel=2)
        data = _render("", [])
    return Table(data)


def read(path: Path) -> tuple[str, list[Record]]:
    """A file's model and records. One that is damaged or too new raises ValidationError."""
    return _parse(path, _read_bytes(path)[:])


def _read_bytes(path: Path) -> Data:
    try:
        size = path.stat().st_size
        if not path.is_file() or size > MAX_FILE_BYTES:
            raise ValidationError(
                f"tuning file {path} must be a file of at most {MAX_FILE_BYTES} bytes"
            )
        with path.open("rb") as file:
            if size < 2**20:
                return file.read()
            # Copying 10,000 entries would take twice as long as checking their sum.
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ValidationError(f"tuning file {path} cannot be read: {error.strerror}") from error


def _parse(path: Path | str, data: bytes) -> tuple[str, list[Record]]:
    try:
        document = json.loads(data)
        version = document.get("format") if isinstance(document, dict) else None
        newer = type(version) is int and version > FORMAT
        if not newer:
            refuse(choice_faults("format", version, (FORMAT,)))
            refuse(_faults(document))
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"tuning file {path} is damaged: {error}") from error
    if newer:
        raise ValidationError(
            f"tuning file {path} has format {version}, from a newer clgemm; this one reads {FORMAT}"
        )
    return document["model"], document["entries"]


def _faults(document: dict[str, Any]) -> Iterator[str]:
    if not (isinstance(document.get("model"), str) and isinstance(document.get("entries"), list)):
        yield "it needs a model and a list of entries"
    for number, record in enumerate(document["entries"], 1):
        for name, kind in _FIELDS.items():
            value: Any = record.get(name) if isinstance(record, dict) else None
            counts = kind in (int, _NUMBER)
            if not isinstance(value, kind) or (counts and (value is True or not 0 < value < 1e12)):
                yield f"entry {number} has {name}={value!r:.60}"


def _opening(body: bytes | memoryview) -> bytes:
    return b'{"format": %d, "checksum": "%08x",\n' % (FORMAT, zlib.crc32(body))


def _render(model: str, records: Iterable[Record]) -> bytes:
    ordered = ({**dict.fromkeys(_FIELDS), **record} for record in sorted(records, key=_record_key))
    lines = ",\n".join(map(json.dumps, ordered))
    body = f'"model": {json.dumps(model)}, "entries": [\n{lines}{lines and chr(10)}]}}\n'.encode()
    return _opening(body) + body


def held_records(path: Path, model: str) -> list[Record]:
    """What a file that is about to be added to holds. Another model's file is refused."""
    if not os.path.lexists(path):
        return []
    try:
        owner, records = read(path)
    except ValidationError as error:
        raise ValidationError(f"{error}. It is left as it is; move it away to start anew") from None
    _require_model(path, owner, model)
    return records


def _require_model(path: Path, owner: str, model: str) -> None:
    if file_name(owner) != file_name(model):
        raise ValidationError(f"tuning file {path} is for {owner!r}, not {model!r}; use another")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers away from a tuning file. Readers need no lock."""
    import filelock  # Slow to import, and a multiply never needs it.

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock"), timeout=LOCK_SECONDS):
            yield
    except OSError as error:
        raise Error(f"cannot write tuning file {path}: {error.strerror or error}") from error


def save(path: Path, model: str, records: Iterable[Record], replace: bool = True) -> int:
    """Add records to a file, and count those taken. The file is either updated whole or unchanged.

    Without `replace`, a shape keeps whichever of its two entries gains more over the default.
    """
    path = Path(os.path.realpath(path))
    with locked(path):
        held = {_record_key(record): record for record in held_records(path, model)}
        taken = 0
        for record in records:
            key = _record_key(record)
            if replace or key not in held or _gain(record) > _gain(held[key]):
                held[key] = record
                taken += 1
        if held:
            _write(path, _render(model, held.values()))
    return taken


def _gain(record: Record) -> float:
    return math.log(record["default_seconds"]) - math.log(record["seconds"])


def _write(path: Path, data: bytes) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise ValidationError(f"tuning file {path} would pass the limit of {MAX_FILE_BYTES} bytes")
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def merge(sources: Iterable[Path], only: str | None = None) -> list[Record]:
    """Take files from other machines into the user's folder, and say what each gave.

    Every file is read before any is written, so one bad file changes nothing.
    """
    files = [(source, *read(source)) for source in sources]
    for source, model, _ in files:
        _require_model(source, model, only or model)
        held_records(user_folder() / file_name(model), model)
    report = []
    for source, model, records in files:
        target = user_folder() / file_name(model)
        taken = save(target, model, records, replace=False)
        counts = {"entries": len(records), "taken": taken}
        report.append({"file": str(source), "model": model, "into": str(target), **counts})
    return report


def all_files(model: str | None = None) -> list[Path]:
    """The tuning files in use, for one model or all: the user's, then those shipped."""
    pattern = file_name(model) if model else "*.json"
    return [path for folder in (user_folder(), SHIPPED) for path in sorted(folder.glob(pattern))]
