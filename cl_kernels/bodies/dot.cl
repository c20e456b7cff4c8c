// The body for a few rows by a B that is contiguous along K: each output is a dot product, summed
// in vectors of PART along K and folded at the end. Both operands are plain, and K0 is a power of two.
//
// The work-items of a group take turns along K, so that a GPU's reads coalesce, and add their
// parts in a fixed order. A group covers p.item_rows x p.item_columns in tiles of M0 x N0.
//
// Options: M0, N0 and K0, and those of lanes.cl.

// A GPU's registers are scalars, or pairs of halves: wider sums would only use them up.
#if ON_CPU
#define PART K0
#else
#define PART 2
#endif
typedef JOIN(SUM_T, K0) deep_vec;
typedef JOIN(SUM_T, PART) part_vec;

INLINE part_vec add_deep(part_vec sums, deep_vec a, deep_vec b)
{
#if PART == K0
    return sums + a * b;
#else
    sum_t left[K0], right[K0];
    JOIN(vstore, K0)(a, 0, left);
    JOIN(vstore, K0)(b, 0, right);
    UNROLL for (int i = 0; i < K0; ++i)
        if (sizeof(sum_t) == 4) sums.x += left[i] * right[i];
        else if (i % 2) sums += vload2(i / 2, left) * vload2(i / 2, right);
    return sums;
#endif
}

INLINE deep_vec load_deep(format_t f, view_t view, source_t pointer, int k)
{
    if (f.k_step == 1) return JOIN(load, K0)(AT(pointer, f.type, k), f.type, f.alignment >= K0);
    value_t run[K0];
    UNROLL for (int j = 0; j < K0; ++j) run[j] = load(AT(pointer, f.type, (k + j) * view.column), f.type, false);
    return JOIN(vload, K0)(0, run);
}

// Adds up the lanes of every vector at once: each round adds neighbours and halves the count.
INLINE void fold(sum_t *totals, part_vec *parts)
{
    UNROLL for (int round = 0; round < 4; ++round) {
        const int count = (M0 * N0 + (1 << round) - 1) >> round;
        UNROLL for (int i = 0; i < M0 * N0; i += 2) if (1 << round < PART && i < count) {
            const part_vec left = parts[i], right = parts[min(i + 1, count - 1)];
            parts[i / 2] = (part_vec)(left.even, right.even) + (part_vec)(left.odd, right.odd);
        }
    }
    UNROLL for (int i = 0; i < (M0 * N0 + PART - 1) / PART; ++i) JOIN(vstore, PART)(parts[i], i, totals);
}

INLINE void dot_tile(sum_vec *sums, problem_t p, job_t job, const source_t *a_pointers, const source_t *b_pointers)
{
    part_vec parts[M0 * N0];
    UNROLL for (int i = 0; i < M0 * N0; ++i) parts[i] = 0;
    const int lane = LANE, lanes = LANE_COUNT;
    for (int k = job.first_k + lane * K0; k + K0 <= job.end_k; k += lanes * K0) {
        deep_vec a[M0];
        UNROLL for (int i = 0; i < M0; ++i) a[i] = load_deep(LHS, p.lhs, a_pointers[i], k);
        UNROLL for (int j = 0; j < N0; ++j) {
            const deep_vec b = load_deep(RHS, p.rhs, b_pointers[j], k);
            PREFETCH(AT(b_pointers[j], RHS_TYPE, (long)N0 * p.rhs.row + k));
            UNROLL for (int i = 0; i < M0; ++i) parts[i * N0 + j] = add_deep(parts[i * N0 + j], a[i], b);
        }
    }
    sum_t totals[M0 * N0 + K0];
    fold(totals, parts);
    UNROLL for (int i = 0; i < M0; ++i) sums[i] = vload_vec(i, totals);
    NO_UNROLL for (int k = job.end_k - (job.end_k - job.first_k) % K0 + lane; k < job.end_k; k += lanes) {
        value_t a[M0], b[N0];
        load_slice(a, LHS, a_pointers, depth_offset(LHS, p.lhs, p, k));
        load_slice(b, RHS, b_pointers, depth_offset(RHS, p.rhs, p, k));
        UNROLL for (int i = 0; i < M0; ++i) sums[i] = multiply_add(sums[i], a[i], vload_vec(0, b));
    }
}

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    const int first_column = p.first_column + get_group_id(0) * p.item_columns;
    const int first_row = p.first_row + get_group_id(1) * p.item_rows;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    const int end_row = min(first_row + p.item_rows, min(p.end_row, p.m));
    const job_t job = OPEN_JOB(p.first_slice + get_group_id(2));
    __local sum_vec shared[M0 * LANES];
    for (int column = first_column; column < end_column; column += N0) {
        source_t a_pointers[M0], b_pointers[N0];
        locate_block(b_pointers, RHS, p.rhs, AT(rhs, RHS_TYPE, job.rhs), column, p.n);
        for (int row = first_row; row < end_row; row += M0) {
            sum_vec sums[M0];
            locate_block(a_pointers, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
            dot_tile(sums, p, job, a_pointers, b_pointers);
            add_lanes(sums, M0, shared);
            UNROLL for (int i = 0; i < M0; ++i) {
                const sum_vec sum = next_sum(sums, M0, i);
                if (LANE == 0 && row + i < end_row) finish(p, job, sum, row + i, lanes_from(p, column, column));
            }
        }
    }
}
