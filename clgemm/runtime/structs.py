"""Kernels' struct arguments, packed by field name from their definitions in cl_kernels/."""

import re
import struct
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from clgemm.runtime.sources import read_kernel

_CODES = {"int": "i", "uint": "I", "float": "f"}
_FIELD_BYTES = 4


class Origin(NamedTuple):
    """An offset in a struct, which has to follow its operand when that moves in its buffer."""

    buffer: str
    position: int  # of the field, in bytes
    offset: int  # as it was planned
    unit: int  # the bytes that one step of it covers


class Packed(NamedTuple):
    data: bytes
    origins: tuple[Origin, ...] = ()


class _Field(NamedTuple):
    values: slice  # its place among the struct's numbers
    read: Callable[[Any], tuple[Any, ...]] | None  # gives a nested struct's numbers
    is_view: bool


@cache
def _definitions(file: str) -> dict[str, list[tuple[str, str]]]:
    """The type and the name of each field, for each struct in a file."""
    text = re.sub(r"//.*", "", read_kernel(file))
    return {
        name: [
            (kind, field.strip())
            for kind, fields in re.findall(r"(\w+) ([\w, ]+);", body)
            for field in fields.split(",")
        ]
        for body, name in re.findall(r"typedef struct \{([^}]*)\} (\w+);", text)
    }


class Struct:
    """A struct of ints, floats and structs of those, as cl_kernels/.../FILE.cl defines it."""

    def __init__(self, file: str, name: str) -> None:
        known = _definitions("arguments") | _definitions(file)
        self._fields: dict[str, _Field] = {}
        self._codes = ""
        for kind, field in known[name]:
            members, start = known.get(kind, [(kind, "")]), len(self._codes)
            read = attrgetter(*(member for _, member in members)) if kind in known else None
            self._codes += "".join(_CODES[scalar] for scalar, _ in members)
            self._fields[field] = _Field(slice(start, len(self._codes)), read, kind == "view_t")
        self._pack = struct.Struct(self._codes).pack

    def pack(self, **fields: Any) -> Packed:
        """A field that is left out is zero. A struct is given as an object with its fields.

        A view_t also has the name of its `slot`, and the `unit` of its offset.
        """
        values, origins = [0] * len(self._codes), []
        for name, value in fields.items():
            place, read, is_view = self._fields[name]
            if read is None:
                values[place.start] = value
            elif not is_view:
                values[place] = read(value)
            elif value.slot:
                values[place], position = read(value), _FIELD_BYTES * place.start
                origins.append(Origin(value.slot, position, value.offset, value.unit))
        return Packed(self._pack(*values), tuple(origins))

    def part(self, first: str, last: str) -> tuple[slice, Callable[..., bytes]]:
        """Where a run of fields lies, and a function that packs their values, given in order."""
        start, stop = self._fields[first].values.start, self._fields[last].values.stop
        place = slice(_FIELD_BYTES * start, _FIELD_BYTES * stop)
        return place, struct.Struct(self._codes[start:stop]).pack
