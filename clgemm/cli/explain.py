"""`clgemm explain`."""

from typing import Any

import click

from clgemm.cli import common
from clgemm.core.config import GemmConfig
from clgemm.core.errors import ValidationError
from clgemm.device.discovery import find_device, profile_of
from clgemm.device.profiles import Profile, named_profile
from clgemm.plan.products import plan_products
from clgemm.runtime.launch import Launch
from clgemm.selection.choice import Choice, choose
from clgemm.selection.shapes import Shape
from clgemm.tuner.problems import problem_for, products_for


def _reason(profile: Profile, choice: Choice) -> str:
    if not choice.entry:
        return (
            f"no entry fits, so this is the rule for the {profile.family} family, not a measurement"
        )
    entry = choice.entry
    return (
        f"on {entry.shape} it took {common.show_time(entry.seconds)}, against the default's "
        f"{common.show_time(entry.default_seconds)}, under {common.printable(entry.driver)}"
    )


def _explain(profile: Profile, shape: Shape) -> dict[str, Any]:
    problem = problem_for(profile, shape)
    choice = choose(profile, problem)
    plan = plan_products(
        profile, products_for(shape, problem.packed), problem.packed, choice.config
    )
    return {
        **common.shape_json(shape),
        "device": profile.name,
        "source": choice.source,
        "reason": _reason(profile, choice),
        "config": choice.config.to_dict(),
        "launches": [step.source.entry for step in plan.steps if isinstance(step, Launch)],
        "scratch_bytes": sum(plan.scratch.values()),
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
    """Show the config that SHAPE would run with, and why."""
    listed = common.shapes_from([shape], **storage)
    if gpu is not None and device is not None:
        raise ValidationError(f"--as {gpu} and --device {device} both name a device; give one")
    profile = profile_of(find_device(device)) if gpu is None else named_profile(gpu)
    reports = [_explain(profile, item) for item in listed]
    if as_json:
        common.echo_json(reports[0] if len(reports) == 1 else reports)
        return
    for item, report in zip(listed, reports, strict=True):
        launches = report["launches"]
        counted = (f"{name} x{launches.count(name)}" for name in dict.fromkeys(launches))
        config = common.show_config(GemmConfig.from_dict(report))
        click.echo(
            f"{item}, {item.storage}, on {profile.name}\n"
            f"  source    {report['source']}: {report['reason']}\n"
            f"  config    {config}\n"
            f"  launches  {', '.join(counted)}\n"
            f"  scratch   {report['scratch_bytes']} bytes"
        )
