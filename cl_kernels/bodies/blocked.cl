// The CPU body: one work-item is a whole core's loop nest. It covers p.item_rows x p.item_columns
// of the output in register tiles of M0 x (N_BLOCKS * N0), and K in blocks of p.depth_block.
//
// STAGE_RHS copies each block of B to local memory as dense panels of value_t, and STAGE_LHS each
// strip of A. That packs, widens, transposes and dequantizes inside the launch, while the data is in
// cache. Without them the tile reads the operands in place. Sums wait in local memory between
// blocks of K. The host sizes `cache`: sums, then panels, then the strip.
//
// Options: M0, N0, N_BLOCKS, STAGE_LHS and STAGE_RHS; QUANTIZED, for a B that quantized.cl decodes;
// WALKS_PANELS, which takes the loop nest of panel.cl in place of the one here.

#define TILE_COLUMNS (N_BLOCKS * N0)
#define TILE_VECTORS (M0 * N_BLOCKS)
#define HALF_BLOCKS ((N_BLOCKS + 1) / 2)
// A plain B read in place is swept a few rows at a time, and every tile fetches its next rows, or
// after the last rows its next columns.
#define SWEEPS_ROWS (!STAGE_RHS && !RHS_GROUP && RHS_X_STEP == 1)

// See cpu_dots.cl: the sums of a row start at minus its excess.
#if INTEGER && FLIPS_SIGNS
#define add_products add_flipped_dots
#else
#define add_products multiply_add
#endif

// Unrolled, a loop spills its sums if it also converts B, and on Arm in any case.
#if STAGE_RHS && !INTEGER && !ON_ARM64
#define UNROLL_DEPTH _Pragma("unroll 2")
#else
#define UNROLL_DEPTH NO_UNROLL
#endif

typedef struct {
    source_t a[M0], b[N_BLOCKS][N0];  // the operands in place
    __local const value_t *strip;     // and staged
    __local const value_vec *panel;
    int first_k, end_k;
    sum_t start[M0];  // what each row's sums start from
    source_t ahead;   // the next address to prefetch, and how far that moves for each k
    long ahead_step;
} tile_t;

INLINE value_vec load_rhs_vec(problem_t p, const source_t *pointers, int offset)
{
#if INTEGER
    if (RHS_TYPE == BITS8) {  // a plain B, whose words are spread over four rows
        value_vec words = 0;
        UNROLL for (int i = 0; i < 4; ++i) words |= load_vec(pointers[0] + offset + i * (p.rhs.column >> 2), BITS8, false) << 8 * i;
        return words;
    }
#endif
    return load_slice_vec(pointers, offset);
}

// Adds one block of K to `rows` x `blocks` vectors of sums. Both are constants at each call.
INLINE void add_tile(__local sum_vec *saved, problem_t p, const tile_t *t, bool resume, int rows, int blocks)
{
    sum_vec sums[M0][N_BLOCKS];
#define EACH_SUM UNROLL for (int i = 0; i < M0; ++i) UNROLL for (int j = 0; j < N_BLOCKS; ++j) if (i < rows && j < blocks)
    EACH_SUM sums[i][j] = t->start[i];
    __local const value_t *strip = t->strip;
    __local const value_vec *panel = t->panel;
    source_t ahead = t->ahead;
    for (int k = t->first_k; k < t->end_k;) {
        const int end = STAGE_LHS ? t->end_k : run_end(LHS, p, k, t->end_k);
        long a_offset = depth_offset(LHS, p.lhs, p, k), b_offset = depth_offset(RHS, p.rhs, p, k);
        UNROLL_DEPTH for (; k < end; ++k, ++strip, panel += N_BLOCKS) {
            if (!is_linear(LHS)) a_offset = depth_offset(LHS, p.lhs, p, k);
            if (!is_linear(RHS)) b_offset = depth_offset(RHS, p.rhs, p, k);
            value_vec b[N_BLOCKS];
            UNROLL for (int j = 0; j < N_BLOCKS; ++j) if (j < blocks) {
                b[j] = STAGE_RHS ? panel[j] : load_rhs_vec(p, t->b[j], b_offset);
                if (SWEEPS_ROWS) PREFETCH(AT(t->b[j][0], RHS_TYPE, b_offset + t->ahead_step));
            }
            if (!SWEEPS_ROWS) PREFETCH(ahead);
            ahead += t->ahead_step;
            UNROLL for (int i = 0; i < M0; ++i) if (i < rows) {
                const value_t a = STAGE_LHS ? strip[i * p.depth_block]
                                            : load(AT(t->a[i], LHS_TYPE, a_offset), LHS_TYPE, false);
                UNROLL for (int j = 0; j < N_BLOCKS; ++j) if (j < blocks) sums[i][j] = add_products(sums[i][j], a, b[j]);
            }
            a_offset += depth_step(LHS, p.lhs);
            b_offset += depth_step(RHS, p.rhs);
        }
    }
    // Each block is summed from zero, which keeps a deep sum from drifting.
    if (resume) EACH_SUM sums[i][j] += saved[i * N_BLOCKS + j];
    EACH_SUM saved[i * N_BLOCKS + j] = sums[i][j];
}

// Edge tiles take a smaller variant, so one more row or column does not cost a whole tile.
INLINE void add_rows(__local sum_vec *saved, problem_t p, const tile_t *t, bool resume, int rows, int columns)
{
    if (N_BLOCKS > 1 && columns <= N0) add_tile(saved, p, t, resume, rows, 1);
    else if (N_BLOCKS > 2 && columns <= HALF_BLOCKS * N0) add_tile(saved, p, t, resume, rows, HALF_BLOCKS);
    else add_tile(saved, p, t, resume, rows, N_BLOCKS);
}

INLINE void start_rows(tile_t *t, problem_t p)
{
    sum_vec excess[M0];
    UNROLL for (int i = 0; i < M0; ++i) excess[i] = 0;
#if INTEGER && FLIPS_SIGNS
    for (int k = t->first_k; k < t->end_k;) {
        const int end = is_linear(LHS) ? run_end(LHS, p, k, t->end_k) : k + 1;
        NO_UNROLL for (long offset = depth_offset(LHS, p.lhs, p, k); k < end; ++k, offset += depth_step(LHS, p.lhs))
            UNROLL for (int i = 0; i < M0; ++i)
                excess[i] = add_excess(excess[i], load(AT(t->a[i], LHS_TYPE, offset), LHS_TYPE, false));
    }
#endif
    UNROLL for (int i = 0; i < M0; ++i) t->start[i] = 0 - excess[i].x;
}

INLINE void stage_lhs(__local value_t *strip, problem_t p, const tile_t *t)
{
    for (int k = t->first_k; k < t->end_k;) {
        const int end = run_end(LHS, p, k, t->end_k);
        int offset = depth_offset(LHS, p.lhs, p, k);
        if (LHS_K_STEP == 1 && is_linear(LHS) && N0 != 3)
            for (; k + N0 <= end; k += N0, offset += N0) UNROLL for (int i = 0; i < M0; ++i)
                LOOSE(__local, value_vec, strip + i * p.depth_block + k - t->first_k) =
                    load_vec(AT(t->a[i], LHS_TYPE, offset), LHS_TYPE, false);
        NO_UNROLL for (; k < end; ++k, offset += depth_step(LHS, p.lhs)) {
            if (!is_linear(LHS)) offset = depth_offset(LHS, p.lhs, p, k);
            UNROLL for (int i = 0; i < M0; ++i)
                strip[i * p.depth_block + k - t->first_k] = load(AT(t->a[i], LHS_TYPE, offset), LHS_TYPE, false);
        }
    }
}

// Copies depths [first_k, end_k) of the block of B at `column` to every N_BLOCKS-th vector of `to`.
INLINE void stage_block(__local value_vec *to, problem_t p, source_t rhs, int column, int first_k, int end_k)
{
    int k = first_k;
#if QUANTIZED
    for (; k < end_k; k += GROUP_DEPTH, to += GROUP_DEPTH * N_BLOCKS) {
        const group_t group = load_group(p, rhs, block_start(RHS, column, p.n), k);
        UNROLL for (int j = 0; j < GROUP_DEPTH; ++j) to[j * N_BLOCKS] = weights_at(&group, j);
    }
#else
    source_t pointers[N0];
    locate_block(pointers, RHS, p.rhs, rhs, block_start(RHS, column, p.n), p.n);
#if SQUARE_BLOCKS && RHS_K_STEP == 1
    for (; k + K0 <= end_k; k += K0, to += K0 * N_BLOCKS) {
        value_vec transposed[K0];
        load_transposed(transposed, RHS, pointers, depth_offset(RHS, p.rhs, p, k));
        UNROLL for (int j = 0; j < K0; ++j) to[j * N_BLOCKS] = transposed[j];
    }
#endif
    for (; k < end_k; ++k, to += N_BLOCKS) *to = load_rhs_vec(p, pointers, depth_offset(RHS, p.rhs, p, k));
#endif
}

INLINE void stage_rhs(__local value_vec *panels, problem_t p, source_t rhs, int first_column, int end_column,
                      int first_k, int end_k)
{
    // Sweeps follow the source's memory: a few rows at a time where B is contiguous along N.
    const int sweep = RHS_X_STEP == 1 && !QUANTIZED ? 8 : p.depth_block;
    const int blocks = (end_column - first_column + N0 - 1) / N0;
    for (int k = first_k; k < end_k; k += sweep)
        for (uint block = 0; block < blocks; ++block)
            stage_block(panels + (block / N_BLOCKS * p.depth_block + k - first_k) * N_BLOCKS + block % N_BLOCKS,
                        p, rhs, first_column + block * N0, k, min(k + sweep, end_k));
}

INLINE void finish_tile(problem_t p, job_t job, __local const sum_vec *saved, int row, int rows, int column)
{
    // Stores go along rows, so that neighbouring vectors complete each other's cache lines.
    const int whole = p.out.column == 1 ? min(N_BLOCKS, (p.n - column) / N0) : 0;
    if (p.out.column == 1 && whole) NO_UNROLL for (int i = 0; i < rows; ++i) UNROLL for (int j = 0; j < N_BLOCKS; ++j)
        if (j == 0 || j < whole) {
            PREFETCH(AT(job.out, OUT_TYPE, (long)plane_offset(p.out, OUT_PLANES, row + i) + column + j * N0 + 3 * TILE_COLUMNS));
            finish(p, job, saved[i * N_BLOCKS + j], row + i, (lanes_t){column + j * N0, 0, N0});
        }
    NO_UNROLL for (int j = whole; j < N_BLOCKS && column + j * N0 < p.n; ++j) {
        const lanes_t lanes = lanes_from(p, block_start(RHS, column + j * N0, p.n), column + j * N0);
        NO_UNROLL for (int i = 0; i < rows; ++i) finish(p, job, saved[i * N_BLOCKS + j], row + i, lanes);
    }
}

// Spreads the fetch of B's next block over this one's tiles: some take one cache line at each k.
INLINE void aim_prefetch(tile_t *t, problem_t p, source_t rhs, int pass, int column, int first_column)
{
    const int cache_line = 64 / size_of(RHS_TYPE), width = p.item_columns / TILE_COLUMNS;
    const int x = RHS_X_STEP == 1 ? column + pass * cache_line : first_column;
    const int k = RHS_X_STEP == 1 ? 0 : (pass * width + (column - first_column) / TILE_COLUMNS) * cache_line;
    source_t pointers[N0];
    t->ahead = rhs;
    t->ahead_step = 0;
    if (QUANTIZED || (RHS_X_STEP == 1 ? pass * cache_line >= TILE_COLUMNS : RHS_GROUP || k >= p.depth_block)) return;
    locate_block(pointers, RHS, p.rhs, rhs, block_start(RHS, x, p.n), p.n);
    t->ahead = AT(pointers[0], RHS_TYPE, depth_offset(RHS, p.rhs, p, t->end_k) + k);
    t->ahead_step = (long)size_of(RHS_TYPE) * (RHS_X_STEP == 1 ? depth_step(RHS, p.rhs) : p.rhs.row);
}

// The start or the end of this work-item's even share of the tiles along one axis.
INLINE int share(int first, int end, int tile, int axis, int side)
{
    if (get_global_size(axis) == 1) return side ? end : first;  // Tiny matrices feel a division.
    return first + (int)((ulong)((end - first) / tile) * (get_global_id(axis) + side) / get_global_size(axis)) * tile;
}

// Declares this work-item's part of the window, its job, and its matrices `a` and `b`.
#define OPEN_SHARE()                                                                               \
    const int first_column = share(p.first_column, p.end_column, TILE_COLUMNS, 0, 0);              \
    const int end_column = min(share(p.first_column, p.end_column, TILE_COLUMNS, 0, 1), p.n);      \
    const int first_row = share(p.first_row, p.end_row, M0, 1, 0);                                 \
    const int end_row = min(share(p.first_row, p.end_row, M0, 1, 1), p.m);                         \
    const job_t job = OPEN_JOB(p.first_slice + get_global_id(2));                                  \
    source_t a = AT(lhs, LHS_TYPE, job.lhs), b = AT(rhs, RHS_TYPE, job.rhs)

#if !WALKS_PANELS
ONE_ITEM_KERNEL multiply(MULTIPLY_ARGUMENTS, __local sum_vec *restrict cache)
{
    OPEN_SHARE();

    const bool one_block = p.split_depth <= p.depth_block;
    const int width = p.item_columns / N0;
    __local value_vec *panels = (__local value_vec *)(cache + (one_block ? TILE_VECTORS : p.item_rows * width));
    __local value_t *strip = (__local value_t *)(panels + STAGE_RHS * p.depth_block * width);

    tile_t t;
    t.strip = strip;
    t.end_k = job.first_k;
    do {
        t.first_k = t.end_k;
        t.end_k = min(t.first_k + p.depth_block, job.end_k);
        const bool resume = t.first_k > job.first_k, more = t.end_k < job.end_k;
        t.ahead = b;
        t.ahead_step = !SWEEPS_ROWS ? 0 : more ? (long)p.depth_block * p.rhs.column : TILE_COLUMNS;
        if (STAGE_RHS) stage_rhs(panels, p, b, first_column, end_column, t.first_k, t.end_k);
        __local sum_vec *saved = cache;
        for (int row = first_row; row < end_row; row += M0) {
            const int rows = min(M0, end_row - row);
            locate_block(t.a, LHS, p.lhs, a, row, p.m);
            if (STAGE_LHS) stage_lhs(strip, p, &t);
            start_rows(&t, p);
            t.panel = panels;
            for (int column = first_column; column < end_column; column += TILE_COLUMNS) {
                if (!STAGE_RHS) UNROLL for (int j = 0; j < N_BLOCKS; ++j)
                    locate_block(t.b[j], RHS, p.rhs, b, block_start(RHS, column + j * N0, p.n), p.n);
                if (!SWEEPS_ROWS && more) aim_prefetch(&t, p, b, (row - first_row) / M0, column, first_column);
                if (M0 > 2 && rows <= 2) add_rows(saved, p, &t, resume, 2, end_column - column);
                else if (M0 > 4 && rows <= 4) add_rows(saved, p, &t, resume, 4, end_column - column);
                else add_rows(saved, p, &t, resume, M0, end_column - column);
                if (!more) finish_tile(p, job, saved, row, rows, column);
                if (!one_block) saved += TILE_VECTORS;
                t.panel += p.depth_block * N_BLOCKS;
            }
        }
    } while (t.end_k < job.end_k);
}
#endif
