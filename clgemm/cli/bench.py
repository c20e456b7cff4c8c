"""`clgemm bench`."""

from pathlib import Path
from typing import Any

import click

from clgemm.bench import clblast
from clgemm.bench.compare import (
    MODEL_SHAPES,
    OURS,
    PEERS,
    Comparison,
    compare,
    is_machine_busy,
    prebuild_clblast,
    summary,
)
from clgemm.bench.plot import require_plot, save_plot
from clgemm.bench.workload import require_room
from clgemm.cli import common
from clgemm.core.checks import choice_faults
from clgemm.core.errors import Error, refuse
from clgemm.device.discovery import describe

_NAMES = {"numpy": "NumPy", "clblast": "CLBlast"}


def _peers(against: str | None) -> list[str]:
    if against is None:
        return [peer for peer in PEERS if peer != "clblast" or clblast.is_installed()]
    named = dict.fromkeys(word.strip().lower() for word in against.split(",") if word.strip())
    for name in named:
        refuse(choice_faults("against", name, (*PEERS, "none")))
    if "clblast" in named and not clblast.is_installed():
        raise Error(clblast.MISSING)
    return [name for name in named if name != "none"]


def _json(row: Comparison) -> dict[str, Any]:
    peers = {
        peer: {"seconds": row.seconds[peer], "gflops": row.gflops(peer), "speedup": speedup}
        for peer, speedup in row.speedups.items()
    }
    ours = {"seconds": row.seconds[OURS], "gflops": row.gflops(), "verified": not row.fault}
    return {
        **common.shape_json(row.shape),
        **ours,
        "fault": row.fault,
        "peers": peers,
        "notes": row.notes,
    }


def _print(rows: list[Comparison], peers: list[str]) -> None:
    storages = {row.shape.storage for row in rows}
    headers = ["name", "MxNxK", "operands", "time", "GFLOPS"]
    headers += [header for peer in peers for header in (_NAMES[peer], f"vs {_NAMES[peer]}")]
    lines = []
    for row in rows:
        line = [row.shape.name[:40], str(row.shape), row.shape.storage if len(storages) > 1 else ""]
        line += [common.show_time(row.seconds[OURS]), f"{row.gflops():.1f}"]
        for peer in peers:
            ran = peer in row.speedups
            line += [f"{row.gflops(peer):.1f}", f"{row.speedups[peer]:.2f}x"] if ran else ["-", "-"]
        lines.append([*line, "WRONG" if row.fault else "ok"])
    common.print_table([*headers, "result"], lines, left=(*headers[:3], "result"))
    click.echo(f"\n{' and '.join(sorted(storages))}; whole calls, checked against float64.")
    for peer, means in summary(rows).items():
        figures = ", ".join(f"{mean:.2f}x on {group}" for group, mean in means.items())
        click.echo(f"Against {_NAMES[peer]}: {figures} (geometric means).")
    for peer in peers:
        if notes := sorted({row.notes[peer] for row in rows if peer in row.notes}):
            click.echo(f"{_NAMES[peer]}: {'; '.join(notes)}.")


@click.command()
@click.argument("shapes", nargs=-1)
@common.storage_options
@click.option("--against", metavar="PEERS", help="numpy, clblast, both with a comma, or none.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Save a bar chart.")
@common.device_option
@common.json_option
def bench(
    shapes: tuple[str, ...],
    against: str | None,
    plot: Path | None,
    device: str | None,
    as_json: bool,
    **storage: Any,
) -> None:
    """Multiply, verify and time SHAPES beside NumPy and CLBlast.

    With no shapes, a short set from real models. Each peer's column is its GFLOPS.
    """
    listed, peers = common.shapes_from(shapes or [MODEL_SHAPES], **storage), _peers(against)
    if plot:
        require_plot(plot, len(listed))
    queue = common.queue_for(device)
    for shape in listed:
        require_room(shape, queue.device)
    if not as_json:
        click.echo(f"{describe(queue.device)}\n")
    if is_machine_busy():
        click.echo("Other work is using every core, which distorts these figures.\n", err=True)
    rows = []
    with common.progress_bar() as bar:
        task = bar.add_task("Compiling CLBlast, which is slow the first time", total=len(listed))
        if "clblast" in peers:
            prebuild_clblast(listed, queue.device)
        for done, shape in enumerate(listed):
            bar.update(task, description=str(shape), completed=done, refresh=True)
            rows.append(compare(shape, queue, peers))
    if as_json:
        results = [_json(row) for row in rows]
        common.echo_json(
            {"device": describe(queue.device), "results": results, "means": summary(rows)}
        )
    else:
        _print(rows, peers)
        if against is None and not clblast.is_installed():
            click.echo(f"{clblast.MISSING}.")
    if plot:
        save_plot(plot, rows, describe(queue.device))
    if wrong := [f"{row.shape}: {row.fault}" for row in rows if row.fault]:
        raise Error("wrong results; please report them with `clgemm check`\n" + "\n".join(wrong))
