"""Tuning files: one JSON file for each device model. docs/tuning.md gives the format."""

import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import resources
from operator import itemgetter
from pathlib import Path
from typing import Any

import platformdirs

from clgemm.core.checks import choice_faults
from clgemm.core.errors import Error, ValidationError, refuse
from clgemm.device.profiles import Profile
from clgemm.selection.atomic import write_whole
from clgemm.selection.entries import FIELDS, Entry, Record, family_of, migrated, record_faults

FORMAT = 2
MAX_FILE_BYTES = 2**26
LOCK_SECONDS = 60
SHIPPED = Path(str(resources.files("clgemm") / "tuning_db"))

# With the driver's family, what makes two records rivals for one place in a file.
_place = itemgetter(
    *("calibration", "dtype", "b_dtype", "orders", "packed", "half_math"),
    *("patches", "depthwise", "n", "k", "batch", "m"),
)


class TuningWarning(UserWarning):
    """A tuning file, or an entry of it, is ignored because it cannot be used."""


class Table:
    """One file's records, which become entries only when they are asked for."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._by_n: defaultdict[int, list[Record]] = defaultdict(list)
        self._entries: dict[int, Entry | None] = {}
        self.calibration: list[Record] = []
        for record in records:
            (self.calibration if record["calibration"] else self._by_n[record["n"]]).append(record)

    def tuned(self, n: int, ratio: float = 1) -> Iterator[Record]:
        """The records whose N is within a ratio of this one."""
        for other, records in self._by_n.items():
            if n / ratio <= other <= n * ratio:
                yield from records

    def entries(self, profile: Profile, records: Iterable[Record]) -> Iterator[Entry]:
        """Those of this table's records that were measured under this profile's kind of driver."""
        for record in records:
            if family_of(record["driver"]) in (None, profile.driver_family):
                if id(record) not in self._entries:
                    self._entries[id(record)] = Entry.from_record(record)
                if entry := self._entries[id(record)]:
                    yield entry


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


def all_files(model: str | None = None) -> list[Path]:
    """The tuning files in use, for one model or all: the user's, then those shipped."""
    pattern = file_name(model) if model else "*.json"
    return [path for folder in (user_folder(), SHIPPED) for path in sorted(folder.glob(pattern))]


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
        return Table(read(Path(path))[1])
    except ValidationError as error:
        warnings.warn(f"{error}. clgemm ignores it", TuningWarning, stacklevel=2)
        return Table([])


def read(path: Path) -> tuple[str, list[Record]]:
    """A file's model and records. One that is damaged or too new raises ValidationError."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise ValidationError(
                f"tuning file {path} must be a file of at most {MAX_FILE_BYTES} bytes"
            )
        data = path.read_bytes()
    except OSError as error:
        raise ValidationError(f"tuning file {path} cannot be read: {error.strerror}") from error
    try:
        document = json.loads(data)
        version = document.get("format") if isinstance(document, dict) else None
        if not (type(version) is int and version > FORMAT):
            return _contents(document, version)
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"tuning file {path} is damaged: {error}") from error
    raise ValidationError(
        f"tuning file {path} has format {version}, from a newer clgemm; "
        f"this one reads up to {FORMAT}"
    )


def _contents(document: Any, version: Any) -> tuple[str, list[Record]]:
    refuse(choice_faults("format", version, range(1, FORMAT + 1)))
    model, records = document.get("model"), document.get("entries")
    if not (type(model) is str and type(records) is list and {*map(type, records)} <= {dict}):
        raise ValidationError("it needs a model and a list of entries")
    if version == 1:
        records = [migrated(record) for record in records]
    refuse(record_faults(records))
    return model, records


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


@contextmanager
def _editing(path: Path, model: str) -> Iterator[defaultdict[Hashable, list[Record]]]:
    """A file's records by their places. The file is then either updated whole or unchanged."""
    path = Path(os.path.realpath(path))
    with locked(path):
        places: defaultdict[Hashable, list[Record]] = defaultdict(list)
        for record in held_records(path, model):
            places[_key(record)].append(record)
        yield places
        records = sorted((record for held in places.values() for record in held), key=_place)
        lines = ",\n".join(json.dumps(dict.fromkeys(FIELDS) | record) for record in records)
        text = f'{{"format": {FORMAT}, "model": {json.dumps(model)}, "entries": [\n{lines}\n]}}\n'
        if len(text) > MAX_FILE_BYTES:
            raise ValidationError(f"tuning file {path} would pass {MAX_FILE_BYTES} bytes")
        if records:
            write_whole(path, text.encode())


def _key(record: Record) -> Hashable:
    return _place(record), family_of(record["driver"])


def save(path: Path, model: str, records: Iterable[Record]) -> None:
    """Add new measurements. Each replaces those of its shape that its kind of driver would use."""
    with _editing(path, model) as places:
        for record in records:
            places.pop((_place(record), None), None)
            places[_key(record)] = [record]


def _gain(record: Record) -> float:
    return float(record["default_seconds"] / record["seconds"])


def _merge_records(path: Path, model: str, records: list[Record], device: Profile | None) -> int:
    """An entry gives way only to one that gains more and is known to be as usable."""

    def standing(record: Record) -> int:
        """0 if this release cannot read it, 1 if it can, and 2 if `device` can run it too."""
        entry = Entry.from_record(record)
        return 0 if entry is None else 1 + (device is not None and entry.runs_on(device))

    taken = 0
    with _editing(path, model) as places:
        for record in records:
            held, own = places[_key(record)], standing(record)
            if any(standing(old) > own for old in held):
                continue
            rivals = [old for old in held if standing(old) == own]
            if all(_gain(record) > _gain(old) for old in rivals):
                held[:] = [record, *(old for old in held if old not in rivals)]
                taken += 1
    return taken


def merge(
    sources: Iterable[Path], only: str | None = None, devices: Sequence[Profile] = ()
) -> list[Record]:
    """Take files from other machines into the user's folder, and say what each gave.

    Every file is read before any is written, so one bad file changes nothing. The first of
    `devices` that has a file's model judges whether its entries can run.
    """
    files = [(source, *read(source)) for source in sources]
    for source, model, _ in files:
        _require_model(source, model, only or model)
        held_records(user_folder() / file_name(model), model)
    report = []
    for source, model, records in files:
        target = user_folder() / file_name(model)
        device = next((d for d in devices if file_name(d.model) == target.name), None)
        counts = {"entries": len(records), "taken": _merge_records(target, model, records, device)}
        report.append({"file": str(source), "model": model, "into": str(target), **counts})
    return report
