"""Writing a file so that a failure leaves the old one."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path`, or the file that it links to, in one step."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
