"""`clgemm db`."""

from pathlib import Path
from typing import Any

import click

from clgemm.cli import common
from clgemm.core.errors import ValidationError
from clgemm.device.discovery import all_devices, find_device, profile_of
from clgemm.device.profiles import NAMED_PROFILES
from clgemm.selection import database
from clgemm.selection.entries import Entry, Record


def _model(device: str | None) -> str | None:
    return None if device is None else profile_of(find_device(device)).model


@click.group()
def db() -> None:
    """Show and merge tuning entries. CLGEMM_TUNING_DB names the folder that holds yours."""


def _row(record: Record) -> list[str]:
    entry = Entry.from_record(record)
    if not entry:
        sizes = "x".join(str(record[name]) for name in "mnk")
        return [sizes, "", "", "", record["driver"], "not usable by this release"]
    storage = f"{entry.shape.storage}, calibration" if entry.calibration else entry.shape.storage
    figures = common.show_time(entry.seconds), f"{entry.speedup:.2f}x"
    return [str(entry.shape), storage, *figures, entry.driver, common.show_config(entry.config)]


@db.command("list")
@common.device_option
@common.json_option
def list_entries(device: str | None, as_json: bool) -> None:
    """Show your entries and those that ship with clgemm, for every device or one."""
    entries: list[dict[str, Any]] = []
    for path in database.all_files(_model(device)):
        try:
            model, records = database.read(path)
        except ValidationError as error:
            click.echo(f"Warning: {error}", err=True)
            continue
        entries += [{**record, "model": model, "file": str(path)} for record in records]
        if records and not as_json:
            click.echo(f"{common.printable(model)}: {path}")
            headers = "MxNxK", "operands", "time", "gain", "driver", "config"
            common.print_table(headers, map(_row, records), left=(*headers[:2], "driver", "config"))
            click.echo()
    if as_json:
        common.echo_json(entries)
    elif not entries:
        click.echo(f"No tuning entries. `clgemm tune` saves them in {database.user_folder()}")


@db.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@common.device_option
@common.json_option
def merge(files: tuple[Path, ...], device: str | None, as_json: bool) -> None:
    """Take in tuning FILES from other machines.

    A shape that both sides have keeps the entry with the larger gain, if that can run. With
    --device, a file for another model is refused.
    """
    devices = [*map(profile_of, all_devices()), *NAMED_PROFILES.values()]
    report = database.merge(files, _model(device), devices)
    if as_json:
        common.echo_json(report)
        return
    for row in report:
        click.echo("{file}: took {taken} of {entries} entries into {into}".format_map(row))
