"""Whether a config can run a problem on a device. Nothing is built to find out."""

from collections.abc import Iterator

from clgemm.core.checks import choice_faults, record_faults
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.core.dtypes import BY_NAME, BYTES
from clgemm.device.profiles import Profile
from clgemm.runtime.images import image_faults, image_stride, pixel_size
from clgemm.stages.bodies import BODIES
from clgemm.stages.decoding import panel_image_faults
from clgemm.stages.storage import WORD


def longest_chain(k: int) -> int:
    """The float additions in a row that a sum of `k` terms may take: see docs/limits.md.

    Terms of one sign drift by up to 2**-24 of the sum with each. Shorter chains cost a second
    launch, which the usual depths are spared.
    """
    return 8192 if k <= 16384 else 3072


def packing_faults(
    profile: Profile, info: RhsInfo, dtype: str, n: int, k: int, batch: int
) -> Iterator[str]:
    """Why B cannot be multiplied from this layout."""
    if BY_NAME.get(dtype) in BYTES and (info.k0 % WORD or not info.transpose):
        yield (
            f"k0={info.k0} with rhs_transpose={info.transpose} splits words of {dtype}; "
            "use rhs_transpose=True and a k0 of 4, 8 or 16"
        )
    if info.export_to_image and dtype not in BY_NAME:
        yield from panel_image_faults(profile, info, dtype, n, k, batch)
    elif info.export_to_image:
        layout = info.layout(n, k)
        stride, rows = image_stride(layout.stride, profile), layout.rows((n, k)) * batch
        pixel = pixel_size(BY_NAME[dtype], layout)
        yield from image_faults(BY_NAME[dtype], stride, rows, profile, pixel)


def _conflicts(packed: RhsInfo, config: GemmConfig) -> Iterator[str]:
    if config.kernel == "native":
        yield "kernel='native' reads a plain B, but b is packed; use 'reshaped_rhs' or 'reshaped'"
    for name, value in rhs_fields(packed).items():
        if getattr(config, name) != value:
            yield f"{name}={getattr(config, name)} conflicts with b, packed with {name}={value}"


def config_faults(
    profile: Profile, problem: Problem, config: GemmConfig, matrices: tuple[int, int] | None = None
) -> Iterator[str]:
    """Only the first fault is meant to be read: later checks rely on the earlier ones.

    `matrices` counts those of A and of B, where the batch may share one.
    """
    yield from record_faults("config", config, GemmConfig)
    yield from choice_faults("body", config.body, BODIES)
    body = BODIES[config.body]
    if config.swap_operands:
        if problem.packed or problem.patches or problem.is_integer:
            yield "swap_operands=True needs plain float matrices on both sides; use False"
        problem = problem.transposed()
    if problem.packed:
        yield from _conflicts(problem.packed, config)
    if problem.is_quantized and not body.reads_quantized:
        able = [name for name, other in BODIES.items() if other.reads_quantized]
        yield from choice_faults(f"with {problem.b_dtype} weights, body", config.body, able)
    if config.export_to_image and not body.reads_images:
        yield f"export_to_image=True is not supported by body={config.body!r}; use body='tile'"
    integer = problem.is_integer
    if integer and config.lhs_transpose:
        yield f"lhs_transpose=True splits words of {problem.dtype}; use False"
    if (integer or config.kernel != "native") and not problem.packed:
        count = matrices[not config.swap_operands] if matrices else problem.batch
        yield from packing_faults(
            profile, config.rhs_info, problem.b_dtype, problem.n, problem.k, count
        )
    if problem.patches and config.kernel == "reshaped":
        yield "kernel='reshaped' would copy every patch; use 'native' or 'reshaped_rhs'"
    if problem.patches % config.k0 and config.kernel != "native":
        steps = config.rhs_info.layout(problem.n, problem.k).steps
        if config.export_to_image or steps.block != config.k0 * steps.k:
            yield (
                f"k0={config.k0} does not divide a patch's run of {problem.patches}; use "
                "rhs_transpose=False, rhs_interleave=True and export_to_image=False"
            )
    if config.body in profile.quirks.miscompiled_bodies:
        yield f"body={config.body!r} is miscompiled by {profile.name}; use body='tile'"
    yield from body.faults(profile, problem, config)
