// The body for quantized weights: a register tile of M0 x (N_BLOCKS * N0) that decodes each weight
// once, as it is used.
//
// A work-group covers p.item_rows x p.item_columns. ACROSS of its LANES work-items stand side by
// side, so that their reads coalesce. The rest share out the blocks of K, and add their parts in a
// fixed order. Rows and columns past the edge are computed, and dropped by the epilogue.
//
// Options: those of quantized.cl and lanes.cl, and
//   INT8_ROWS   A is what round_rows.cl wrote for tiles of M0 rows. Otherwise it is plain.
//   ROW_RUN     the values of a plain row that are read at once
//   RAGGED_K    K is not whole blocks, and the rows are plain
//   ALTERNATES  the sharers take blocks in turn, so that a group reads one stream, as a desktop's
//               memory wants. Otherwise each takes one stretch, and only steps its pointers.
//   ONE_TILE    the group has all its LANES, and one tile for each
//   SLICES      off for one matrix in one split, which spares each work-item two divisions
//   FENCED      see add_block

#define EACH_ROW UNROLL for (int i = 0; i < M0; ++i)
#define EACH_VECTOR UNROLL for (int j = 0; j < N_BLOCKS; ++j)
#define EACH_SUM EACH_VECTOR EACH_ROW

// Decoding is cheap only at a constant depth, and Mesa unrolls no long loop, whatever the pragma.
#define FOUR_TIMES(step, first) step(t, s, first), step(t, s, first + 1), step(t, s, first + 2), step(t, s, first + 3)

// A CPU compiles one epilogue in a loop much faster; a GPU would put the sums in memory.
#if ON_CPU
#define EACH_OUTPUT NO_UNROLL
#else
#define EACH_OUTPUT UNROLL
#endif

// With few rows it is less work to scale a block's sums than its weights. An offset then multiplies
// the sum of the row. A CPU adds that no faster, as it would fill one lane of a vector.
#define SCALES_SUMS (INT8_ROWS || !ON_CPU || M0 <= 2 && !HAS_OFFSET)
// In the same way a GPU applies a header once, to sums that have met only the blocks' factors.
#define DEFERS_HEADER (HAS_HEADER && !ON_CPU && !ALTERNATES && M0 == 1)

typedef struct {
    source_t a[M0];    // each one step before what is to be read next
    ptrdiff_t a_step;  // in bytes
    block_t b[N_BLOCKS];
    sum_vec sums[N_BLOCKS][M0];
    scales_t deferred[N_BLOCKS][M0];  // what the header's scale and offset are still to multiply
} tile_t;

INLINE scales_t own_scales(block_t block, int part)
{
    return DEFERS_HEADER ? factors_at(block, part) : scales_at(block, part);
}

// Adds scale * dots + offset * total to sum (j, i).
INLINE void add_scaled(tile_t *t, int j, int i, scales_t scales, float_vec dots, float total)
{
    sum_vec *scaled = DEFERS_HEADER ? &t->deferred[j][i].scale : &t->sums[j][i];
    sum_vec *offset = DEFERS_HEADER ? &t->deferred[j][i].offset : &t->sums[j][i];
    *scaled = MULTIPLY_ADD(dots, scales.scale, *scaled);
    if (HAS_OFFSET) *offset = multiply_add(*offset, total, scales.offset);
}

#if INT8_ROWS
#define ROW_STEPS (3 * M0)  // in a block
#define ROW_STEP_BYTES 16
#define FLIP (RHS_SIGNED && ZERO_CODE == 128)  // gives the codes a sign, where the device needs one

INLINE uint row_word(const tile_t *t, int field, int i)
{
    const int index = field * M0 + i;
    uint words[4];
    vstore4(READ(uint, 4, step_on(t->a[0], t->a_step, index / 4 + 1), true), 0, words);
    return words[index % 4];
}

// A part's scale and total follow the last of its codes.
INLINE uint row_scale(const tile_t *t, int part, int i) { return row_word(t, part == PARTS - 1 ? 10 : 4, i); }
INLINE uint row_total(const tile_t *t, int part, int i) { return row_word(t, part == PARTS - 1 ? 11 : 5, i); }

typedef struct { int_vec dots[N_BLOCKS][M0]; } partial_t;

INLINE void start_part(const tile_t *t, partial_t *s, int part)
{
    EACH_SUM s->dots[j][i] = ZERO_CODE && !FLIP ? -ZERO_CODE * (int)row_total(t, part, i) : 0;
}

INLINE void add_quad(tile_t *t, partial_t *s, int quad)
{
    uint a[M0];
    EACH_ROW a[i] = row_word(t, quad / 4 * 6 + quad % 4, i);
    EACH_VECTOR {
        const word_vec codes = codes_at(t->b[j], quad) ^ (FLIP ? SIGN_BITS : 0);
        EACH_ROW s->dots[j][i] = add_dots(s->dots[j][i], a[i], codes);
    }
}

INLINE void end_part(tile_t *t, const partial_t *s, int part)
{
    float scale[M0], total[M0];
    EACH_ROW scale[i] = as_float(row_scale(t, part, i));
    EACH_ROW total[i] = HAS_OFFSET ? as_float(row_total(t, part, i)) : 0;
    EACH_VECTOR {
        const scales_t scales = own_scales(t->b[j], part);
        EACH_ROW add_scaled(t, j, i, scales, to_floats(s->dots[j][i]) * scale[i], total[i]);
    }
    if (part == PARTS - 1) t->a[0] = step_on(t->a[0], t->a_step, ROW_STEPS);
}
#else
#define ROW_STEPS (BLOCK_DEPTH / ROW_RUN)
#define ROW_STEP_BYTES ((ptrdiff_t)ROW_RUN * size_of(LHS_TYPE) * depth_step(LHS, p.lhs))

// A quad's codes lie `shift` bits up in each byte of `word`, among other bits.
typedef struct { word_vec word; int shift; } quad_t;

INLINE quad_t quad_at(block_t block, int quad)
{
    if (HAS_TABLE || quad % SET_QUADS >= SET_WORDS * WHOLE_QUADS) return (quad_t){codes_at(block, quad), 0};
    const int i = quad % SET_QUADS;
    return (quad_t){load_word(block, quad / SET_QUADS * SET_WORDS + i / WHOLE_QUADS), i % WHOLE_QUADS * STORED_BITS};
}

// One depth's codes less ZERO_CODE, times LEVEL_UNIT: a power of two that comes for free.
#define CODE_MASK ((1u << CODE_BITS) - 1)
#if CONVERT_BYTES
// At the top of a byte and with its highest bit flipped, a code is its level as a signed number.
#define LEVEL_UNIT (HAS_OFFSET ? 1 : 1 << 8 - CODE_BITS)
INLINE float_vec unscaled_at(block_t block, int depth)
{
    const quad_t quad = quad_at(block, depth / 4);
    if (HAS_OFFSET) return to_floats(BYTE(codes_at(block, depth / 4), N0, false, depth % 4));
    const uint highest = ZERO_CODE * EVERY_BYTE * (STORED_BITS == 4 && !HAS_TABLE ? 0x11 : 1 << quad.shift);
    const word_vec levels = (quad.word ^ highest) << 8 - CODE_BITS - quad.shift & CODE_MASK * LEVEL_UNIT * EVERY_BYTE;
    return to_floats(BYTE(levels, N0, true, depth % 4));
}
#elif DOT == DOT_PTX
#define LEVEL_UNIT 1
INLINE float_vec unscaled_at(block_t block, int depth) { return levels_in(codes_at(block, depth / 4), depth % 4); }
#else
// The unit is so small that a block's sum of finite rows cannot overflow.
#define LEVEL_UNIT (ON_CPU && SCALES_SUMS && SCALE_TYPE == F16 ? 1.0f / (32 << CODE_BITS) : 1)
INLINE float_vec unscaled_at(block_t block, int depth)
{
    // In the mantissa of `base`, a code reads as base + code * LEVEL_UNIT, with no conversion.
    const quad_t quad = quad_at(block, depth / 4);
    const int bit = depth % 4 * 8 + quad.shift, down = bit + CODE_BITS > 23 ? 16 : 0;
    const float base = 0x1p23f / (1 << bit - down) * LEVEL_UNIT;
    return as_floats((quad.word >> down & CODE_MASK << bit - down) | as_uint(base)) - (base + ZERO_CODE * LEVEL_UNIT);
}
#endif

typedef struct {
    value_t a[M0][ROW_RUN];
    sum_vec dots[N_BLOCKS][M0];
    float totals[M0];
    scales_t scales[N_BLOCKS];
} partial_t;

INLINE void add_depth(tile_t *t, partial_t *s, int depth)
{
    if (depth % ROW_RUN == 0) EACH_ROW {
        t->a[i] = step_on(t->a[i], t->a_step, 1);
        load_run(s->a[i], 1, ROW_RUN, LHS, t->a[i]);
    }
    EACH_ROW s->totals[i] += s->a[i][depth % ROW_RUN];
    EACH_VECTOR {
        const float_vec levels = unscaled_at(t->b[j], depth);
        const float_vec b = SCALES_SUMS ? levels : weights_of(s->scales[j], levels);
        sum_vec *sums = SCALES_SUMS ? s->dots[j] : t->sums[j];
        EACH_ROW sums[i] = multiply_add(sums[i], s->a[i][depth % ROW_RUN], b);
    }
}

INLINE void start_part(const tile_t *t, partial_t *s, int part)
{
    EACH_SUM s->dots[j][i] = s->totals[i] = -0.0f;
    if (!SCALES_SUMS) EACH_VECTOR s->scales[j] = scales_at(t->b[j], part);
}

INLINE void add_quad(tile_t *t, partial_t *s, int quad)
{
    FOUR_TIMES(add_depth, 4 * quad);
}

INLINE void end_part(tile_t *t, const partial_t *s, int part)
{
    if (SCALES_SUMS) EACH_VECTOR {
        scales_t scales = own_scales(t->b[j], part);
        scales.scale *= 1.0f / LEVEL_UNIT;
        EACH_ROW add_scaled(t, j, i, scales, s->dots[j][i], s->totals[i]);
    }
}
#endif

// Some compilers decode a whole block while they wait for the rows, and then spill. With
// FENCED, tests that always pass cut the block into four, and no compiler moves work across them.
INLINE void add_block(tile_t *t, problem_t p)
{
    partial_t partial, *s = &partial;
    start_part(t, s, 0);
    add_quad(t, s, 0), add_quad(t, s, 1);
    if (!FENCED || p.zero < 1) add_quad(t, s, 2), add_quad(t, s, 3);
    if (PARTS == 2) end_part(t, s, 0), start_part(t, s, 1);
    add_quad(t, s, 4), add_quad(t, s, 5);
    if (!FENCED || p.zero < 2) add_quad(t, s, 6), add_quad(t, s, 7);
    end_part(t, s, PARTS - 1);
}

// The first of N0 columns, for each vector of a tile.
typedef struct { int offset, first, spacing; } columns_t;

INLINE void open_blocks(tile_t *t, problem_t p, WEIGHTS_ARGUMENT rhs, columns_t columns, int block)
{
    EACH_VECTOR {
        const int column = block_start(RHS, columns.first + j * columns.spacing, p.n);
        open_block(t->b + j, rhs, panel_in(rhs, columns.offset, p.rhs.row, column), block);
    }
}

// The next `count` blocks, which have one header.
INLINE void add_run(tile_t *t, problem_t p, WEIGHTS_ARGUMENT rhs, int count)
{
    EACH_SUM t->deferred[j][i].scale = t->deferred[j][i].offset = 0;
    for (; count; --count) {
        EACH_VECTOR take_block(t->b + j, rhs);
        add_block(t, p);
        EACH_VECTOR leave_block(t->b + j);
    }
}

INLINE void apply_header(tile_t *t)
{
    EACH_VECTOR {
        const scales_t header = floats_at(t->b[j], 0);
        EACH_ROW t->sums[j][i] += header.scale * t->deferred[j][i].scale;
        if (HAS_OFFSET) EACH_ROW t->sums[j][i] += header.offset * t->deferred[j][i].offset;
    }
}

// The depths after the whole blocks. Only the formats that `pack` rounds to have any.
INLINE void add_tail(tile_t *t, problem_t p, WEIGHTS_ARGUMENT rhs, uint count)
{
    EACH_VECTOR take_block(t->b + j, rhs);
    NO_UNROLL for (uint k = 0; k < count; ++k) {
        value_t a[M0];
        load_slice(a, LHS, t->a, depth_offset(LHS, p.lhs, p, k + ROW_RUN));
        EACH_VECTOR {
            const float_vec levels = levels_in(pick_codes(t->b[j], k / 4) >> k % 4 * 8, 0);
            const float_vec b = weights_of(scales_at(t->b[j], 0), levels);
            EACH_ROW t->sums[j][i] = multiply_add(t->sums[j][i], a[i], b);
        }
    }
}

INLINE void open_rows(tile_t *t, const source_t *pointers, int block)
{
    EACH_ROW t->a[i] = AT(pointers[i], BITS8, (block * ROW_STEPS - 1) * t->a_step);
}

// One work-item's share of a tile: turn `turn` of `turns`.
INLINE void sum_tile(tile_t *t, problem_t p, source_t lhs, WEIGHTS_ARGUMENT rhs, job_t job, int row,
                     columns_t columns, uint turn, uint turns)
{
    const int start = (uint)job.first_k / BLOCK_DEPTH;
    const uint blocks = (uint)(job.end_k - job.first_k + (INT8_ROWS ? BLOCK_DEPTH - 1 : 0)) / BLOCK_DEPTH;
    const int first = start + blocks * turn / turns, end = start + blocks * (turn + 1) / turns;
    source_t pointers[M0];
    locate_block(pointers, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
    t->a_step = INT8_ROWS || LHS_K_STEP ? HIDDEN_STEP((int)ROW_STEP_BYTES, p.rhs.row) : ROW_STEP_BYTES;
    open_rows(t, pointers, first);
    EACH_SUM t->sums[j][i] = 0;
#if ALTERNATES
    for (int block = start + turn; block < start + blocks; block += turns) {
        open_rows(t, pointers, block);
        open_blocks(t, p, rhs, columns, block);
#if DOT == DOT_PTX && !RHS_IMAGE
        // NVIDIA's compiler issues a block's loads one by one. Neighbours each ask for one word of it.
        EACH_VECTOR __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(word_field(t->b[j], (uint)LANE % STORED_BITS)));
#endif
        add_run(t, p, rhs, 1);
    }
    open_rows(t, pointers, end);
    open_blocks(t, p, rhs, columns, end);
#elif HAS_HEADER
    for (int block = first; block < end; ++block) {
        open_blocks(t, p, rhs, columns, block);
        add_run(t, p, rhs, min((block | 7) + 1, end) - block);
        block |= 7;
        // Found anew, the header's address takes no registers during the run.
        if (DEFERS_HEADER) open_blocks(t, p, rhs, columns, block), apply_header(t);
    }
#else
    open_blocks(t, p, rhs, columns, first);
    add_run(t, p, rhs, end - first);
#endif
    if (RAGGED_K && turn == turns - 1 && job.end_k % BLOCK_DEPTH) add_tail(t, p, rhs, job.end_k % BLOCK_DEPTH);
}

#define OWN_JOB OPEN_JOB(SLICES ? p.first_slice + get_group_id(2) : 0)

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    __local sum_vec shared[LANES > ACROSS ? N_BLOCKS * M0 * LANES : 1];
    if (!SLICES) p.splits = p.inner_batch = 1, p.split_depth = p.k;
    const int lanes = ONE_TILE ? LANES : LANE_COUNT, across = min(ACROSS, lanes);
    const uint turns = LANES > ACROSS ? max(lanes / ACROSS, 1) : 1, turn = LANES > ACROSS ? (uint)LANE / ACROSS : 0;
    const int first_column = p.first_column + get_group_id(0) * p.item_columns;
    const int first_row = p.first_row + get_group_id(1) * p.item_rows;
    const int end_column = min(ONE_TILE ? p.n : min(first_column + p.item_columns, p.n), p.end_column);
    const int end_row = min(ONE_TILE ? p.m : min(first_row + p.item_rows, p.m), p.end_row);
    for (int left = first_column; ONE_TILE || left < end_column; left += across * N_BLOCKS * N0)
        for (int row = first_row; ONE_TILE || row < end_row; row += M0) {
            const int column = left + (uint)LANE % ACROSS * N0;
            tile_t t;
            sum_tile(&t, p, lhs, rhs, OWN_JOB, row, (columns_t){OWN_JOB.rhs, column, across * N0}, turn, turns);
            sum_vec sums[N_BLOCKS * M0];
            EACH_SUM sums[j * M0 + i] = t.sums[j][i];
            if (LANES > ACROSS) add_lanes(sums, N_BLOCKS * M0, shared);
            // Opened anew, so that the output's addresses take no registers while the sums are made.
            const job_t job = OWN_JOB;
            EACH_OUTPUT for (int sum = 0; sum < N_BLOCKS * M0; ++sum) {
                const int own = column + sum / M0 * across * N0;
                const sum_vec total = next_sum(sums, N_BLOCKS * M0, sum);
                if (turn == 0 && own < end_column && row + sum % M0 < end_row)
                    finish(p, job, total, row + sum % M0, lanes_from(p, own, own));
            }
            if (ONE_TILE) return;
        }
}
