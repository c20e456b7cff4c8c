"""The files of the embedded driver: Intel's CPU runtime, which pip installs with clgemm."""

import os
import re
import shutil
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_LIBRARY = "libintelocl.so"


@cache
def embedded_driver() -> Path | None:
    """Its library, if it is installed."""
    try:
        package = metadata.distribution("intel-opencl-rt")
    except metadata.PackageNotFoundError:
        return None
    listed = [str(file) for file in package.files or () if file.name == _LIBRARY]
    # `pip install --target` moves it from where the package's record says.
    places = (Path(str(package.locate_file(file))) for file in (*listed, f"lib/{_LIBRARY}"))
    return next((place.resolve() for place in places if place.is_file()), None)


def is_loadable(path: Path) -> bool:
    """The driver misreads its own path if that has a space, and the loader splits at colons."""
    return not re.search(r"[\s:]", str(path))


def mirror(library: Path, parent: Path) -> Path:
    """The library, in a folder under `parent` that links to the files beside it."""
    status = library.stat()
    key = zlib.crc32(repr((library, status.st_size, status.st_mtime_ns)).encode())
    folder = parent / f"driver-{key:08x}"
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            draft = Path(scratch, folder.name)
            draft.mkdir()
            for file in set(library.parent.iterdir()) - {library}:
                (draft / file.name).symlink_to(file)
            # The driver would see through a symbolic link to itself.
            try:
                os.link(library, draft / library.name)
            except OSError:
                shutil.copy(library, draft)
            with suppress(OSError):  # Another process was quicker.
                draft.rename(folder)
    return folder / library.name
