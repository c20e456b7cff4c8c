// The decoder of quantized weights, for every format. A weight is scale * (code - ZERO_CODE) +
// offset. A quad is the codes of four depths, one in each byte of a word. Each function serves N0
// columns of a block of panels.cl.
//
// Options:
//   STORED_BITS    of a code in memory: 2, 3, 4, 5, 6 or 8
//   HAS_TABLE      whether a stored code is an index into the bytes of TABLE_0, TABLE_1, TABLE_2, TABLE_3
//   CODE_BITS      of a code after any look-up. Only the codes that expand.cl writes have a sign.
//   ZERO_CODE      the code that stands for zero; 0 with HAS_OFFSET
//   HAS_OFFSET     whether each scale comes with an offset
//   PARTS          of a block, each with its own scale: 1 or 2
//   HAS_HEADER     whether the floats lead every eight blocks, which hold small factors of them
//   SCALE_TYPE     of those floats: F16, BF16 or F32
//   CONVERT_BYTES  whether the device makes a float of any byte of a word in one instruction
//   REREADS_WORDS  whether registers are so few that a word is better read twice than kept
// Quirk: FLUSHES_HALVES.

#define EVERY_BYTE 0x01010101u
#define to_floats JOIN(convert_float, N0)
#define as_floats JOIN(as_float, N0)
#define as_words JOIN(as_uint, N0)

typedef struct { float_vec scale, offset; } scales_t;

// In a block that expand.cl writes, each part's floats follow its codes.
INLINE int quad_field(int quad) { return quad + quad * PARTS / 8 * FLOATS; }
INLINE int float_field(int i) { return i + (i / FLOATS + 1) * 8 / PARTS; }

// Adreno's half arithmetic flushes subnormal numbers, which most of Q6_K's scales are. vload_half
// must keep them in OpenCL's full profile, but in the embedded profile only integers are safe.
INLINE float_vec float_at(block_t block, int i)
{
    if (SCALE_TYPE == F32) return as_floats(load_word(block, float_field(i)));
    if (SCALE_TYPE == F16 && !FLUSHES_HALVES) return load_halves(block, HAS_HEADER, i);
    const word_vec bits = load_shorts(block, HAS_HEADER, i) << 16;
    if (SCALE_TYPE == BF16) return as_floats(bits);
    // `normal` has a leading one even where the exponent is 0. Only there is the other term less.
    const float_vec normal = as_floats((bits >> 3 & 0x0FFFE000) + (112 << 23));
    const float_vec subnormal = MULTIPLY_ADD(normal, (float_vec)2, (float_vec)-0x1p-14f);
    return as_floats(as_words(min(normal, subnormal)) | (bits & 0x80000000u));
}

// The floats of a block's part, or with HAS_HEADER of its header.
INLINE scales_t floats_at(block_t block, int part)
{
    const int first = HAS_HEADER ? 0 : part * FLOATS;
    return (scales_t){float_at(block, first), HAS_OFFSET ? float_at(block, first + 1) : 0};
}

// A block's 16 bits of factors are each part's scale, then its offset. Lone scales have a sign.
INLINE float_vec factor_at(block_t block, int i)
{
    const int bits = 16 / (PARTS * FLOATS);
#if DOT == DOT_PTX && N0 == 4
    // NVIDIA converts integers at an eighth of its speed. In the mantissa of 2^23 they need none.
    const uint sign = HAS_OFFSET ? 0 : 1u << bits - 1;
    const uint4 factors = load_short_pairs(block, false, 0).xxyy >> i * bits + (uint4)(0, 16, 0, 16) & (1u << bits) - 1;
    return as_floats(factors ^ (0x4B000000 | sign)) - (0x1p23f + sign);
#else
#if N0 == 4 && !ON_CPU
    const uint4 top = load_short_pairs(block, false, 0).xxyy << 32 - (i + 1) * bits - (uint4)(0, 16, 0, 16);
#else
    const word_vec top = load_shorts(block, false, 0) << 32 - (i + 1) * bits;
#endif
    return HAS_OFFSET ? to_floats(top >> 32 - bits) : to_floats(as_ints(top) >> 32 - bits);
#endif
}

INLINE scales_t factors_at(block_t block, int part)
{
    return (scales_t){factor_at(block, part * FLOATS), HAS_OFFSET ? factor_at(block, part * FLOATS + 1) : 0};
}

INLINE scales_t scales_at(block_t block, int part)
{
    const scales_t floats = floats_at(block, part);
    if (!HAS_HEADER) return floats;
    const scales_t factors = factors_at(block, part);
    return (scales_t){floats.scale * factors.scale, floats.offset * factors.offset};
}

// Codes are stored in sets: the fewest quads that fill whole words. Each word takes as many whole
// quads as fit, and the other quads run through the words' spare bits.
#define SET_WORDS (STORED_BITS == 6 ? 3 : STORED_BITS % 2 ? STORED_BITS : 1)
#define SET_QUADS (8 * SET_WORDS / STORED_BITS)
#define WHOLE_QUADS (8 / STORED_BITS)
#define SPARE_BITS (8 % STORED_BITS)

INLINE word_vec stored_codes_at(block_t given, int quad)
{
    block_t block = given;
    if (SCALE_TYPE == F32) return load_word(block, quad_field(quad));
    const int first_word = quad / SET_QUADS * SET_WORDS, i = quad % SET_QUADS;
    if (i < SET_WORDS * WHOLE_QUADS) {
        const word_vec word = load_word(block, first_word + i / WHOLE_QUADS);
        return word >> i % WHOLE_QUADS * STORED_BITS & ((1 << STORED_BITS) - 1) * EVERY_BYTE;
    }
#if REREADS_WORDS
    // The shift gives zero, but hides that these words were read before.
    block.words = field_after(block.words, block.pitch >> 16 + quad, 1);
#endif
    word_vec codes = 0;
    UNROLL for (int word = 0; word < SET_WORDS; ++word) {
        // The bits of the code that this word's spare bits hold, if any.
        const int low = word * SPARE_BITS - (i - SET_WORDS * WHOLE_QUADS) * STORED_BITS;
        if (low <= -SPARE_BITS || low >= STORED_BITS) continue;
        const uint mask = ((1 << low + SPARE_BITS) - (low > 0 ? 1 << low : 1)) & (1 << STORED_BITS) - 1;
        codes |= load_word(block, first_word + word) >> 8 - SPARE_BITS - low & mask * EVERY_BYTE;
    }
    return codes;
}

#if DOT == DOT_PTX
// Bytes 0 to 3 of `low` and 4 to 7 of `high`, as each nibble of `order` picks them.
INLINE uint pick_bytes(uint low, uint high, uint order)
{
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(order));
    return low;
}
#endif

#if HAS_TABLE
#if X86_DOTS
byte_vec pshufb(byte_vec table, byte_vec indices) INTRINSIC("pshuf.b.512", "avx2.pshuf.b", "ssse3.pshuf.b.128");
#endif

INLINE uchar entry_at(uint index)
{
    const uint low = index < 4 ? TABLE_0 : TABLE_1, high = index < 12 ? TABLE_2 : TABLE_3;
    return (index < 8 ? low : high) >> 8 * index;  // OpenCL takes a shift modulo 32.
}

INLINE word_vec look_up(word_vec indices)
{
#if X86_DOTS
    uint table[N0];  // x86 wants a copy for every 128 bits.
    UNROLL for (int i = 0; i < N0 / 4; ++i) vstore4((uint4)(TABLE_0, TABLE_1, TABLE_2, TABLE_3), i, table);
    return __builtin_astype(pshufb(as_bytes(vload_vec(0, table)), as_bytes(indices)), word_vec);
#elif DOT == DOT_PTX
    // prmt picks four of eight bytes, by the nibbles of a number.
    uint words[N0];
    vstore_vec(indices, 0, words);
    UNROLL for (int i = 0; i < N0; ++i) {
        const uint order = pick_bytes(words[i] | words[i] >> 4, 0, 0x4420), low = order & 0x7777;
        words[i] = pick_bytes(pick_bytes(TABLE_0, TABLE_1, low), pick_bytes(TABLE_2, TABLE_3, low), order >> 1 & 0x4444 | 0x3210);
    }
    return vload_vec(0, words);
#elif !ON_CPU
    // Lane by lane, since Mesa spends three instructions on a choice between vectors.
    uint words[N0];
    vstore_vec(indices, 0, words);
    UNROLL for (int i = 0; i < N0; ++i) {
        const uchar4 index = as_uchar4(words[i]);
        words[i] = as_uint((uchar4)(entry_at(index.x), entry_at(index.y), entry_at(index.z), entry_at(index.w)));
    }
    return vload_vec(0, words);
#else
    // All four bytes at once: each bit of an index chooses between two halves of what is left.
    word_vec bits[4];
    UNROLL for (int bit = 0; bit < 4; ++bit) {
        const word_vec ones = indices >> bit & EVERY_BYTE;
        bits[bit] = (ones << 8) - ones;
    }
#define ENTRY(table, i) ((word_vec)(((table) >> 8 * (i) & 255) * EVERY_BYTE))
#define ONE_OF_4(table) bitselect(bitselect(ENTRY(table, 0), ENTRY(table, 1), bits[0]), bitselect(ENTRY(table, 2), ENTRY(table, 3), bits[0]), bits[1])
    return bitselect(bitselect(ONE_OF_4(TABLE_0), ONE_OF_4(TABLE_1), bits[2]), bitselect(ONE_OF_4(TABLE_2), ONE_OF_4(TABLE_3), bits[2]), bits[3]);
#endif
}
#else
#define look_up(codes) (codes)
#endif

// The codes of depths 4 * quad to 4 * quad + 3 of a block.
INLINE word_vec codes_at(block_t block, int quad)
{
    return look_up(stored_codes_at(block, quad));
}

// codes_at, for a quad that is known only at run time.
INLINE word_vec pick_codes(block_t whole, uint quad)
{
    block_t block = whole;
#if RHS_IMAGE
    const uint choices = 8, i = quad;
#else
    const uint choices = SET_QUADS, i = quad % SET_QUADS;
    block.words = FIELD_AT(block.words, BITS32, quad / SET_QUADS * SET_WORDS * PITCH);
    if (!SPARE_BITS) return look_up(load_word(block, 0) >> i * STORED_BITS & ((1 << STORED_BITS) - 1) * EVERY_BYTE);
#endif
    word_vec codes = 0;  // Masks, since a compiler may make branches of a choice.
    UNROLL for (int other = 0; other < choices; ++other) codes |= stored_codes_at(block, other) & (other == i ? ~0u : 0);
    return look_up(codes);
}

// One byte of a quad, less ZERO_CODE.
INLINE float_vec levels_in(word_vec codes, int byte)
{
#if CONVERT_BYTES
    return to_floats(BYTE(codes, N0, false, byte)) - (float)ZERO_CODE;
#elif DOT == DOT_PTX
    // One instruction puts a byte in the mantissa of 2^23, where it reads as 2^23 + code.
    uint words[N0];
    vstore_vec(codes, 0, words);
    UNROLL for (int i = 0; i < N0; ++i) words[i] = pick_bytes(0x4B000000, words[i], 0x3004 + byte);
    return as_floats(vload_vec(0, words)) - (0x1p23f + ZERO_CODE);
#else
    // In the mantissa of `base`, a code reads as base + code, which saves a conversion and a shift.
    const float base = byte % 2 ? 0x1p15f : 0x1p23f;
    const word_vec code = codes >> byte / 2 * 16 & 255 << byte % 2 * 8;
    return as_floats(code | as_uint(base)) - (base + ZERO_CODE);
#endif
}

INLINE float_vec weights_of(scales_t scales, float_vec levels)
{
    return HAS_OFFSET ? MULTIPLY_ADD(levels, scales.scale, scales.offset) : levels * scales.scale;
}

#if !RHS_IMAGE && !STAGED_PITCH
// Half a block, for a body that stages weights as floats.
#define GROUP_DEPTH 16
typedef struct {
    word_vec codes[4];
    scales_t scales;
} group_t;

INLINE group_t load_group(problem_t p, source_t rhs, int column, uint k)
{
    const block_t block = block_at(panel_at(rhs, p.rhs.row, column), k / BLOCK_DEPTH);
    const uint second = k / GROUP_DEPTH % 2;
    group_t group;
    UNROLL for (int quad = 0; quad < 4; ++quad) group.codes[quad] = pick_codes(block, 4 * second + quad);
    group.scales = scales_at(block, second % PARTS);
    return group;
}

INLINE float_vec weights_at(const group_t *group, int depth)
{
    return weights_of(group->scales, levels_in(group->codes[depth / 4], depth % 4));
}
#endif
