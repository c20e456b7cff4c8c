// The loader of quantized weights. Every format is unsigned codes and their scales, in the layout that
// clgemm/weights/panels.py writes.
//
// B lies in panels of RHS_GROUP * N0 columns, p.rhs.row words apart. Each field runs across the
// whole panel, so one vector load serves N0 columns. A block of 32 depths is two groups of
// CODE_BITS / 2 words, then 16 bits of scale: a float16 or, in Q4_K and Q6_K, two factors of the
// HEADERS float16 values that lead every eight blocks. Padding in N and K holds finite weights.

#define GROUP_DEPTH 16
#define GROUP_WORDS (CODE_BITS / 2)
#define PANEL (RHS_GROUP * N0)
#define BLOCK_WORDS (2 * GROUP_WORDS * PANEL + PANEL / 2)
#define MIDDLE (HEADERS == 2 ? 0 : 1 << (CODE_BITS - 1))  // the code of zero, where there is one
#define ALIGNED (!ON_CPU && RHS_GROUP % 2 == 0)
#define to_floats JOIN(convert_float, N0)

DEFINE_LOAD(load_bits, uint, N0)
#define load_bits_vec JOIN(load_bits, N0)

// Sixteen depths of N0 columns. A weight is scale * (code - MIDDLE) - least.
typedef struct {
    word_vec words[GROUP_WORDS];
    float_vec scale, least;
    source_t first_word;
} group_t;

INLINE group_t load_half_block(problem_t p, source_t rhs, uint column, uint block, int second)
{
    const int x = column % PANEL, header_words = HEADERS * PANEL / 2;
    source_t panel = AT(rhs, BITS32, column / PANEL * p.rhs.row);
    source_t words = AT(panel, BITS32, block * BLOCK_WORDS + (block / 8 + 1) * header_words);
    source_t header = AT(AT(panel, BITS32, block / 8 * (8 * BLOCK_WORDS + header_words)), F16, x);
    source_t scales = AT(AT(words, BITS32, 2 * GROUP_WORDS * PANEL), F16, x);
#if DOT == DOT_PTX
    // NVIDIA's compiler issues these loads one by one. Neighbours each ask for one row of the block.
    source_t wanted = AT(words, BITS32, x + x / N0 % (2 * GROUP_WORDS) * PANEL);
    if (!second) __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(wanted));
#endif
    group_t group;
    group.first_word = AT(AT(words, BITS32, x), BITS32, second * GROUP_WORDS * PANEL);
    UNROLL for (int i = 0; i < GROUP_WORDS; ++i) {
        source_t from = AT(AT(words, BITS32, x), BITS32, (second * GROUP_WORDS + i) * PANEL);
        group.words[i] = load_bits_vec(from, BITS32, ALIGNED);
    }
    group.scale = load_vec(HEADERS ? header : scales, F16, ALIGNED);
    group.least = 0;
#if HEADERS == 2
    const word_vec factors = load_bits_vec(scales, BITS16, ALIGNED);
    group.scale *= to_floats(as_ints(factors & 255));
    group.least = load_vec(AT(header, F16, PANEL), F16, ALIGNED) * to_floats(as_ints(factors >> 8));
#elif HEADERS == 1
    group.scale *= to_floats(BYTE(load_bits_vec(scales, BITS16, ALIGNED), N0, true, second));
#endif
    return group;
}

INLINE group_t load_group(problem_t p, source_t rhs, int column, uint k)
{
    return load_half_block(p, rhs, column, k / 32, k / 16 % 2);
}

// The codes of depths 4 * quad to 4 * quad + 3, a byte each.
INLINE word_vec codes_at(const group_t *group, int quad)
{
    const word_vec *words = group->words;
#if CODE_BITS == 4
    return words[quad / 2] >> quad % 2 * 4 & 0x0F0F0F0F;
#elif CODE_BITS == 6
    if (quad < 3) return words[quad] & 0x3F3F3F3F;
    return (words[0] >> 6 & 0x03030303) | (words[1] >> 4 & 0x0C0C0C0C) | (words[2] >> 2 & 0x30303030);
#else
    return words[quad];
#endif
}

// One byte of the codes, less MIDDLE.
INLINE float_vec levels_in(word_vec codes, int byte)
{
#if CONVERT_BYTES
    // Mali converts any byte of a word in one instruction, and shifts at a quarter of that rate.
    return to_floats(BYTE(codes, N0, false, byte)) - (float)MIDDLE;
#elif DOT == DOT_PTX
    // One instruction puts a byte in the mantissa of 2^23, where it reads as 2^23 + code.
    uint words[N0];
    vstore_vec(codes, 0, words);
    UNROLL for (int i = 0; i < N0; ++i) __asm__("prmt.b32 %0, 0x4B000000, %0, %1;" : "+r"(words[i]) : "r"(0x3004 + byte));
    return JOIN(as_float, N0)(vload_vec(0, words)) - (0x1p23f + MIDDLE);
#else
    // In the mantissa of `base`, a code reads as base + code, which saves a conversion and a shift.
    const float base = byte % 2 ? 0x1p15f : 0x1p23f;
    const word_vec code = codes >> byte / 2 * 16 & 255 << byte % 2 * 8;
    return JOIN(as_float, N0)(code | as_uint(base)) - (base + MIDDLE);
#endif
}

INLINE float_vec levels_at(const group_t *group, int depth)
{
    return levels_in(codes_at(group, depth / 4), depth % 4);
}

INLINE float_vec weights_of(const group_t *group, float_vec levels)
{
    return HEADERS == 2 ? levels * group->scale - group->least : levels * group->scale;
}

INLINE float_vec weights_at(const group_t *group, int depth)
{
    return weights_of(group, levels_at(group, depth));
}
