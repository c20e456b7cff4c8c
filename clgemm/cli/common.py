"""The options, tables and error handling that the commands share."""

import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

import click
import pyopencl as cl
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from clgemm.core.config import GemmConfig
from clgemm.core.errors import Error
from clgemm.device.discovery import find_device, open_queue
from clgemm.selection.entries import brief
from clgemm.selection.shape import FORMATS, TYPES, Shape
from clgemm.selection.shapes import SkippedShapeWarning, read_shapes

Command = TypeVar("Command", bound=Callable[..., Any])

device_option = click.option(
    "--device", metavar="DEVICE", help="An index from `clgemm devices`, or part of a name."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")


class Group(click.Group):
    """Prints clgemm's errors and warnings as plain lines, and fails at the end if it skipped."""

    def invoke(self, ctx: click.Context) -> Any:
        skipped = []

        def show(message: Warning | str, *_: object) -> None:
            click.echo(f"Warning: {printable(str(message))}", err=True)
            if isinstance(message, SkippedShapeWarning):
                skipped.append(message)

        with warnings.catch_warnings():
            warnings.simplefilter("always", SkippedShapeWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            try:
                super().invoke(ctx)
            except (Error, cl.Error) as error:
                raise click.ClickException(str(error)) from error
            except MemoryError as error:
                raise click.ClickException("out of memory; use a smaller shape") from error
        if skipped:
            raise click.ClickException(f"{len(skipped)} of the shapes were skipped; see above")


def storage_options(command: Command) -> Command:
    """How the operands are stored. Each option overrides a column of a shape file."""
    types, weights = (click.Choice(c, case_sensitive=False) for c in (TYPES, TYPES + FORMATS))
    for option in (
        click.option("--half-math", is_flag=True, help="float16 with mixed_precision=False."),
        click.option("--transpose-b", is_flag=True, help="B is the transpose of an [N, K] array."),
        click.option("--packed", is_flag=True, help="B is packed beforehand, as weights are."),
        click.option("--b-dtype", type=weights, help="B's type or format, if it is not A's."),
        click.option("--dtype", type=types, help="The operands' type.  [default: float32]"),
    ):
        command = option(command)
    return command


def shapes_from(items: Sequence[Any], transpose_b: bool, **storage: Any) -> list[Shape]:
    given = {name: value or None for name, value in storage.items()}
    return read_shapes(items, b_order="column" if transpose_b else None, **given)


def queue_for(device: str | None) -> cl.CommandQueue:
    return open_queue(find_device(device))


def shape_json(shape: Shape) -> dict[str, Any]:
    return {"shape": str(shape), **asdict(replace(shape, b_dtype=shape.b_dtype or shape.dtype))}


def echo_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def show_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def show_config(config: GemmConfig | None) -> str:
    """The fields that are not at their defaults, after the kernel, the body and the block."""
    if config is None:
        return ""
    fields = brief(config)
    head = "{} {} {}x{}x{}".format(*(fields.pop(k) for k in ("kernel", "body", "m0", "n0", "k0")))
    words = (name if value is True else f"{name}={value}" for name, value in fields.items())
    return " ".join([head, *(word.replace(" ", "") for word in words)])


def printable(text: str) -> str:
    """Text from a user's file, which must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[str]) -> None:
    """Columns named in `left` are text and the others figures. Empty ones are left out."""
    cells = [[printable(cell) for cell in row] for row in rows]
    shown = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    widths = {i: max(cell_len(row[i]) for row in (headers, *cells)) + 2 for i in shown}
    # On a narrow terminal the names go. A figure is never cut short to fit.
    console = Console()
    if console.is_terminal and sum(widths.values()) > console.width and headers[0] == "name":
        widths.pop(0, None)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in widths:
        table.add_column(headers[index], justify="left" if headers[index] in left else "right")
    for row in cells:
        table.add_row(*(Text(row[index]) for index in widths))
    console.width = sum(widths.values()) + len(widths)
    console.print(table)


def progress_bar() -> Progress:
    """On stderr, and drawn only on request: a drawing thread would disturb the timings."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    return Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
