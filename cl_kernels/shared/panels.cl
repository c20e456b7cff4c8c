// Where the fields of quantized weights lie: the layout that clgemm/weights/panels.py writes, and
// the reads from it. quantized.cl says what the fields mean. Each function serves N0 columns.
//
// B lies in panels of RHS_GROUP * N0 columns. Each field runs across the whole panel, so that one
// vector load serves N0 columns. A block of 32 depths is STORED_BITS words of codes, then fields of
// 16 bits for its scales. With HAS_HEADER, more such fields lead every eight blocks. Padding in N
// and K holds finite weights.
//
// Options: those of quantized.cl, and one of these if B is not in a buffer:
//   RHS_IMAGE     each row of an image is a panel, and each pixel four words. N0 is 4.
//   STAGED_PITCH  the body has copied panels to local memory, and padded them to this many columns
// Quirks: FOLDS_POINTER_STEPS, NEEDS_SAMPLER.

#define BLOCK_DEPTH 32
#define PANEL (RHS_GROUP * N0)
#if STAGED_PITCH
#define PITCH STAGED_PITCH
#else
#define PITCH PANEL
#endif
#define FLOATS (1 + HAS_OFFSET)
#define HEADER_WORDS (HAS_HEADER ? FLOATS * PITCH / 2 : 0)
// Expanded weights have float32 scales, which are simply more words.
#define WORD_FIELDS (STORED_BITS + (SCALE_TYPE == F32 ? PARTS * FLOATS : 0))
#define SHORT_FIELDS (HAS_HEADER ? 1 : SCALE_TYPE == F32 ? 0 : FLOATS)
#define BLOCK_WORDS (WORD_FIELDS * PITCH + SHORT_FIELDS * PITCH / 2)

// The words from a panel's start to a block, and to its header.
INLINE int block_offset(uint block) { return block * BLOCK_WORDS + (block / 8 + 1) * HEADER_WORDS; }
INLINE int header_offset(uint block) { return block / 8 * (8 * BLOCK_WORDS + HEADER_WORDS); }

// Mesa has no load at an offset, and builds each constant distance anew in three instructions.
// A step that it can neither see nor split is built once, and then each load in a series costs one
// addition. `positive` is any such number that is known only at run time.
#if FOLDS_POINTER_STEPS
#define HIDDEN_STEP(bytes, positive) ((ptrdiff_t)((bytes) + ((positive) >> 31)) + ((positive) >> 31))
#else
#define HIDDEN_STEP(bytes, positive) (bytes)
#endif

// The distance of `count` steps, each taken on its own so that a series shares them.
#define DEFINE_STEPS(name, pointer_t, at)                                                          \
    INLINE pointer_t name(pointer_t pointer, ptrdiff_t step, int count)                            \
    {                                                                                              \
        const int single = FOLDS_POINTER_STEPS ? 12 : 0;                                           \
        UNROLL for (int i = 0; i < single; ++i) pointer = i < count ? at(pointer, BITS8, step) : pointer; \
        return count > single ? at(pointer, BITS8, (count - single) * step) : pointer;             \
    }
DEFINE_STEPS(step_on, source_t, AT)

#if RHS_IMAGE
#define WEIGHTS_ARGUMENT __read_only image2d_t

// No struct may hold an image, so a body fetches each block to registers before it decodes it.
// Mesa keeps a struct in memory if it has padding.
typedef struct { int words, shorts, y, upper; } panel_t;
typedef struct {
    panel_t at;
    uint4 words[WORD_FIELDS];
    uint2 shorts[2][FLOATS];  // the block's, and the header's
} block_t;

INLINE panel_t panel_in(WEIGHTS_ARGUMENT rhs, int offset, int panel_words, uint column)
{
    const uint x = column % PANEL, y = (uint)offset / panel_words + column / PANEL;
    return (panel_t){x / 4, x / 8, y, x / 4 % 2};
}

#if NEEDS_SAMPLER
__constant sampler_t unfiltered = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define READ_PIXEL(image, x, y) read_imageui(image, unfiltered, (int2)(x, y))
#else
#define READ_PIXEL(image, x, y) read_imageui(image, (int2)(x, y))
#endif

// A pixel holds the 16-bit fields of eight columns.
INLINE uint2 read_half_pixel(WEIGHTS_ARGUMENT rhs, panel_t at, uint words)
{
    const uint4 pixel = READ_PIXEL(rhs, at.shorts + words / 4, at.y);
    return at.upper ? pixel.hi : pixel.lo;
}

INLINE void open_block(block_t *block, WEIGHTS_ARGUMENT rhs, panel_t panel, uint index)
{
    if (HAS_HEADER) UNROLL for (int i = 0; i < FLOATS; ++i)
        block->shorts[1][i] = read_half_pixel(rhs, panel, header_offset(index) + i * PITCH / 2);
    block->at = panel;
    block->at.words += (uint)block_offset(index) / 4;
    block->at.shorts += (uint)block_offset(index) / 4;
}

INLINE void take_block(block_t *block, WEIGHTS_ARGUMENT rhs)
{
    UNROLL for (int i = 0; i < WORD_FIELDS; ++i) block->words[i] = READ_PIXEL(rhs, block->at.words + i * PITCH / 4, block->at.y);
    UNROLL for (int i = 0; i < SHORT_FIELDS; ++i)
        block->shorts[0][i] = read_half_pixel(rhs, block->at, WORD_FIELDS * PITCH + i * PITCH / 2);
}

INLINE void leave_block(block_t *block)
{
    block->at.words += BLOCK_WORDS / 4;
    block->at.shorts += BLOCK_WORDS / 4;
}

INLINE uint4 load_word(block_t block, int i) { return block.words[i]; }
INLINE uint2 load_short_pairs(block_t block, bool in_header, int i) { return block.shorts[in_header][i]; }

INLINE uint4 load_shorts(block_t block, bool in_header, int i)
{
    return load_short_pairs(block, in_header, i).xxyy >> (uint4)(0, 16, 0, 16) & 0xFFFF;
}

INLINE float4 load_halves(block_t block, bool in_header, int i)
{
    const uint2 pairs = load_short_pairs(block, in_header, i);
    return vload_half4(0, (const half *)&pairs);
}

#else
#define WEIGHTS_ARGUMENT source_t restrict

#if STAGED_PITCH
#define SPACE __local
#define FIELD_AT(field, type, index) ((field) + (index) * size_of(type))
#define READ_FIELD(type, width, field) (*(__local const JOIN(type, width) *)(field))
#define FIELDS_ALIGNED true
#else
#define SPACE __global
#define FIELD_AT AT
#define READ_FIELD(type, width, field) READ(type, width, field, FIELDS_ALIGNED)
#define FIELDS_ALIGNED (!ON_CPU && RHS_GROUP % 2 == 0)
#endif
typedef SPACE const uchar *field_t;
DEFINE_STEPS(field_after, field_t, FIELD_AT)

// `words` is where the first of N0 columns has its first field. The steps are in bytes: from word to
// word, from the last word to the 16-bit fields, and from those to the next block.
typedef struct { field_t words, header; ptrdiff_t pitch, to_shorts, to_next; } block_t;
typedef block_t panel_t;

INLINE panel_t panel_at(field_t rhs, int panel_words, uint column)
{
    field_t first = FIELD_AT(rhs, BITS32, column / PANEL * panel_words);
    const int x = PANEL == N0 ? 0 : column % PANEL, skipped = SHORT_FIELDS ? 4 * PITCH - 2 * x : 0;
    const int rest = 4 * (BLOCK_WORDS - (WORD_FIELDS - 1) * PITCH) - skipped;
    return (panel_t){FIELD_AT(first, BITS32, x), FIELD_AT(first, BITS16, x), HIDDEN_STEP(4 * PITCH, panel_words),
                     SHORT_FIELDS ? HIDDEN_STEP(skipped, panel_words) : 0, HIDDEN_STEP(rest, panel_words)};
}

INLINE block_t block_at(panel_t panel, uint block)
{
    block_t moved = panel;
    moved.words = FIELD_AT(panel.words, BITS32, block_offset(block));
    moved.header = FIELD_AT(panel.header, BITS32, header_offset(block));
    return moved;
}

INLINE field_t word_field(block_t block, int i) { return field_after(block.words, block.pitch, i); }

INLINE field_t short_field(block_t block, bool in_header, int i)
{
    field_t own = field_after(word_field(block, WORD_FIELDS - 1), block.to_shorts, 1);
    return FIELD_AT(in_header ? block.header : own, BITS16, i * PITCH);
}

// A body that may meet an image opens a block, and then takes and leaves it and those that follow
// under its header. On Mesa one pointer steps through all their fields, and waits on the last: moved
// before a load and not after it, it needs no second register.
#define panel_in(rhs, offset, panel_words, column) panel_at(AT(rhs, BITS32, offset), panel_words, column)

INLINE void open_block(block_t *block, source_t rhs, panel_t panel, uint index)
{
    *block = block_at(panel, index);
    if (FOLDS_POINTER_STEPS) block->words = FIELD_AT(block->words, BITS8, -block->to_next);
}

INLINE void take_block(block_t *block, source_t rhs)
{
    if (FOLDS_POINTER_STEPS) block->words = field_after(block->words, block->to_next, 1);
}

INLINE void leave_block(block_t *block)
{
    block->words = FOLDS_POINTER_STEPS ? short_field(*block, false, 0) : FIELD_AT(block->words, BITS32, BLOCK_WORDS);
}

INLINE word_vec load_word(block_t block, int i) { return READ_FIELD(uint, N0, word_field(block, i)); }

INLINE word_vec load_shorts(block_t block, bool in_header, int i)
{
    return JOIN(convert_uint, N0)(READ_FIELD(ushort, N0, short_field(block, in_header, i)));
}

// The same for four columns, two in each word.
INLINE uint2 load_short_pairs(block_t block, bool in_header, int i)
{
    return READ_FIELD(uint, 2, short_field(block, in_header, i));
}

INLINE float_vec load_halves(block_t block, bool in_header, int i)
{
    SPACE const half *from = (SPACE const half *)short_field(block, in_header, i);
    return FIELDS_ALIGNED ? JOIN(vloada_half, N0)(0, from) : JOIN(vload_half, N0)(0, from);
}
#endif
