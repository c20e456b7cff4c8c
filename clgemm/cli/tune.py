"""`clgemm tune`."""

import time
from pathlib import Path
from typing import Any

import click

from clgemm import tuner
from clgemm.cli import common
from clgemm.core.errors import Error, ValidationError
from clgemm.device.discovery import describe, profile_of
from clgemm.selection.shapes import Shape
from clgemm.tuner.session import Result
from clgemm.tuner.tuning import output_path

_INTERRUPTED = 130


def _json(result: Result) -> dict[str, Any]:
    config = result.config and result.config.to_dict()
    fields = {**result._asdict(), "config": config, "speedup": result.speedup}
    return fields | common.shape_json(result.shape)


def _gain(result: Result) -> str:
    return f"{result.speedup:.2f}x" if result.speedup else "-"


def _print(results: list[Result], path: Path) -> None:
    headers = "name", "MxNxK", "operands", "runs", "before", "after", "gain", "tried", "outcome"
    counted = any(result.shape.count != 1 for result in results)
    rows = [
        (
            *(result.shape.name[:40], str(result.shape), result.shape.storage),
            str(result.shape.count) if counted else "",
            *map(common.show_time, (result.default_seconds, result.seconds)),
            *(_gain(result), str(result.candidates), result.status),
        )
        for result in results
    ]
    common.print_table(headers, rows, left=(*headers[:3], "outcome"))
    statuses = [result.status for result in results]
    click.echo(f"\n{statuses.count('saved')} of {len(results)} saved in {path}")
    if any(result.candidates == 1 for result in results):
        click.echo("Where only 1 was tried, the default used up the time: give a longer --budget.")
    if "out of time" in statuses:
        click.echo("The time ran out: run the same command again for the rest.")
    if "done before" in statuses:
        click.echo("Use --force, or a longer --budget, to search again what was done before.")


@click.command()
@click.argument("shapes", nargs=-1)
@common.storage_options
@click.option("--budget", metavar="SECONDS", type=float, help="For each shape.  [default: 10]")
@click.option(
    "--time-limit",
    metavar="SECONDS",
    type=float,
    help="For all shapes together, the costliest first.  [default: none; 300 to calibrate]",
)
@click.option(
    "--output", type=click.Path(), help="Save to this file or folder, not the user's own."
)
@click.option("--force", is_flag=True, help="Search again the shapes that were done before.")
@common.device_option
@common.json_option
def tune(
    shapes: tuple[str, ...],
    budget: float | None,
    time_limit: float | None,
    output: str | None,
    force: bool,
    device: str | None,
    as_json: bool,
    **storage: Any,
) -> None:
    """Search for faster configs for SHAPES, and save those that are right and really faster.

    SHAPES may name a GGUF model. With no SHAPES, calibrate the device: shapes that nobody tuned
    then get faster too. Run that once on a new device.

    Ctrl-C keeps the shapes that are done, and the same command resumes.
    """
    for name in (name for name, value in storage.items() if value and not shapes):
        raise ValidationError(
            f"--{name.replace('_', '-')} applies to SHAPES; give some, or drop it"
        )
    listed = common.shapes_from(shapes, **storage) if shapes else None
    queue = common.queue_for(device)
    options: dict[str, Any] = {"budget": budget, "time_limit": time_limit, "output": output}
    done: dict[Shape, Result] = {}
    waiting: set[Shape] = set()
    interrupted, drawn = False, 0.0
    with common.progress_bar() as bar:
        task = bar.add_task("Starting", total=None)

        def show(result: Result, final: bool) -> None:
            nonlocal drawn
            name = f"{result.shape} {result.shape.storage}"
            text = f"{name}: {result.status}, {_gain(result)}, {result.candidates} tried"
            if result.status == "waiting":
                waiting.add(result.shape)
                bar.update(task, total=len(waiting))
                return
            if final:
                done[result.shape] = result
                bar.console.out(text, highlight=False)
            if final or time.monotonic() > drawn + 0.25:
                bar.update(task, description=text, completed=len(done), refresh=True)
                drawn = time.monotonic()

        try:
            tuner.tune(listed, force=force, queue=queue, progress=show, **options)
        except KeyboardInterrupt:
            interrupted = True
    results, path = list(done.values()), output_path(output, profile_of(queue.device).model)
    if as_json:
        rows = [_json(result) for result in results]
        common.echo_json({"device": describe(queue.device), "file": str(path), "results": rows})
    elif results:
        _print(results, path)
    for result in results:
        for failure in result.failures:
            text = failure if result.status == "failed" else f"skipped {failure.splitlines()[0]}"
            click.echo(f"{result.shape}: {text}", err=True)
    if interrupted:
        click.echo("Stopped. What was done is kept: run the same command to resume.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED)
    if failed := [str(result.shape) for result in results if result.status == "failed"]:
        raise Error(f"could not tune {', '.join(failed)}; `clgemm check` tests this device")
