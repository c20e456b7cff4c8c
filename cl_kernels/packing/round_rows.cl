// Rounds the rows of A to int8 for groups.cl. A work-item takes p.item_columns depths of one row.
//
// Each block of 32 depths becomes twelve words: eight of codes, then as floats its scale and the
// sums of the codes of its first half, its second half and both. Depths past K are zero.
// Option: LHS_TYPE.
__kernel void round_rows(problem_t p, source_t restrict source, __global uint4 *restrict target)
{
    const int first_k = p.first_column + get_global_id(0) * p.item_columns;
    const int row = p.first_row + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (row >= p.end_row || slice >= p.end_slice) return;
    const int outer = slice / p.inner_batch, inner = slice % p.inner_batch;
    source = AT(source, LHS_TYPE, batch_offset(p.lhs, outer, inner) + plane_offset(p.lhs, p.lhs.plane_rows > 0, row));
    target += (batch_offset(p.out, outer, inner) + row * p.out.row) / 4;
    for (int k = first_k; k < min(first_k + p.item_columns, p.end_column); k += 32) {
        const rounding_t block = round_block(source, p.lhs.column, k, p.k);
        const int low = block.sums[0], high = block.sums[1];
        target[k / 32 * 3] = block.codes[0];
        target[k / 32 * 3 + 1] = block.codes[1];
        target[k / 32 * 3 + 2] = as_uint4((float4)(block.scale, low, high, low + high));
    }
}
