"""Writes a Llama as a GGUF file."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np


def write(
    path: Path,
    settings: dict[str, Any],
    tensors: Iterable[tuple[str, np.ndarray]],
    format_of: Callable[[str], str],
) -> None:
    """Each matrix is rounded to `format_of(name)`, and vectors stay float32."""
    writer = gguf.GGUFWriter(None, settings.get("general.architecture", "llama"))
    for key, value in settings.items():
        if type(value) is int:  # llama.cpp takes no signed count.
            writer.add_uint32(key, value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors:
        kind = gguf.GGMLQuantizationType[format_of(name).upper() if values.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(values.astype(np.float32), kind), raw_dtype=kind)
    # An interrupted run must not leave half of a file under the final name.
    with TemporaryDirectory(dir=path.parent) as folder:
        writer.write_header_to_file(Path(folder, path.name))
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        Path(folder, path.name).replace(path)
