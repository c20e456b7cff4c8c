// Expands a strip of quantized weights, for a product with so many rows that decoding each weight
// once is less work than decoding it for every tile. A work-item takes N0 columns of one block.
//
// The strip is p.n columns of p.rhs, and the window's rows count depths.
// The target has panels of TARGET_PANEL columns, p.out.row elements apart, as the body reads them:
//   F32 or F16  Each depth is one run across the panel. Depths up to p.k are written.
//   BITS32      Each block is the layout of panels.cl, with 8-bit codes and float32 scales. With
//               RHS_SIGNED the codes are the signed levels.
// Columns that fill the last panel repeat others.
//
// Options: TARGET_TYPE, TARGET_PANEL, and those of panels.cl and quantized.cl.

#define EXPANDED_FIELDS (8 + PARTS * FLOATS)

INLINE void write_halves(float4 x, target_t to)
{
#if DOT == DOT_PTX
    // With vstorea_half4 this kernel is twice as slow. Only GPUs with tensor cores get here.
    uint low, high;
    __asm__("cvt.rn.f16x2.f32 %0, %3, %2; cvt.rn.f16x2.f32 %1, %5, %4;" : "=r"(low), "=r"(high) : "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w));
    *(__global uint2 *)to = (uint2)(low, high);
#else
    vstorea_half4_rte(x, 0, (__global half *)to);
#endif
}

// Four columns at a time, which is the narrowest panel.
INLINE void write_field(target_t target, problem_t p, uint column, int field, word_vec values)
{
    uint lanes[N0];
    vstore_vec(values, 0, lanes);
    UNROLL for (int i = 0; i < N0 / 4; ++i) {
        const uint own = column + 4 * i;
        if (N0 > TARGET_PANEL && own / TARGET_PANEL > (p.n - 1) / TARGET_PANEL) continue;
        target_t to = AT(target, TARGET_TYPE, own / TARGET_PANEL * p.out.row + field * TARGET_PANEL + own % TARGET_PANEL);
        if (TARGET_TYPE == F16) write_halves(as_float4(vload4(i, lanes)), to);
        else *(__global uint4 *)to = vload4(i, lanes);
    }
}

INLINE void write_quad(target_t target, problem_t p, uint column, int index, block_t block, int quad)
{
    const word_vec codes = codes_at(block, quad);
    if (TARGET_TYPE == BITS32) {
        const word_vec levels = (codes + (128 - ZERO_CODE) * EVERY_BYTE) ^ SIGN_BITS;
        write_field(target, p, column, index * EXPANDED_FIELDS + quad_field(quad), RHS_SIGNED ? levels : codes);
        return;
    }
    const int k = index * BLOCK_DEPTH + 4 * quad;
    const scales_t scales = scales_at(block, quad * PARTS / 8);
    if (k < p.k) UNROLL for (int i = 0; i < 4; ++i)
        write_field(target, p, column, k + i, as_words(weights_of(scales, levels_in(codes, i))));
}

__kernel void expand(problem_t p, WEIGHTS_ARGUMENT rhs, target_t target)
{
    const int column = p.first_column + get_global_id(0) * N0;
    const int index = (uint)p.first_row / BLOCK_DEPTH + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (column >= p.end_column || index * BLOCK_DEPTH >= p.end_row || slice >= p.end_slice) return;
    const int outer = slice / p.inner_batch, inner = slice % p.inner_batch;
    const uint source = min(column, (p.n - 1) / N0 * N0);
    block_t block;
    open_block(&block, rhs, panel_in(rhs, batch_offset(p.rhs, outer, inner), p.rhs.row, source), index);
    take_block(&block, rhs);
    target = AT(target, TARGET_TYPE, batch_offset(p.out, outer, inner));
    // Decoding is cheap only at a constant quad, and Mesa unrolls no long loop.
#define WRITE_QUAD(quad) write_quad(target, p, column, index, block, quad)
    WRITE_QUAD(0), WRITE_QUAD(1), WRITE_QUAD(2), WRITE_QUAD(3), WRITE_QUAD(4), WRITE_QUAD(5), WRITE_QUAD(6), WRITE_QUAD(7);
    if (TARGET_TYPE == BITS32) UNROLL for (int part = 0; part < PARTS; ++part) {
        const scales_t scales = scales_at(block, part);
        const int field = index * EXPANDED_FIELDS + float_field(part * FLOATS);
        write_field(target, p, column, field, as_words(scales.scale));
        if (HAS_OFFSET) write_field(target, p, column, field + 1, as_words(scales.offset));
    }
}
