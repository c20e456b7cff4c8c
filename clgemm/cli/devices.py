"""`clgemm devices`."""

from dataclasses import asdict

import click

from clgemm.cli.common import device_option, echo_json, json_option
from clgemm.device.discovery import all_devices, find_device, profile_of
from clgemm.device.profiles import Profile
from clgemm.selection import database


def _features(profile: Profile) -> list[str]:
    features = {
        "half arithmetic": profile.fp16,
        "8-bit dot products": profile.instructions.byte_dot or profile.dot != "none",
        "images": profile.max_image[0],
        "images over buffers": profile.image_pitch,
        "memory shared with the host": profile.unified_memory,
    }
    return [name for name, present in features.items() if present]


@click.command()
@device_option
@json_option
def devices(device: str | None, as_json: bool) -> None:
    """List the OpenCL devices, the best first, and what each supports."""
    chosen = find_device(device)
    default = find_device() if device else chosen
    listed = [
        (index, found == default, profile_of(found))
        for index, found in enumerate(all_devices())
        if device is None or found == chosen
    ]
    if as_json:
        echo_json([{"index": i, "default": flag, **asdict(profile)} for i, flag, profile in listed])
        return
    for index, is_default, profile in listed:
        click.echo(
            f"{index}: {profile.name}{'  (default)' if is_default else ''}\n"
            f"   driver    {profile.driver}\n"
            f"   family    {profile.family}\n"
            f"   limits    {profile.compute_units} compute units, "
            f"work-groups of {profile.max_group}, {profile.local_bytes // 2**10} KiB local, "
            f"buffers of {profile.max_allocation // 2**20} MiB\n"
            f"   supports  {', '.join(_features(profile)) or 'the basics of OpenCL 1.2'}\n"
            f"   tuning    {database.paths(profile.model)[0]}"
        )
