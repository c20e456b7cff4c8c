// The mobile body: each work-item keeps an M0 x (N_BLOCKS * N0) tile of sums in registers and
// walks K in blocks of K0. It uses no local memory, which on Mali is ordinary memory.
//
// Either operand is plain or packed, and packed B may be an image. K's tail is taken one k at a
// time, so padding is never multiplied. Edge tiles compute lanes that lie outside the matrix, and
// the epilogue drops them.
//
// Options: M0, N0, K0 and N_BLOCKS; UNROLLED, the blocks of K in one trip of the main loop; SLICES,
// off for one matrix in one split, which spares each work-item two divisions; WALKS, always on, for
// common.cl; and those of cursor.cl and image_cursor.cl. Quirks: PREFERS_DO_WHILE,
// NEVER_SINKS_VALUES.

#define EACH_ROW UNROLL for (int i = 0; i < M0; ++i)
#define EACH_BLOCK UNROLL for (int block = 0; block < N_BLOCKS; ++block)

// Repeats `step` while `left` holds `depth` more. The two forms do the same, but each saves one of
// Mesa's compilers the few registers that decide occupancy or a spill.
#if PREFERS_DO_WHILE
#define TAKE_DEPTHS(left, depth, step) if (left >= depth) do step; while ((left -= depth) >= depth)
#else
#define TAKE_DEPTHS(left, depth, step) for (; left >= depth; left -= depth) step
#endif

// Where the device lacks the dot product for these signs, product.cl flips one side. What that adds
// is taken off at the end: from B's column sums if the epilogue has them, or else summed once for
// each row. Sums may wrap on the way, which Qualcomm's dot product would not let them.
#if INTEGER && FLIPS_SIGN && DOT != DOT_QCOM
#if REQUANTIZE
#define FLIPS_A (COLUMN_SUMS != NO_TERM)
#define COLUMN_EXCESS(row, lanes) (FLIPS_A ? (uint)A_SHIFT * term_at(job.terms.column_sums, COLUMN_SUMS, row, lanes) : 0)
#else
#define FLIPS_A false
#define COLUMN_EXCESS(row, lanes) 0
#endif
#define FLIPPED_DOT(a, b, sum) (FLIPS_A ? flipped_a_dot(a, b, sum) : flipped_b_dot(a, b, sum))
DEFINE_DOTS(add_product, FLIPPED_DOT)
#define add_excess(excess, a) (FLIPS_A ? 0 : flipped_b_dot(a, 0, excess))
#define CORRECTED(sum, row, lanes) as_ints(JOIN(as_uint, N0)(sum) - COLUMN_EXCESS(row, lanes))
#else
#define add_product multiply_add
#define add_excess(excess, a) 0
#define CORRECTED(sum, row, lanes) (sum)
#endif

// Adds the products of one k. B's blocks are `b_pitch` values apart.
INLINE void multiply_slice(sum_vec *sums, sum_t *excess, const value_t *a, const value_t *b, int b_pitch)
{
    EACH_BLOCK EACH_ROW sums[block * M0 + i] = add_product(sums[block * M0 + i], a[i], vload_vec(0, b + block * b_pitch));
    EACH_ROW excess[i] = add_excess(excess[i], a[i]);
}

// Takes `count` blocks of K.
INLINE void add_blocks(int count, sum_vec *sums, sum_t *excess, RHS_ARGUMENT rhs, source_t *a_cursor,
                       rhs_cursor_t *b_cursors, ptrdiff_t a_step, ptrdiff_t b_step)
{
    UNROLL for (int taken = 0; taken < count; ++taken) {
        value_t a[K0 * M0], b[N_BLOCKS * K0 * N0];
        read_block(a, LHS, a_cursor, a_step);
        EACH_BLOCK read_rhs_block(b + block * K0 * N0, rhs, b_cursors[block], b_step);

        UNROLL for (int j = 0; j < K0; ++j) multiply_slice(sums, excess, a + j * M0, b + j * N0, K0 * N0);

        next_block(LHS, a_cursor);
        EACH_BLOCK next_rhs_block(b_cursors[block]);
    }
}

// Moves A's cursor from the end of one run of a patch to the start of the next, without the
// divisions of depth_offset. Gives the new tap.
INLINE int next_run(source_t *a_cursor, problem_t p, int tap)
{
    tap = tap + 1 == p.taps ? 0 : tap + 1;
    const int jump = tap ? p.tap : p.tap_row - (p.taps - 1) * p.tap;
    move_cursor(a_cursor, LHS, bytes_of(LHS, jump - p.run * depth_step(LHS, p.lhs)));
    return tap;
}

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    int column = p.first_column + get_global_id(0) * (N_BLOCKS * N0);
    int row = p.first_row + get_global_id(1) * M0;
    const int slice = SLICES ? p.first_slice + get_global_id(2) : 0;
    if (!SLICES) p.splits = p.inner_batch = 1, p.split_depth = p.k;
    if (column >= p.end_column || row >= p.end_row || slice >= p.end_slice) return;
    job_t job = OPEN_JOB(slice);

    source_t a_cursor[M0];
    rhs_cursor_t b_cursors[N_BLOCKS];
    sum_vec sums[N_BLOCKS * M0];
    sum_t excess[M0];
    int top = block_start(LHS, row, p.m);
    open_cursor(a_cursor, LHS, p.lhs, p, AT(lhs, LHS_TYPE, job.lhs), job.first_k, top, p.m);
    EACH_BLOCK open_rhs(b_cursors[block], p, job, rhs, block_start(RHS, column + block * N0, p.n));
    EACH_BLOCK EACH_ROW sums[block * M0 + i] = excess[i] = 0;

    // K is one contiguous run, or in a convolution a series of them.
    const ptrdiff_t a_step = load_step(LHS, p.lhs, p), b_step = load_step(RHS, p.rhs, p);
    int left = run_end(LHS, p, job.first_k, job.end_k) - job.first_k;  // in this run,
    int later = job.end_k - job.first_k - left;                        // and in those after it
    int tap = LHS_PATCHES ? job.first_k / p.run % p.taps : 0;
    while (true) {
#if UNROLLED > 1
        TAKE_DEPTHS(left, UNROLLED * K0, add_blocks(UNROLLED, sums, excess, rhs, a_cursor, b_cursors, a_step, b_step));
#endif
        TAKE_DEPTHS(left, K0, add_blocks(1, sums, excess, rhs, a_cursor, b_cursors, a_step, b_step));
        NO_UNROLL for (int j = 0; j < left; ++j) {
            value_t a[M0], b[N_BLOCKS * N0];
            read_slice(a, LHS, a_cursor, a_step);
            EACH_BLOCK read_rhs_slice(b + block * N0, rhs, b_cursors[block], b_step, j);
            multiply_slice(sums, excess, a, b, N0);
        }
        if (!LHS_PATCHES || !later) break;
        tap = next_run(a_cursor, p, tap);
        later -= left = min(p.run, later);
    }
    if (INTEGER) EACH_BLOCK EACH_ROW sums[block * M0 + i] -= excess[i];

#if NEVER_SINKS_VALUES && REQUANTIZE
    // Found anew, the addresses of all its terms hold no registers during the loop. The zero keeps
    // the compiler from reusing what it found before.
    column += p.zero, row += p.zero, top = block_start(LHS, row, p.m);
    job = OPEN_JOB(slice + p.zero);
#endif
    UNROLL for (int i = 0; i < N_BLOCKS * M0; ++i) {
        const int own = column + i / M0 * N0, y = top + i % M0;
        const sum_vec sum = next_sum(sums, N_BLOCKS * M0, i);
        // Found before the test, the lanes make this kernel 1.5 times as fast on NVIDIA.
        const lanes_t lanes = lanes_from(p, block_start(RHS, own, p.n), own);
        if (own < p.n && y >= row && y < p.m) finish(p, job, CORRECTED(sum, y, lanes), y, lanes);
    }
}
