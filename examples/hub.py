"""A model's files, from the Hugging Face hub or from a folder."""

import json
from pathlib import Path

import click
import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, bfloat16.
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def fetch(model, name):
    """The path of one file. `model` is a folder, or else a name on the hub."""
    try:
        if Path(model).is_dir():
            return str(Path(model, name).resolve(strict=True))
        return hf_hub_download(model, name)
    except (OSError, ValueError) as error:
        raise click.ClickException(f"cannot get {name} of {model}: {error}") from error


def read_config(model):
    return json.loads(Path(fetch(model, "config.json")).read_bytes())


def load(model, **expected):
    """The config and the weights, unless the config differs from what the example implements."""
    config = read_config(model)
    for field, value in expected.items():
        if config.get(field) != value:
            raise click.ClickException(
                f"{model} has {field}={config.get(field)!r}; this example needs {value!r}"
            )
    return config, load_file(fetch(model, "model.safetensors"))
