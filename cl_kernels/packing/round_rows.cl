// Rounds the rows of A to int8 for groups.cl, a block of 32 depths at a time. Each block becomes
// twelve words: eight of codes, then as floats its scale and the sums of the codes of its first
// half, its second half and both. Depths past K are zero, and a NaN or an infinity spoils the scale.
__kernel void round_rows(problem_t p, source_t restrict source, __global uint4 *restrict target)
{
    const int first_k = p.first_column + get_global_id(0) * p.item_columns;
    const int row = p.first_row + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (row >= p.end_row || slice >= p.end_slice) return;
    const int outer = slice / p.inner_batch, inner = slice % p.inner_batch;
    source = AT(source, LHS_TYPE, batch_offset(p.lhs, outer, inner) + plane_offset(p.lhs, p.lhs.plane_rows > 0, row));
    target += (batch_offset(p.out, outer, inner) + row * p.out.row) / 4;
    for (int k = first_k; k < min(first_k + p.item_columns, p.end_column); k += 32) {
        float8 x[4];
        uint8 top = 0;  // As integers, magnitudes keep their order and a NaN is the largest.
        UNROLL for (int i = 0; i < 4; ++i) {
            const int start = k + 8 * i;
            float run[8];
            if (p.lhs.column == 1 && start + 8 <= p.k) vstore8(load8(AT(source, LHS_TYPE, start), LHS_TYPE, false), 0, run);
            else UNROLL for (int j = 0; j < 8; ++j)
                run[j] = start + j < p.k ? load(AT(source, LHS_TYPE, (start + j) * p.lhs.column), LHS_TYPE, false) : 0;
            x[i] = vload8(0, run);
            top = max(top, as_uint8(x[i]) & 0x7FFFFFFF);
        }
        const uint4 top4 = max(top.lo, top.hi);
        const float peak = as_float(max(max(top4.x, top4.y), max(top4.z, top4.w)));
        const float scale = peak < 127 * FLT_MIN ? FLT_MIN : peak / 127;
        float totals[2];
        UNROLL for (int i = 0; i < 2; ++i) {
            const int8 low = convert_int8(rint(x[2 * i] / scale)), high = convert_int8(rint(x[2 * i + 1] / scale));
            const int4 sums = low.lo + low.hi + high.lo + high.hi;
            target[k / 32 * 3 + i] = as_uint4((char16)(convert_char8(low), convert_char8(high)));
            totals[i] = sums.x + sums.y + sums.z + sums.w;
        }
        target[k / 32 * 3 + 2] = as_uint4((float4)(scale, totals[0], totals[1], totals[0] + totals[1]));
    }
}
