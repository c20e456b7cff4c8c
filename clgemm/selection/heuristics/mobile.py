"""Configs for mobile GPUs, and for GPUs that we know nothing about.

Tiles are the largest that Mesa's compilers keep in registers: see benchmarks/mobile_report.py. The
thresholds are estimates from a Mali-G610's reported 27 GB/s and 470 GFLOPS, and not timings.
"""

from dataclasses import replace
from typing import Any

from clgemm.core.checks import MAX_INDEX, ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.core.dtypes import BY_NAME, BYTES
from clgemm.device.profiles import Profile
from clgemm.stages.limits import config_faults, longest_chain, packing_faults

_ROWS = 4  # of a tile, where nothing speaks for another number
_LOAD_BYTES = 16  # Wider loads halve Mali's bandwidth, and narrower ones waste it.
_DOT_ROWS = 32  # Up to here, B costs less to read along K than to pack.
# Packing an element costs as much as 45 products, and speeds each by a quarter.
_PACKING_SIDE = 192
_LAUNCH_WORK = 2**22  # multiply-adds that take about as long as one more launch
_SPLIT_DEPTH = 128  # Shallower parts spend more on their partial sums than they gain.
_MAX_DEPTH = 2**16  # One work-item must end well inside a watchdog's time.


def _is_tight(profile: Profile) -> bool:
    return profile.quirks.register_room == "tight"


def _is_ample(profile: Profile) -> bool:
    return profile.quirks.register_room == "ample"


def _fills_registers(profile: Profile) -> bool:
    """Whether a tile may be cut to fill 64 registers, with none to spare."""
    return _is_tight(profile) and not profile.quirks.spills_early


def _per_load(dtype: str) -> int:
    return _LOAD_BYTES // BY_NAME[dtype].itemsize


def _cover(size: int, most: int) -> int:
    """The least power of two that covers `size`, up to `most`: new sizes build few programs."""
    return min(most, 1 << (size - 1).bit_length())


def _layout(profile: Profile, n: int, k: int, dtype: str, batch: int) -> RhsInfo:
    n0 = k0 = _per_load(dtype)
    if BY_NAME[dtype] in BYTES:
        return RhsInfo(4, k0, _cover(ceil_div(n, 4), 8), transpose=True, interleave=True)
    if _is_ample(profile):
        n0, k0 = 8, 4
    # Neighbouring work-items read neighbouring bytes, and each k is one run, as patches need.
    panels = RhsInfo(n0, k0, _cover(ceil_div(n, n0), 8), transpose=False, interleave=True)
    # An image that is a copy would hold the weights twice.
    if profile.quirks.prefers_images and profile.image_pitch:
        for h0 in (8, 4, 2, 1):
            image = replace(panels, h0=min(h0, panels.h0), export_to_image=True)
            if not next(packing_faults(profile, image, dtype, n, k, batch), None):
                return image
    return panels


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    return _layout(profile, n, k, dtype, 1)


def _sums_halves(profile: Profile, problem: Problem) -> bool:
    return problem.half_math and profile.fp16


def _has_dot(profile: Profile) -> bool:
    return profile.dot != "none" and not profile.quirks.emulates_dot


def _is_ragged(order: str, rows: int, columns: int, dtype: str) -> bool:
    """Whether a plain matrix cannot be read in aligned vectors."""
    return {"row": columns, "column": rows}.get(order, 1) % _per_load(dtype) > 0


def _has_room(profile: Profile, extent: int, problem: Problem) -> bool:
    """Whether a packed copy of an operand, with any padding of ours, can be allocated."""
    elements = round_up(extent, 64) * round_up(problem.k, 64) * problem.batch
    return elements <= min(MAX_INDEX, profile.max_allocation // BY_NAME[problem.dtype].itemsize)


def _packs_b(profile: Profile, problem: Problem) -> bool:
    m, n, k, batch = problem.sizes
    awkward = problem.b_order != "row" or _is_ragged("row", k, n, problem.b_dtype)
    enough = _DOT_ROWS if awkward else 64 if profile.quirks.caches_only_images else _PACKING_SIDE
    pays = m > enough and min(n, k) >= 16 and m * n * k * batch >= 4 * _LAUNCH_WORK
    return pays and _has_room(profile, n, problem)


def _packs_a(profile: Profile, problem: Problem) -> bool:
    m, n, k, batch = problem.sizes
    if problem.patches or m < 16:
        return False
    awkward = _is_ragged(problem.a_order, m, k, problem.dtype)
    # Mali is short of registers, and a packed A needs a quarter as many.
    pays = n >= 64 if awkward else _is_tight(profile) and n >= _PACKING_SIDE
    return pays and m * n * k * batch >= 16 * _LAUNCH_WORK and _has_room(profile, m, problem)


def _packed_tile(profile: Profile, problem: Problem, config: GemmConfig) -> GemmConfig:
    """Both sides packed. On Valhall, that leaves 32 registers for the sums."""
    config = replace(config, kernel="reshaped", lhs_transpose=not problem.is_integer)
    panels = replace(config, m0=4, v0=config.h0, lhs_interleave=True)
    if problem.is_integer:
        # Where signs differ and the instruction's cannot, each row takes one more register.
        offset = profile.quirks.lacks_mixed_dot and problem.dtype != problem.b_dtype
        return replace(panels, m0=(3 if offset else 4) if _has_dot(profile) else 2)
    # A batch or a split of K takes a few registers more, and a split has too few tiles as it is.
    tiles = ceil_div(problem.m, 8) * ceil_div(problem.n, 8)
    sliced = problem.batch > 1 or _splits(profile, problem, _ROWS * tiles, _SPLIT_DEPTH) > 1
    if profile.quirks.spills_early and sliced and config.n0 > 4:
        return panels if _sums_halves(profile, problem) else replace(panels, m0=2)
    if not _fills_registers(profile) or sliced:
        return panels
    if config.n0 == 4 and config.export_to_image:
        return replace(config, m0=8)  # The texture unit is slower than the load unit.
    if config.n0 == 4:
        return replace(panels, n_blocks=2)
    return replace(panels, m0=8) if config.n0 == 8 and _sums_halves(profile, problem) else panels


def _tile_rows(profile: Profile, problem: Problem, config: GemmConfig) -> int:
    """The rows that fit in registers beside K0 values of each row of a plain A."""
    m, halves = problem.m, _sums_halves(profile, problem)
    if problem.is_integer:
        return _cover(m, 3 if _has_dot(profile) else 2)
    if _is_ample(profile):
        return _cover(m, 5 if halves and m > 16 else _ROWS)
    if config.n0 > 4 and not halves:
        return _cover(m, 2)
    # Four rows fill Mali's registers, so that little more makes them spill.
    in_buffer = config.kernel != "native" and not config.export_to_image
    if _is_tight(profile) and in_buffer and m <= 8:
        return _cover(m, 2)
    tight = profile.quirks.spills_early or (in_buffer and problem.batch > 1)
    return _cover(m, 3 if _is_tight(profile) and tight and m > 8 else _ROWS)


def _plain_blocks(profile: Profile, problem: Problem) -> dict[str, Any]:
    m, n, k, _ = problem.sizes
    n0 = k0 = _per_load(problem.b_dtype)
    if problem.b_order != "row":
        n0 = 2  # Each column has a pointer and K0 values of its own.
    elif m > 2 and _is_ample(profile):
        n0 = 8
    if m > 2 and (_is_ample(profile) or not _sums_halves(profile, problem)):
        n0, k0 = n0 if _is_ample(profile) else min(n0, 4), 4
    if m > 2 and _is_ragged(problem.a_order, m, k, problem.dtype):
        n0, k0 = min(n0, 4), 2  # Each element may need an address of its own.
    # A vector wider than the matrix would be read one element at a time.
    return {"n0": max(2, _cover(n // 2 + 1, n0)), "k0": max(2, _cover(k // 2 + 1, k0))}


def _splits(profile: Profile, problem: Problem, items: int, depth: int) -> int:
    """Parts of K, of at least `depth`, that give the GPU enough work-items."""
    m, n, k, batch = problem.sizes
    wanted = profile.quirks.threads * profile.compute_units // items
    splits = min(wanted, k // depth, 64) if k >= 4 * depth else 1
    room = profile.max_allocation // (4 * m * round_up(n, 4) * batch)
    deepest = _MAX_DEPTH if problem.is_integer else longest_chain(k)
    return max(1, min(max(splits, ceil_div(k, deepest)), room, 1024))


def _by_dots(profile: Profile, problem: Problem) -> GemmConfig | None:
    """Work-items take turns along K, where both operands are contiguous along it."""
    m, n, k, batch = problem.sizes
    if problem.packed or problem.patches or problem.is_integer or m > _DOT_ROWS:
        return None
    k0, lanes = _per_load(problem.b_dtype), min(profile.quirks.lanes, profile.max_group)
    if problem.b_order != "column" or k < 2 * lanes * k0:
        return None
    m0 = _cover(m, 2 if profile.quirks.register_room == "scarce" else _ROWS)
    n0, k0 = 2, k0 if m <= 2 else 4
    splits = _splits(profile, problem, ceil_div(n, n0) * batch * lanes, 16 * lanes * k0)
    return GemmConfig(
        "native", m0, n0, k0, body="dot", work_group=(lanes, 1), split_k=splits, item_rows=m
    )


def _by_tiles(profile: Profile, problem: Problem) -> GemmConfig:
    m, n, k, batch = problem.sizes
    if problem.packed or problem.is_integer or _packs_b(profile, problem):
        info = problem.packed or _layout(profile, n, k, problem.b_dtype, batch)
        if problem.patches % info.k0 and not problem.packed:
            # A run would end inside a block, which only evenly spaced depths allow.
            info = replace(info, k0=4 if problem.is_integer else info.k0, export_to_image=False)
        # A plain 8-bit B is packed only where it cannot be read in words.
        as_it_is = problem.is_integer and not problem.packed and m <= _DOT_ROWS
        config = GemmConfig("native" if as_it_is else "reshaped_rhs", **rhs_fields(info))
    else:
        config = GemmConfig(**_plain_blocks(profile, problem))
    config = replace(config, m0=_tile_rows(profile, problem, config))
    if config.kernel != "native" and _packs_a(profile, problem):
        config = _packed_tile(profile, problem, config)
    items = ceil_div(m, config.m0) * ceil_div(n, config.n0 * config.n_blocks) * batch
    # Tall tiles hide latency with their own arithmetic, and their partial sums are dear.
    splits = _splits(profile, problem, items * min(config.m0, _ROWS), _SPLIT_DEPTH)
    return replace(schedule(profile, problem, config), split_k=splits)


def _is_better_swapped(problem: Problem) -> bool:
    """Vectors run along N, so N should be the long side, and the output's contiguous one."""
    m, n = problem.m, problem.n
    if problem.packed or problem.patches or problem.is_integer:
        return False
    return n < m if min(m, n) < 4 else problem.out_order == "column"


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    swapped = _is_better_swapped(problem)
    problem = problem.transposed() if swapped else problem
    config = _by_dots(profile, problem) or _by_tiles(profile, problem)
    return replace(config, swap_operands=swapped)


def alternatives(profile: Profile, problem: Problem) -> list[GemmConfig]:
    """What a tuner should time beside `choose`: no compiler can tell which of these is faster."""
    config = choose(profile, problem)
    if config.body != "tile":
        return []
    # Few enough registers for every thread that Mali can hold.
    small = GemmConfig(
        "native", 2, 4 if _fills_registers(profile) else 2, 2, work_group=config.work_group
    )
    small = replace(config, kernel="reshaped_rhs", m0=1, n_blocks=1) if problem.packed else small
    other_path = replace(config, export_to_image=not config.export_to_image)
    return [c for c in (small, other_path) if not next(config_faults(profile, problem, c), None)]


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    return replace(blocks, work_group=profile.quirks.group)
