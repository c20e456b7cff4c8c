"""Configs for CPUs: register tiles from the vector unit, and blocks from the caches."""

from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import Any

from clgemm.core.checks import ceil_div, round_up
from clgemm.core.config import VECTOR_WIDTHS, GemmConfig, Problem, RhsInfo, rhs_fields
from clgemm.core.dtypes import BY_NAME, BYTES, FLOATS
from clgemm.device.profiles import Profile

Fields = dict[str, Any]

_TILE_ROWS = 6
_FEW_ROWS = 16  # Up to here, a copy of B costs about as much as the arithmetic on it.
_DEPTH = 256  # A strip of A then fits the first cache, and panels of B the second.
_SMALL_WORK = 2**20  # Below this many multiply-adds, a launch is all overhead.


def _is_16_bit(dtype: str) -> bool:
    return BY_NAME[dtype].itemsize == 2


def _tile_blocks(profile: Profile) -> int:
    """Six rows of this many vectors leave registers for one row of B and one value of A."""
    return 4 if profile.registers >= 32 else 2


def _cache_floats(profile: Profile) -> int:
    """What one work-item may keep in local memory, which on a CPU is the second cache."""
    return min(profile.local_bytes, 2**20) // 4 * 7 // 8


def packing(profile: Profile, n: int, k: int, dtype: str) -> RhsInfo:
    """Panels one tile wide, or as wide as B, in which each k is one run."""
    integer = BY_NAME[dtype] in BYTES
    blocks = min(_tile_blocks(profile), ceil_div(n, profile.vector_width))
    return RhsInfo(profile.vector_width, 4, blocks, integer, not integer)


@lru_cache(maxsize=1024)
def _cut(
    cores: int, batch: int, rows: tuple[int, int, int], columns: tuple[int, int, int]
) -> tuple[int, int, int]:
    """The rows and columns of a work-item that keep every core busy, and how many items that is.

    Each side is given as its tiles, the size of a tile, and the most tiles in an item.
    """
    (tall, height, most_down), (wide, width, most_across) = rows, columns
    least_down, least_across = ceil_div(tall, most_down), ceil_div(wide, most_across)
    options = []
    for wanted in {round_up(least_down, step) for step in (1, 2, min(4, cores), cores)}:
        down = ceil_div(tall, item_tall := ceil_div(tall, wanted))
        step = cores // gcd(cores, down * batch)
        for wanted in {least_across, (even := round_up(least_across, step)), even + step}:
            across = ceil_div(wide, item_wide := ceil_div(wide, wanted))
            items = down * across * batch
            waves = ceil_div(items, cores)
            # Shares differ by a tile, which evens out over waves. Fetching an operand costs
            # about as much as eight more rows or columns.
            mean_tall, mean_wide = (
                ceil_div(t * waves, c) for t, c in ((tall, down), (wide, across))
            )
            cost = (mean_tall * height / waves + 8) * (mean_wide * width / waves + 8) * waves
            options.append((cost, items, item_tall * height, item_wide * width))
    _, items, item_rows, item_columns = min(options)
    return item_rows, item_columns, items


def spread_items(
    profile: Profile, problem: Problem, tile: tuple[int, int], most: tuple[int, int]
) -> Fields:
    """Spreads tiles over the cores, and splits K where there are too few."""
    m, n, k, batch = problem.sizes
    cores, (height, width) = profile.compute_units, tile
    rows = ceil_div(m, height), height, max(1, most[0] // height)
    columns = ceil_div(n, width), width, max(1, most[1] // width)
    splits = 1
    if rows[0] * columns[0] * batch < 2 * cores and k >= 2048 and m * n * k >= _SMALL_WORK // 16:
        splits = min(cores, k // 1024)
    item_rows, item_columns, _ = _cut(cores, min(batch * splits, 8 * cores), rows, columns)
    return {"item_rows": item_rows, "item_columns": item_columns, "split_k": splits}


def cache_blocks(profile: Profile, problem: Problem, tile: tuple[int, int]) -> Fields:
    """Blocks for a B that several tiles of rows reuse."""
    k, floats = problem.k, _cache_floats(profile)
    # A transposed B is fetched along K, so its runs are longer in deeper, narrower blocks.
    usual = 2 * _DEPTH if problem.b_order == "column" else _DEPTH
    depth = min(usual if k > 1.5 * usual else k, floats // (4 * max(tile[1], 16)) // 16 * 16 or 16)
    depth = round_up(ceil_div(k, ceil_div(k, depth)), 16)
    # A shallow K is bound by its stores, which are fastest in long runs.
    columns = max(tile[1], min(floats * 7 // 16, 3 * 2**15 if depth > 64 else 2**16) // depth)
    # With one block of K no sums wait, so nothing limits the rows.
    rows = 2**15 if k <= depth else min(480, floats // 2 // columns)
    # Cores that share rows fight over the cache lines where they meet.
    if k <= (512 if problem.n % 16 else 32):
        rows = min(rows, max(96, round_up(ceil_div(problem.m, profile.compute_units), tile[0])))
    return {"depth_block": depth, **spread_items(profile, problem, tile, (rows, columns))}


def _dot(profile: Profile, problem: Problem) -> Fields:
    m0 = 1 if problem.m == 1 else 4 if profile.registers >= 32 and problem.m > 2 else 2
    n0 = min(8, profile.registers // 2 // m0)
    items = spread_items(profile, problem, (m0, n0), (2 * _FEW_ROWS, 2**15))
    sizes = {"m0": m0, "n0": n0, "k0": profile.vector_width}
    return {"body": "dot", "work_group": (1, 1), **sizes, **items}


def _sweep(profile: Profile, problem: Problem) -> Fields:
    """Few rows by a plain B: read it in place, a few of its rows at a time from end to end."""
    (m, n, k, _), width = problem.sizes, profile.vector_width
    m0, blocks = (1, 8) if m == 1 else (4, _tile_blocks(profile))
    columns = min(4096, _cache_floats(profile) // 2 // round_up(m, m0))
    items = spread_items(profile, problem, (m0, blocks * width), (_FEW_ROWS, columns))
    # Narrow rows make one stream anyway. From memory, a few streams at a time are fastest.
    depth = 128 if n <= 128 else 32 if n * k < 6 * 2**20 else 8 if m <= 8 else 16
    return {"m0": m0, "n_blocks": blocks, "n0": width, "k0": 4, "depth_block": depth, **items}


def _in_place(profile: Profile, problem: Problem) -> Fields:
    """A small B with aligned rows that do not share cache sets gains nothing from a copy."""
    width, blocks, k = profile.vector_width, _tile_blocks(profile), problem.k
    m0, depth = 4 if problem.m <= 4 else _TILE_ROWS, ceil_div(k, ceil_div(k, 1024))
    items = spread_items(profile, problem, (m0, blocks * width), (192, blocks * width))
    return {"m0": m0, "n_blocks": blocks, "n0": width, "k0": 4, "depth_block": depth, **items}


def _suits_in_place(profile: Profile, problem: Problem) -> bool:
    (m, n, k, _), width = problem.sizes, profile.vector_width
    small = (
        1 < m <= _FEW_ROWS and n * k <= 2**20 and 48 <= k <= 1024 and problem.b_dtype == "float32"
    )
    return small and n > 3 * width and n % width == 0 and n % 512 > 0


def _is_tiny(profile: Profile, problem: Problem) -> bool:
    """Whether it is a batch of matrices that each take less time than a work-item's start."""
    m, n, k, batch = problem.sizes
    if batch < 4 * profile.compute_units or max(m, n) > 128 or k > 64:
        return False
    if problem.b_order != "row":  # Its vectors are gathered anew for each tile of rows.
        return n <= 8 and k <= 32
    return problem.dtype == "float32" or m * n * k <= 2**12  # Each value of A is widened alone.


def _has_small_b(problem: Problem) -> bool:
    """Whether B stays in the second cache as it is, so that a copy would gain nothing."""
    m, n, k, _ = problem.sizes
    if problem.b_dtype != "float32" or m <= _FEW_ROWS:
        return False
    if problem.b_order != "row":
        return n <= 4 and k <= 8
    # Rows that are whole pages apart share a few cache sets, and so do a transposed A's columns.
    deepest = 256 if n % 512 == 0 or problem.a_order != "row" else 2048
    return k <= deepest and n * k <= 5 * 2**17


def _small(profile: Profile, problem: Problem) -> Fields:
    m, n, most = problem.m, problem.n, _tile_blocks(profile)
    n0 = max(width for width in VECTOR_WIDTHS if width <= max(2, min(n, profile.vector_width)))
    vectors = ceil_div(n, n0)
    # Narrower tiles load more for each product, but may waste fewer lanes.
    blocks = min(range(most, 0, -1), key=lambda count: round_up(vectors, count) * (1 + 0.5 / count))
    fields: Fields = {"body": "small", "n0": n0, "n_blocks": blocks, "stage_lhs": False}
    if (m <= 2 * _FEW_ROWS and problem.b_order == "row") or m <= 4:
        fields["m0"] = 2 if m <= 2 else 4
    else:
        fields["m0"] = _TILE_ROWS if blocks == most else 8
    if not _is_tiny(profile, problem):
        rows = max(96, 2**14 // (n * problem.k))  # A work-item's start must not show.
        fields |= spread_items(profile, problem, (fields["m0"], blocks * n0), (rows, 2**15))
    return fields


def _blocked(profile: Profile, problem: Problem) -> Fields:
    width, blocks, (m, n) = profile.vector_width, _tile_blocks(profile), (problem.m, problem.n)
    fields: Fields = {"m0": _TILE_ROWS, "n_blocks": blocks, "n0": width, "k0": width}
    if problem.packed or problem.is_integer:
        info = problem.packed or packing(profile, problem.n, problem.k, problem.dtype)
        fields |= {"kernel": "reshaped_rhs", **rhs_fields(info)}
        fields["stage_rhs"] = m > 2 * _FEW_ROWS and _is_16_bit(problem.b_dtype)
        if m <= _FEW_ROWS:
            # Each panel is then one stream. With more than a tile of rows it must stay in cache.
            m0 = 1 if m == 1 else 4 if m <= 4 else _TILE_ROWS
            depth = min(2048 if m <= m0 else 1024, _cache_floats(profile) // 2 // m0)
            items = spread_items(
                profile,
                problem,
                (m0, blocks * info.n0),
                (_FEW_ROWS, depth if m <= m0 else depth // 2),
            )
            return fields | items | {"m0": m0, "depth_block": depth}
    else:
        fields["stage_rhs"] = True
        if n < width:  # Narrower vectors, so that whole ones still fit the matrix.
            narrow = 8 if n >= 8 else 4 if n >= 4 else 2
            fields |= {"m0": 8 if blocks == 4 else 6, "n_blocks": 2, "n0": narrow, "k0": narrow}
            fields["stage_rhs"] = problem.b_order != "row"  # Such short rows are a panel already.
    if n <= 3 * width and fields["n_blocks"] == 4:
        fields |= {"m0": 8, "n_blocks": 3}
    tile = fields["m0"], fields["n_blocks"] * fields["n0"]
    return fields | cache_blocks(profile, problem, tile)


def _should_swap(profile: Profile, problem: Problem) -> bool:
    """Vectors run along N, so it should be the long side, and the contiguous one of the output."""
    m, n, k, _ = problem.sizes
    if problem.packed or problem.patches or problem.is_integer:
        return False
    if n < profile.vector_width // 2 and m > 4 * n and (k >= 32 or n == 1):
        return True
    # A transposed A is best copied in blocks, as B is. A deep K pays for the scattered stores.
    transposed = problem.a_order == "column" and k >= 512 and m >= profile.vector_width
    if transposed and (problem.b_order == "column" or n <= min(m, 128)):
        return True
    return problem.out_order == "column" and (m >= min(n, profile.vector_width) or k <= 8)


def choose(profile: Profile, problem: Problem) -> GemmConfig:
    if problem.packed and problem.packed.export_to_image:
        return GemmConfig("reshaped_rhs", 1 if problem.m == 1 else 4, **rhs_fields(problem.packed))
    swap = _should_swap(profile, problem)
    problem = problem.transposed() if swap else problem
    fields: Fields = {
        "body": "blocked",
        "swap_operands": swap,
        "stage_lhs": _is_16_bit(problem.dtype),
    }
    m, n, k, _ = problem.sizes
    plain = not (problem.packed or problem.patches or problem.is_integer)
    along_k = problem.b_order == "column" and (problem.a_order == "row" or m == 1)
    # Each dot product ends in a sum across lanes, which more rows need a deeper K to hide.
    floats = plain and BY_NAME[problem.b_dtype] in FLOATS
    if floats and (_is_tiny(profile, problem) or _has_small_b(problem)):
        fields |= _small(profile, problem)
    elif plain and along_k and m <= 2 * _FEW_ROWS and k >= max(profile.vector_width, 8 * m):
        fields |= _dot(profile, problem)
    elif plain and problem.b_order == "row" and _suits_in_place(profile, problem):
        fields |= _in_place(profile, problem)
    elif plain and m <= _FEW_ROWS and problem.b_order == "row" and n >= profile.vector_width:
        fields |= _sweep(profile, problem)
    else:
        fields |= _blocked(profile, problem)
    return GemmConfig(**fields)


def schedule(profile: Profile, problem: Problem, blocks: GemmConfig) -> GemmConfig:
    m, n, k, batch = problem.sizes
    # The tile body is the quicker to build, and the only one that reads images.
    if blocks.export_to_image or m * n * k * batch < _SMALL_WORK:
        return blocks
    count = max(1, min(8, (profile.registers - 2) // (blocks.m0 + 1)))
    count = max(1, count // ceil_div(blocks.n0, profile.vector_width))
    fields = cache_blocks(profile, problem, (blocks.m0, count * blocks.n0))
    fields |= {"split_k": 1, "stage_rhs": True, "stage_lhs": _is_16_bit(problem.dtype)}
    return replace(blocks, body="blocked", n_blocks=count, **fields)
