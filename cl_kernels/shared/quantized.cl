// The loader of quantized weights: every format, in the one layout that clgemm/weights/panels.py
// writes. A weight is scale * (code - ZERO_CODE) + offset. Each function serves N0 columns.
//
// B lies in panels of RHS_GROUP * N0 columns, and each field runs across the whole panel, so that
// one vector load serves N0 columns. A block of 32 depths is STORED_BITS words of codes, then its
// scales in fields of 16 bits. A quad is the codes of four depths, one in each byte of a word.
// Padding in N and K holds finite weights.
//
// Options:
//   STORED_BITS     of a code in memory: 2, 3, 4, 5, 6 or 8
//   HAS_TABLE       whether a stored code is an index into the 16 bytes of TABLE_0 to TABLE_3
//   CODE_BITS       of a code after any look-up. Codes have no sign.
//   ZERO_CODE       the code that stands for zero; 0 with HAS_OFFSET
//   HAS_OFFSET      whether each scale comes with an offset
//   PARTS           of a block, each with its own scale: 1 or 2
//   HAS_HEADER      whether the floats lead every eight blocks, which hold small factors of them
//   SCALE_TYPE      of those floats: F16 or BF16
//   HALVES_BY_BITS  whether to widen float16 with integer arithmetic, where it may be flushed
//   CONVERT_BYTES   whether the device makes a float of any byte of a word in one instruction

#define BLOCK_DEPTH 32
#define PANEL (RHS_GROUP * N0)
#define FLOATS (1 + HAS_OFFSET)
#define HEADER_WORDS (HAS_HEADER ? FLOATS * PANEL / 2 : 0)
#define BLOCK_WORDS (STORED_BITS * PANEL + (HAS_HEADER ? 1 : FLOATS) * PANEL / 2)
#define EVERY_BYTE 0x01010101u
#define PANELS_ALIGNED (!ON_CPU && RHS_GROUP % 2 == 0)
#define to_floats JOIN(convert_float, N0)
#define as_floats JOIN(as_float, N0)
#define as_words JOIN(as_uint, N0)

DEFINE_LOAD(load_bits, uint, N0)
#define load_bits_vec JOIN(load_bits, N0)

// Where the first of N0 columns has its fields of 32 bits and of 16.
typedef struct { source_t words, shorts; } panel_t;
typedef struct { source_t words, scales, header; } block_t;
typedef struct { float_vec scale, offset; } scales_t;

INLINE panel_t panel_at(source_t rhs, int panel_words, uint column)
{
    source_t first = AT(rhs, BITS32, column / PANEL * panel_words);
    return (panel_t){AT(first, BITS32, column % PANEL), AT(first, BITS16, column % PANEL)};
}

INLINE block_t block_at(panel_t panel, uint block)
{
    const int start = block * BLOCK_WORDS + (block / 8 + 1) * HEADER_WORDS;
    return (block_t){AT(panel.words, BITS32, start),
                     AT(AT(panel.shorts, BITS32, start), BITS32, STORED_BITS * PANEL),
                     AT(panel.shorts, BITS32, block / 8 * (8 * BLOCK_WORDS + HEADER_WORDS))};
}

INLINE word_vec load_word(block_t block, int i)
{
    return load_bits_vec(AT(block.words, BITS32, i * PANEL), BITS32, PANELS_ALIGNED);
}

// Adreno's half arithmetic flushes subnormal numbers, which most of Q6_K's scales are. vload_half
// must keep them in OpenCL's full profile, but in the embedded profile only integers are safe.
INLINE float_vec load_floats(source_t from)
{
    if (SCALE_TYPE == F16 && !HALVES_BY_BITS)
        return PANELS_ALIGNED ? JOIN(vloada_half, N0)(0, (__global const half *)from)
                              : JOIN(vload_half, N0)(0, (__global const half *)from);
    const word_vec bits = load_bits_vec(from, BITS16, PANELS_ALIGNED);
    if (SCALE_TYPE == BF16) return as_floats(bits << 16);
    // `normal` has a leading one even where the exponent is 0. Only there is the other term less.
    const float_vec normal = as_floats(((bits & 0x7FFF) << 13) + (112 << 23));
    return as_floats(as_words(min(normal, 2 * normal - 0x1p-14f)) | (bits << 16 & 0x80000000u));
}

// A block's 16 bits of factors are each part's scale, then its offset. Lone scales have a sign.
INLINE float_vec factor_at(block_t block, int i)
{
    const int bits = 16 / (PARTS * FLOATS);
    const word_vec factors = load_bits_vec(block.scales, BITS16, PANELS_ALIGNED);
    if (HAS_OFFSET) return to_floats(as_ints(factors >> i * bits & (1u << bits) - 1));
    return to_floats(as_ints(factors << 32 - (i + 1) * bits) >> 32 - bits);
}

INLINE scales_t scales_at(block_t block, int part)
{
    source_t floats = HAS_HEADER ? block.header : block.scales;
    scales_t scales = {load_floats(floats), (float_vec)0};
    if (HAS_OFFSET) scales.offset = load_floats(AT(floats, BITS16, PANEL));
    if (HAS_HEADER) scales.scale *= factor_at(block, part * FLOATS);
    if (HAS_HEADER && HAS_OFFSET) scales.offset *= factor_at(block, part * FLOATS + 1);
    return scales;
}

// Codes are stored in sets: the fewest quads that fill whole words. Each word takes as many whole
// quads as fit, and the other quads run through the words' spare bits.
#define SET_WORDS (STORED_BITS == 6 ? 3 : STORED_BITS % 2 ? STORED_BITS : 1)
#define SET_QUADS (8 * SET_WORDS / STORED_BITS)
#define WHOLE_QUADS (8 / STORED_BITS)
#define SPARE_BITS (8 % STORED_BITS)

INLINE word_vec stored_codes_at(block_t block, int quad)
{
    const int first_word = quad / SET_QUADS * SET_WORDS, i = quad % SET_QUADS;
    if (i < SET_WORDS * WHOLE_QUADS) {
        const word_vec word = load_word(block, first_word + i / WHOLE_QUADS);
        return word >> i % WHOLE_QUADS * STORED_BITS & ((1 << STORED_BITS) - 1) * EVERY_BYTE;
    }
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

#if HAS_TABLE
#if X86_DOTS
byte_vec pshufb(byte_vec table, byte_vec indices) INTRINSIC("pshuf.b.512", "avx2.pshuf.b", "ssse3.pshuf.b.128");
#endif

INLINE word_vec look_up(word_vec indices)
{
#if X86_DOTS
    uint table[N0];  // x86 wants a copy for every 128 bits.
    UNROLL for (int i = 0; i < N0 / 4; ++i) vstore4((uint4)(TABLE_0, TABLE_1, TABLE_2, TABLE_3), i, table);
    return __builtin_astype(pshufb(as_bytes(vload_vec(0, table)), as_bytes(indices)), word_vec);
#else
    // All four bytes at once: each bit of an index chooses between two halves of what is left.
    const uint table[4] = {TABLE_0, TABLE_1, TABLE_2, TABLE_3};
    word_vec left[16];
    UNROLL for (int i = 0; i < 16; ++i) left[i] = (table[i / 4] >> i % 4 * 8 & 255) * EVERY_BYTE;
    UNROLL for (int bit = 0; bit < 4; ++bit) {
        const word_vec ones = indices >> bit & EVERY_BYTE, chosen = (ones << 8) - ones;
        UNROLL for (int i = 0; i < 8; ++i)
            if (i < 8 >> bit) left[i] = left[2 * i] ^ (chosen & (left[2 * i] ^ left[2 * i + 1]));
    }
    return left[0];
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
INLINE word_vec pick_codes(block_t block, uint quad)
{
    block.words = AT(block.words, BITS32, quad / SET_QUADS * SET_WORDS * PANEL);
    const uint i = quad % SET_QUADS;
    if (!SPARE_BITS) return look_up(load_word(block, 0) >> i * STORED_BITS & ((1 << STORED_BITS) - 1) * EVERY_BYTE);
    word_vec codes = codes_at(block, 0);
    UNROLL for (int other = 1; other < SET_QUADS; ++other) codes = other == i ? codes_at(block, other) : codes;
    return codes;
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
    UNROLL for (int i = 0; i < N0; ++i) __asm__("prmt.b32 %0, 0x4B000000, %0, %1;" : "+r"(words[i]) : "r"(0x3004 + byte));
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
    return HAS_OFFSET ? levels * scales.scale + scales.offset : levels * scales.scale;
}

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
