"""The tensor body's addresses in local memory, as its own functions compute them on the device."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import BY_NAME
from clgemm.device.profiles import Profile
from clgemm.layout import (
    RowMajor,
    TensorOpMultiplicandCongruous,
    TensorOpMultiplicandCrosswise,
    bank_conflicts,
)
from clgemm.stages.multiply import multiply_stage
from clgemm.stages.product import Access, Product

# Rows of (x, k, byte address) for each work-item: first its copies, then its matrix rows.
PROBE = """
INLINE __global int4 *probe_side(__global int4 *to, __local uchar *tile, side_t s, int share)
{
    EACH_CHUNK(s) *to++ = (int4)(OWN_CHUNK(s, i), (int)(chunk_target(tile, s, i) - tile), 0);
    for (int x = 0; x < s.tile; x += 16) for (int k = 0; k < TILE_K; k += DEPTH)
        *to++ = (int4)(x, k, (int)(matrix_row(tile, s, x / share * share, x % share, k) - tile), 1);
    return to;
}

__kernel void probe(__global int4 *to, int count, __local uchar *tile)
{
    probe_side(to + THREAD * 2 * count, tile, LHS_SIDE, WARP_M);
    probe_side(to + THREAD * 2 * count + count, tile, RHS_SIDE, WARP_N);
}
"""
MOST_ROWS = 128


def probe(queue, dtype, tile, work_group, along_k, packed):
    """Addresses as [side, row, work-item, field], from the options that a real product gets."""
    sides = dict(zip(("item_rows", "item_columns", "depth_block"), tile, strict=True))
    config = GemmConfig(body="tensor", k0=16, work_group=work_group, **sides)
    lhs, rhs = (Access(0, *((512, 1) if k else (1, 512)), dtype=BY_NAME[dtype]) for k in along_k)
    if packed:
        rhs = rhs._replace(blocked=config.rhs_info.layout(512, 512))
    product = Product(512, 512, 512, 1, 1, lhs, rhs, Access(0, 512, 1))
    profile = Profile("a GPU", nvidia_capability=90)
    source = multiply_stage(profile, product, config).source
    text = source._replace(files=source.files[: source.files.index("swizzle") + 1]).text
    program = cl.Program(queue.context, text + PROBE).build(
        f"{source.options} {profile.build_options}"
    )
    threads = work_group[0] * work_group[1]
    rows = cl_array.to_device(queue, np.full((threads, 2, MOST_ROWS, 4), -1, np.int32))
    program.probe(queue, (threads,), (threads,), rows.data, np.int32(MOST_ROWS), cl.LocalMemory(16))
    return rows.get().transpose(1, 2, 0, 3)


def expected_bytes(x, k, tile, depth, along_k, bits, widest):
    """Panels of up to `widest` bytes follow each other, each in the library's layout."""
    (c, s), extent = ((k, x), (depth, tile)) if along_k else ((x, k), (tile, depth))
    crosswise = min(extent[0], widest * 8 // bits)
    kind = TensorOpMultiplicandCrosswise if along_k else TensorOpMultiplicandCongruous
    panel = crosswise, extent[1]
    layout = kind.packed(panel, bits, crosswise)
    return (c // crosswise * layout.capacity(panel) + layout((c % crosswise, s))) * bits // 8


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")  # NVIDIA has one for any kernel.
@pytest.mark.parametrize(
    ("dtype", "tile", "work_group", "along_k", "packed"),
    [
        ("float16", (128, 256, 64), (32, 8), (True, False), False),
        ("bfloat16", (128, 128, 32), (64, 2), (True, True), False),
        ("float16", (16, 32, 128), (64, 1), (False, False), False),
        ("int8", (64, 128, 16), (64, 2), (True, True), False),
        ("int8", (64, 128, 32), (64, 2), (True, True), True),
    ],
)
def test_addresses_are_the_layouts_and_free_of_conflicts(
    queue, dtype, tile, work_group, along_k, packed
):
    packing = 4 if dtype == "int8" else 1  # The kernel counts words; the layout, elements.
    bits, depth = 8 * BY_NAME[dtype].itemsize, tile[2] * packing
    for side, rows in enumerate(probe(queue, dtype, tile, work_group, along_k, packed)):
        shape = tile[side], depth, along_k[side], bits, 16 if side and packed else 128
        copies, reads = (rows[rows[:, 0, 3] == kind].T for kind in (0, 1))
        x, k, address, _ = copies
        assert np.array_equal(address, expected_bytes(x, k * packing, *shape))
        assert np.array_equal(
            np.sort(address, None), np.arange(0, tile[side] * depth * bits // 8, 16)
        )

        # The PTX manual's fragments: A's four matrices go down and then along K, B's two along K.
        x, k, address, _ = reads
        lane = np.arange(len(x))[:, None] % 32
        down, deep = (lane // 8 % 2, lane // 16)[:: -1 if side else 1]
        x = x + 8 * down + lane % 8 * along_k[side]
        k = k * packing + 128 // bits * deep + lane % 8 * (not along_k[side])
        assert np.array_equal(address, expected_bytes(x, k, *shape))

        for instruction in (*copies[2].T, *reads[2].T):
            assert bank_conflicts(RowMajor(0), [(0, byte) for byte in instruction], 8) == 0
