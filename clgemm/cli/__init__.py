"""The `clgemm` command. It parses and prints; the work is done elsewhere."""

import click

from clgemm.cli.bench import bench
from clgemm.cli.check import check
from clgemm.cli.common import Group
from clgemm.cli.db import db
from clgemm.cli.devices import devices
from clgemm.cli.explain import explain
from clgemm.cli.tune import tune


@click.group(
    cls=Group,
    commands=[bench, check, db, devices, explain, tune],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="clgemm")
def main() -> None:
    """Fast, verified matrix multiplication through OpenCL.

    A shape is MxNxK, MxNxKxBATCH, a CSV file of them, or a GGUF model.
    """
