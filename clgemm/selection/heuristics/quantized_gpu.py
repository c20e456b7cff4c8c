"""Configs for quantized weights on GPUs.

NVIDIA's thresholds were timed on an H100. Those of mobile GPUs come from the instruction counts
of Mesa's compilers and a Mali-G610's reported 27 GB/s, and are not timings.
"""

from dataclasses import replace

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.device.profiles import Profile
from clgemm.runtime.images import image_stride
from clgemm.stages.bodies.fragments_body import PANEL, multiplies_levels
from clgemm.stages.decoding import panel_words
from clgemm.stages.limits import config_faults, packing_faults
from clgemm.weights.formats import BLOCK, format_named, is_expanded, rounds_rows
from clgemm.weights.panels import GROUP_DEPTH

# The fewest rows for which expanding the weights pays for writing them and reading them back.
_MOBILE_ROWS, _DESKTOP_ROWS, _TENSOR_ROWS = 48, 96, 129
_TABLE_ROWS = 8  # A mobile GPU takes ten instructions to look a code up.
_MOST_PADDING = 1.02  # An image's rows may be this much longer than its panels.


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels of whole cache lines, in 128-bit loads. An image's may have to be narrower."""
    panels = RhsInfo(4, GROUP_DEPTH, PANEL // 4, transpose=True, interleave=True)
    # An image that is a copy would hold the weights twice.
    if profile.quirks.caches_only_images and profile.image_pitch:
        for h0 in (16, 32, 8, 4, 2):
            image, words = (
                replace(panels, h0=h0, export_to_image=True),
                panel_words(dtype, k, 4 * h0),
            )
            is_dense = image_stride(words, profile) * round_up(n, 4 * h0) // (4 * h0) <= (
                _MOST_PADDING * panel_words(dtype, k, PANEL) * ceil_div(n, PANEL)
            )
            if is_dense and not next(packing_faults(profile, image, dtype, n, k, 1), None):
                return image
    return panels


def strip_bytes(profile: Profile) -> int:
    """About the most scratch that expanded weights take. A large GPU needs a wide strip to fill."""
    return min(2**27 if profile.quirks.local_memory else 2**25, profile.max_allocation // 4)


def rounds_to_float16(profile: Profile, problem: Problem) -> bool:
    """Whether tensor cores are faster by weights rounded to float16 than by the exact levels."""
    is_half = problem.dtype == "float16" and problem.m >= _TENSOR_ROWS
    return is_half and multiplies_levels(profile, problem)


def expands_to_int8(profile: Profile, problem: Problem) -> bool:
    has_dot = profile.dot != "none" and not profile.quirks.emulates_dot
    return rounds_rows(problem.b_dtype) and has_dot and not rounds_to_float16(profile, problem)


def _tile_rows(m: int, most: int) -> int:
    """A power of two, so that changing row counts build few programs."""
    return min(most, 1 << (m - 1).bit_length())


def _by_fragments(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    m, n, k, batch = problem.sizes
    rows = max(8, _tile_rows(m, 64))
    tiles = ceil_div(m, rows) * ceil_div(n, PANEL) * batch
    if rows == 64 and tiles >= 3 * profile.cores // 2:
        threads = 128 if tiles >= 4 * profile.cores else 256
        fields = {"item_columns": 2 * PANEL, "depth_block": 128, "work_group": (threads, 1)}
    else:
        splits = min(profile.cores // tiles, k // 4096)
        fields = {"item_columns": PANEL, "depth_block": 256, "work_group": (256, 1)}
        fields["split_k"] = splits if splits > 2 else 1
    return replace(base, body="fragments", m0=rows // 8, item_rows=rows, **fields)  # type: ignore[arg-type]


def _on_desktop(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    """Work-items share out K until the GPU is full. A split would cost a second launch."""
    m, n, k, batch = problem.sizes
    # One row by the smallest codes is faster without tensor cores.
    if multiplies_levels(profile, problem) and (m > 1 or format_named(problem.b_dtype).bits >= 4):
        config = _by_fragments(profile, problem, base)
        for depth in (256, 128, 64):  # Older GPUs have less local memory.
            config = replace(config, depth_block=min(depth, config.depth_block))
            if not next(config_faults(profile, problem, config), None):
                return config
    m0 = _tile_rows(m, 8 if profile.has_tensor_cores else 4)
    items = ceil_div(n, base.n0) * ceil_div(m, m0) * batch
    wanted = min(ceil_div(profile.cores * 1024, items), ceil_div(k, BLOCK))
    room = min(profile.max_group, profile.local_bytes // (4 * m0 * base.n0))
    turns = _tile_rows(wanted, min(32, room // 8))
    splits = min(wanted // turns, k // (8 * BLOCK * turns), 64)
    group = max(8, min(128, profile.max_group) // turns), turns
    return replace(base, m0=m0, work_group=group, split_k=splits if splits > 2 else 1)


def _most_rows(profile: Profile, problem: Problem) -> int:
    """Of a mobile tile. Mali's registers hold two rows only beside a simple format."""
    format, quirks = format_named(problem.b_dtype), profile.quirks
    if quirks.register_room == "ample":
        return 4
    if is_expanded(problem.b_dtype):
        return 2 if quirks.spills_early or format.parts * format.floats > 2 else 4
    is_whole_words = format.bits in (4, 8) and not format.levels
    is_light = rounds_rows(problem.b_dtype) or not (format.has_offset or format.has_header)
    return 2 if is_whole_words and is_light and not quirks.spills_early else 1


def _on_mobile(profile: Profile, problem: Problem, base: GemmConfig) -> GemmConfig:
    (m, n, k, batch), quirks = problem.sizes, profile.quirks
    m0 = _tile_rows(m, _most_rows(profile, problem))
    items = ceil_div(n, base.n0) * ceil_div(m, m0) * batch
    wanted = min(ceil_div(profile.cores * 1024, items), ceil_div(k, 4 * BLOCK))
    # Turns inside a group need no second launch. Sixteen items side by side read 256 bytes.
    room = min(profile.max_group, quirks.roomy_group, profile.local_bytes // (4 * m0 * base.n0))
    turns = 1 << max(1, min(wanted, room // 16)).bit_length() - 1
    group = max(16, 64 // turns), turns
    return replace(base, m0=m0, work_group=group, split_k=max(1, min(wanted // (2 * turns), 64)))


def _base(profile: Profile, problem: Problem) -> GemmConfig:
    info = problem.packed or packing(profile, problem.n, problem.k, problem.b_dtype)
    return GemmConfig("reshaped_rhs", body="groups", **rhs_fields(info))


def decoding_config(profile: Profile, problem: Problem) -> GemmConfig:
    """The best config that decodes the weights as it multiplies them."""
    base, rule = _base(profile, problem), _on_desktop if profile.quirks.local_memory else _on_mobile
    return rule(profile, problem._replace(packed=base.rhs_info), base)


def _expands(profile: Profile, problem: Problem) -> bool:
    # A strip that is too narrow would leave the GPU idle.
    if 4 * problem.k * min(problem.n, 256) * problem.batch > strip_bytes(profile):
        return False
    if multiplies_levels(profile, problem):
        return rounds_to_float16(profile, problem)
    if profile.quirks.local_memory:  # Its tiles of int8 rows are tall enough to hide the decoding.
        return problem.m >= _DESKTOP_ROWS and not expands_to_int8(profile, problem)
    return problem.m >= (_TABLE_ROWS if format_named(problem.b_dtype).levels else _MOBILE_ROWS)


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    if _expands(profile, problem):
        return replace(_base(profile, problem), body="expanded")
    return decoding_config(profile, problem)
