"""`clgemm explain`."""

from collections import Counter
from functools import partial
from textwrap import fill
from typing import Any

import click

from clgemm.cli import common
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.device.discovery import find_device, profile_of
from clgemm.device.profiles import Profile, named_profile
from clgemm.plan.products import plan_products
from clgemm.runtime.launch import Launch
from clgemm.selection.choice import choose
from clgemm.selection.shapes import Shape, usable_shapes
from clgemm.tuner.explanation import what_runs, why
from clgemm.tuner.problems import problem_for, products_for

MAX_SHAPES = 1000


def _explain(profile: Profile, shape: Shape) -> dict[str, Any]:
    problem = problem_for(profile, shape)
    choice = choose(profile, problem)
    launches, scratch = ["depthwise"], 0
    if not shape.depthwise:
        products = products_for(shape, problem.packed)
        plan = plan_products(profile, products, problem.packed, choice.config)
        launches = [step.source.entry for step in plan.steps if isinstance(step, Launch)]
        scratch = sum(plan.scratch.values())
    return {
        **common.shape_json(shape),
        "device": profile.name,
        "summary": what_runs(shape, choice.config),
        "reason": why(profile, choice),
        "source": choice.source,
        "config": choice.config.to_dict(),
        "launches": launches,
        "scratch_bytes": scratch,
    }


@click.command()
@click.argument("shape")
@common.storage_options
@click.option(
    "--as", "gpu", metavar="GPU", help="Plan for a GPU that is not here, such as mali-g610."
)
@common.device_option
@common.json_option
def explain(shape: str, gpu: str | None, device: str | None, as_json: bool, **storage: Any) -> None:
    """Say what SHAPE would run, and why."""
    listed = common.shapes_from([shape], **storage)
    if gpu is not None and device is not None:
        raise ValidationError(f"--as {gpu} and --device {device} both name a device; give one")
    profile = profile_of(find_device(device)) if gpu is None else named_profile(gpu)
    if len(listed) > MAX_SHAPES:
        raise ValidationError(f"{shape} has {len(listed)} shapes; explain takes {MAX_SHAPES}")
    explained = usable_shapes(listed, lambda item: (item, _explain(profile, item)))
    if as_json:
        reports = [report for _, report in explained]
        common.echo_json(reports[0] if len(listed) == 1 else reports)
        return
    paragraph = partial(fill, width=96, initial_indent="  ", subsequent_indent="  ")
    for item, report in explained:
        launches = (f"{name} x{count}" for name, count in Counter(report["launches"]).items())
        name = f"{common.printable(item.name)}: " if item.name else ""
        click.echo(
            f"{name}{item}, {item.storage}, on {profile.name}\n"
            f"{paragraph(report['summary'])}\n"
            f"{paragraph(report['reason'])}\n\n"
            f"  source    {report['source']}\n"
            f"  config    {common.show_config(GemmConfig.from_dict(report))}\n"
            f"  launches  {', '.join(launches)}\n"
            f"  scratch   {report['scratch_bytes']} bytes\n"
        )
