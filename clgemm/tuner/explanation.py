"""What a shape will run and why, in plain words."""

from collections.abc import Iterator

from clgemm.core.config import GemmConfig
from clgemm.device.profiles import Profile
from clgemm.selection.choice import Choice
from clgemm.selection.shape import Shape
from clgemm.stages.bodies import BODIES
from clgemm.weights.formats import rounds_rows

_HOW = {
    "tile": "Each work-item keeps a tile of {rows}x{columns} sums in its registers.",
    "blocked": "Each core walks a block that fits its cache, {rows}x{columns} sums at a time.",
    "dot": "Each sum is a dot product along K, and {rows}x{columns} of them are taken at a time.",
    "groups": "Weights are decoded in registers, for {rows}x{columns} sums at a time.",
    "local": "Each work-group shares its operands in local memory, for {rows}x{columns} sums.",
    "tensor": "Each work-group computes {rows}x{columns} sums on the tensor cores.",
}
_ANY_BODY = "The sums are computed {rows}x{columns} at a time."


def _preparation(shape: Shape, config: GemmConfig) -> Iterator[str]:
    if shape.patches:
        yield "This is a convolution: the rows of A are patches, read where they lie in the image."
    if config.swap_operands:
        yield "A and B change places, so that vectors run along M."
    if shape.packed:
        yield f"B was packed beforehand, in panels of {config.n0 * config.h0} columns."
    elif config.kernel == "native":
        yield "B is read as it is stored."
    else:
        yield "B is packed first, on every call; `clgemm.pack` would do that once."
    if config.export_to_image:
        yield "It is read as an image, through the texture cache."
    if config.kernel == "reshaped":
        yield "A is packed first, on every call."
    if rounds_rows(shape.format):
        yield "The rows of A are rounded to 8 bits."


def what_runs(shape: Shape, config: GemmConfig) -> str:
    if shape.depthwise:
        return (
            "This is a depthwise convolution, which has a kernel of its own. Each work-item sums "
            f"{config.m0} pixels of {config.n0} channels at a time."
        )
    rows, columns = BODIES[config.body].tile(config)
    sentences = [*_preparation(shape, config)]
    sentences.append(_HOW.get(config.body, _ANY_BODY).format(rows=rows, columns=columns))
    if config.split_k > 1:
        sentences.append(
            f"K is split into {config.split_k} parts to keep the device busy, and one more launch "
            "adds them up."
        )
    return " ".join(sentences)


def why(profile: Profile, choice: Choice) -> str:
    if not choice.entry:
        return (
            f"No measurement covers this shape, so this is the rule for the {profile.family} "
            "family. `clgemm tune` measures what is fastest."
        )
    entry = choice.entry
    if entry.rules:
        return (
            f"The device was calibrated. On {entry.shape}, the nearest shape measured, the rules "
            f"for the {entry.rules} family suited it far better than its own."
        )
    origins = {
        "tuned": "This shape was tuned",
        "nearest": f"A shape close to this one, {entry.shape}, was tuned",
        "calibrated": f"The device was calibrated, and {entry.shape} is the nearest shape measured",
    }
    return f"{origins[choice.source]}: there this ran {entry.speedup:.2f}x as fast as the default."
