"""`tune`: of a list of shapes, of a recorded network, or with neither, of the device."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from clgemm.api.command_buffer import CommandBuffer
from clgemm.bench.workload import require_room
from clgemm.core.checks import record_faults, scalar
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError, refuse
from clgemm.device.discovery import default_queue, profile_of
from clgemm.runtime.engine import forget_plans
from clgemm.selection import choice, database
from clgemm.selection.entries import Entry
from clgemm.selection.shape import Shape
from clgemm.selection.shapes import ShapeLike, read_shapes, usable_shapes
from clgemm.tuner import calibration
from clgemm.tuner.agenda import Task, folded, grouped
from clgemm.tuner.child import is_cpu
from clgemm.tuner.network import Network, require_products
from clgemm.tuner.problems import problem_for
from clgemm.tuner.session import Progress, Result, Session
from clgemm.tuner.worker import Worker

DEFAULT_BUDGET = 10.0
MAX_SECONDS = 86_400.0


class Results(list[Result]):
    """A result for each shape: in the order of a list, or of their cost in a network."""

    # For a command buffer, the measured seconds of one run: before the tuning, and after it.
    seconds_before: float | None = None
    seconds: float | None = None

    @property
    def speedup(self) -> float | None:
        return self.seconds and self.seconds_before and self.seconds_before / self.seconds


def output_path(output: str | os.PathLike[str] | None, model: str) -> Path:
    path = database.user_folder() if output is None else Path(output)
    is_folder = output is None or path.is_dir() or os.fspath(output).endswith(("/", os.sep))
    return path / database.file_name(model) if is_folder else path


def _seconds(name: str, value: Any) -> float:
    seconds = scalar(name, value)
    if not 0 < seconds <= MAX_SECONDS:
        raise ValidationError(f"{name}={seconds} is not supported; use over 0 to {MAX_SECONDS:g} s")
    return seconds


def _listed_tasks(shapes: list[Shape], device: cl.Device) -> list[Task]:
    def planned(shape: Shape) -> Task:
        require_room(shape, device)
        with choice.using(()):
            problem = problem_for(profile_of(device), shape)
        return Task.estimated(Shape.of(problem, shape.name, shape.count))

    if not shapes:
        raise ValidationError("shapes is empty; give at least one, such as '128x768x768'")
    tasks = usable_shapes(shapes, planned)
    places = {task.shape: place for place, task in reversed(list(enumerate(tasks)))}
    return sorted(folded(tasks), key=lambda task: places[task.shape])


def tune(
    shapes: ShapeLike | Iterable[ShapeLike] | CommandBuffer | None = None,
    *,
    dtype: Any = None,
    b_dtype: Any = None,
    packed: bool | None = None,
    budget: float | None = None,
    time_limit: float | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    start: GemmConfig | None = None,
    queue: cl.CommandQueue | None = None,
    progress: Progress | None = None,
) -> Results:
    """Search for faster configs, and save them for later calls.

    `shapes` are `MxNxK[xBATCH]` texts, tuples, `Shape`s, CSV files or GGUF files, to all of which
    `dtype`, `b_dtype` and `packed` apply. A `CommandBuffer` is tuned as a whole, on copies of its
    arrays. With none, the device is calibrated.

    A shape gets `budget` seconds, 10 by default, and all of them together `time_limit`. Entries go
    to the user's tuning folder, or to `output`, a file or a folder. Shapes searched before for as
    long are skipped, unless `force` is set. `start` is a config to search from in place of the
    heuristic's. `progress` is given a shape's result so far, and whether it is final.
    """
    storage = {"dtype": dtype, "b_dtype": b_dtype, "packed": packed}
    if shapes is None or isinstance(shapes, CommandBuffer):
        for name in (name for name, value in storage.items() if value is not None):
            raise ValidationError(f"{name}={storage[name]!r} applies only to a list of shapes")
    if shapes is None and budget is None:
        budget, time_limit = MAX_SECONDS, calibration.SECONDS if time_limit is None else time_limit
    budget = _seconds("budget", DEFAULT_BUDGET if budget is None else budget)
    time_limit = None if time_limit is None else _seconds("time_limit", time_limit)
    if start is not None:
        refuse(record_faults("start", start, GemmConfig))
    if not isinstance(output, str | os.PathLike | None):
        raise ValidationError(f"output={output!r} is not supported; use a path")
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise ValidationError(f"queue={queue!r} is not supported; use a pyopencl.CommandQueue")
    queue = shapes.queue if isinstance(shapes, CommandBuffer) else queue
    device = (queue or default_queue()).device
    profile = profile_of(device)
    groups = calibration.calibration_groups()
    tasks = [task for group in groups for task in group]
    if isinstance(shapes, CommandBuffer):
        require_products(shapes)
    elif shapes is not None:
        tasks = _listed_tasks(read_shapes(shapes, **storage), device)
        groups = grouped(tasks)
    path = output_path(output, profile.model)
    with database.locked(path):  # Refuse now a file that could not be saved later.
        database.held_records(path, profile.model)
    # A file for elsewhere must stand alone, whatever this machine has saved.
    sources = database.paths(profile.model) if output is None else (str(path),)
    journal = database.user_folder() / "searched" / database.file_name(profile.model)
    on_cpu, report = is_cpu(device), progress or (lambda *_: None)
    with Worker(device) as worker:
        session = Session(worker, profile, on_cpu, path, sources, report, force, start, journal)
        if isinstance(shapes, CommandBuffer):
            return _tune_network(shapes, session, budget, time_limit)
        session.run(groups, budget, time_limit)
    return Results(session.results[task.shape] for task in tasks)


def _tune_network(
    commands: CommandBuffer, session: Session, budget: float, limit: float | None
) -> Results:
    """Winners wait in a draft, and are saved only if the whole network is faster with them."""
    model, results = session.profile.model, Results()
    with tempfile.TemporaryDirectory() as folder, choice.using(session.sources):
        network, draft = Network(commands), Path(folder) / "draft.json"
        tasks, minor = network.tasks()
        trial = replace(
            session,
            path=draft,
            sources=(str(draft), *session.sources),
            progress=lambda result, _: session.progress(result, False),
            journal=None,
            force=True,
        )
        trial.run(grouped(tasks), budget, limit)
        session.worker.child.stop()
        winners = filter(None, map(Entry.from_record, database.held_records(draft, model)))
        verdict = network.judge(list(winners), session.sources, Path(folder))
    if verdict.entries:
        database.save(session.path, model, [entry.to_record() for entry in verdict.entries])
        forget_plans()
    for result in trial.results.values():
        if result.status == "saved" and all(e.shape != result.shape for e in verdict.entries):
            result = result._replace(status="no gain in the network")
        results.append(result)
    results += [Result(task.shape, "too cheap to tune") for task in minor]
    results.seconds_before, results.seconds = verdict.seconds_before, verdict.seconds
    for result in results:
        session.progress(result, True)
    return results
