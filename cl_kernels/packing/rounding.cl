// Rounds a block of a row of A, 32 depths, to int8 codes and one scale. Option: LHS_TYPE.

typedef struct {
    uint4 codes[2];  // of each half
    int sums[2];     // of each half's codes
    float scale;
} rounding_t;

// Sixteen values from depth `first` of a row whose values are `step` apart. Those past `end` are 0.
INLINE float16 load_half_of_block(source_t row, int step, int first, int end)
{
    if (step == 1 && first + 16 <= end) return load16(AT(row, LHS_TYPE, first), LHS_TYPE, false);
    float values[16];
    UNROLL for (int i = 0; i < 16; ++i)
        values[i] = first + i < end ? load(AT(row, LHS_TYPE, (first + i) * step), LHS_TYPE, false) : 0;
    return vload16(0, values);
}

// A NaN or an infinity spoils the scale, and so the whole row of the result.
INLINE rounding_t round_block(source_t row, int step, int first, int end)
{
    const float16 low = load_half_of_block(row, step, first, end), high = load_half_of_block(row, step, first + 16, end);
    // As integers, magnitudes keep their order and a NaN is the largest.
    const uint16 top16 = max(as_uint16(low) & 0x7FFFFFFF, as_uint16(high) & 0x7FFFFFFF);
    const uint8 top8 = max(top16.lo, top16.hi);
    const uint4 top4 = max(top8.lo, top8.hi);
    const uint2 top2 = max(top4.lo, top4.hi);
    const float peak = as_float(max(top2.x, top2.y));
    rounding_t block;
    block.scale = peak < 127 * FLT_MIN ? FLT_MIN : peak / 127;
    UNROLL for (int i = 0; i < 2; ++i) {
        // Adding 1.5 * 2^23 rounds to the nearest integer, and leaves it in the low bits.
        const uint16 codes = as_uint16((i ? high : low) / block.scale + 0x1.8p23f) - as_uint(0x1.8p23f);
        const uint8 sum8 = codes.lo + codes.hi;
        const uint4 sum4 = sum8.lo + sum8.hi;
        const uint2 sum2 = sum4.lo + sum4.hi;
        block.codes[i] = as_uint4(convert_uchar16(codes));
        block.sums[i] = as_int(sum2.x + sum2.y);
    }
    return block;
}
