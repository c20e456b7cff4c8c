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
        float16 x[2];
        UNROLL for (int i = 0; i < 2; ++i) {
            const int start = k + 16 * i;
            float run[16];
            if (p.lhs.column == 1 && start + 16 <= p.k) vstore16(load16(AT(source, LHS_TYPE, start), LHS_TYPE, false), 0, run);
            else UNROLL for (int j = 0; j < 16; ++j)
                run[j] = start + j < p.k ? load(AT(source, LHS_TYPE, (start + j) * p.lhs.column), LHS_TYPE, false) : 0;
            x[i] = vload16(0, run);
        }
        // As integers, magnitudes keep their order and a NaN is the largest.
        const uint16 top16 = max(as_uint16(x[0]) << 1, as_uint16(x[1]) << 1);
        const uint4 top4 = max(max(top16.lo.lo, top16.lo.hi), max(top16.hi.lo, top16.hi.hi));
        const float peak = as_float(max(max(top4.x, top4.y), max(top4.z, top4.w)) >> 1);
        const float scale = peak < 127 * FLT_MIN ? FLT_MIN : peak / 127;
        float totals[2];
        UNROLL for (int i = 0; i < 2; ++i) {
            const float16 codes = rint(x[i] / scale);
            target[k / 32 * 3 + i] = as_uint4(convert_char16(convert_int16(codes)));
            totals[i] = dot(codes.lo.lo + codes.lo.hi + codes.hi.lo + codes.hi.hi, (float4)1);
        }
        target[k / 32 * 3 + 2] = as_uint4((float4)(scale, totals[0], totals[1], totals[0] + totals[1]));
    }
}
