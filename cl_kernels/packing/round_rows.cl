// Rounds the rows of A to int8 for groups.cl. A work-item takes p.item_columns depths of one row.
//
// Each half of a block of 32 depths becomes six words: four of codes, the block's float scale, and
// the total of the part that ends there. That is the int sum of its codes, or with HAS_OFFSET the
// float sum of its rounded values. Depths past K are zero.
//
// Options: LHS_TYPE; PARTS and HAS_OFFSET, of the weights; M0, the rows of a tile. Their words are
// interleaved, so that one load serves several rows. The last row fills the last tile.
__kernel void round_rows(problem_t p, source_t restrict source, __global uint *restrict target)
{
    const int first_k = p.first_column + get_global_id(0) * p.item_columns;
    const int row = p.first_row + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (row >= p.end_row || slice >= p.end_slice) return;
    const int outer = slice / p.inner_batch, inner = slice % p.inner_batch;
    source = AT(source, LHS_TYPE, batch_offset(p.lhs, outer, inner) + plane_offset(p.lhs, p.lhs.plane_rows > 0, min(row, p.m - 1)));
    target += batch_offset(p.out, outer, inner) + row / M0 * M0 * p.out.row + row % M0;
    for (int k = first_k; k < min(first_k + p.item_columns, p.end_column); k += 32) {
        const rounding_t block = round_block(source, p.lhs.column, k, p.k);
        uint words[12];
        vstore4(block.codes[0], 0, words);
        vstore4(block.codes[1], 0, words + 6);
        words[4] = words[10] = as_uint(block.scale);
        UNROLL for (int i = 0; i < 2; ++i) {
            const int total = PARTS == 1 ? block.sums[0] + block.sums[1] : block.sums[i];
            words[6 * i + 5] = HAS_OFFSET ? as_uint(total * block.scale) : (uint)total;
        }
        UNROLL for (int i = 0; i < 12; ++i) target[(k / 32 * 12 + i) * M0] = words[i];
    }
}
