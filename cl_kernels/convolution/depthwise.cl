// Depthwise convolution of NHWC images, straight from the input: zero padding is never stored.
//
// p.lhs.plane and p.rhs.plane step down one row of the input and of the filter, and p.rhs.column to
// the next input of a group. A work-item covers p.item_rows x p.item_columns of one output row, in
// tiles of M0 pixels by N0 channels.
//
// Options: LHS_TYPE, RHS_TYPE, LHS_ALIGNED, RHS_ALIGNED. TAPS neighbouring taps share their loads
// among pixels STEP apart; with TAPS=1 and STEP=1, stride and dilation are free. Each input channel
// gives MULTIPLIER outputs, or else groups of GROUP inputs, which divides N0, give as many outputs.
// CONTIGUOUS says that N0 channels can be read as one vector. Also those of pixels.cl and streaming.cl.

#define SPAN ((M0 - 1) * STEP + TAPS)

INLINE float_vec load_channels(source_t data, int type, bool is_signed, bool aligned, int step, int start, int n,
                               int multiplier)
{
    if (CONTIGUOUS) return load_numbers_vec(AT(data, type, start), type, is_signed, aligned);
    float lanes[N0];
    UNROLL for (int i = 0; i < N0; ++i)
        lanes[i] = load_numbers(AT(data, type, min(start + i, n - 1) / multiplier * step), type, is_signed, false);
    return vload_vec(0, lanes);
}

// Gives every lane the value of one member of its group.
INLINE float_vec spread(float_vec channels, int member)
{
    float_vec result;
    UNROLL for (int i = 0; i < N0; ++i) ((float *)&result)[i] = ((float *)&channels)[i - i % GROUP + member];
    return GROUP > 1 ? result : channels;
}

// Adds TAPS taps of one filter row. `from` is pixel x of an input row that has `width` pixels.
INLINE void add_taps(float_vec *sums, problem_t p, axes_t g, zero_points_t zero_points, source_t from,
                     source_t filter, int x, int width, int start)
{
    const int step = TAPS > 1 ? 1 : g.x.stride;
    float_vec pixels[SPAN];
    UNROLL for (int j = 0; j < SPAN; ++j, x += step, from = AT(from, LHS_TYPE, step * p.lhs.row))
        pixels[j] = (uint)x >= width ? 0
                  : load_channels(from, LHS_TYPE, LHS_SIGNED, LHS_ALIGNED, p.lhs.column, start, p.n, MULTIPLIER) - zero_points.lhs;
    UNROLL for (int member = 0; member < GROUP; ++member) UNROLL for (int tap = 0; tap < TAPS; ++tap) {
        source_t weights = AT(filter, RHS_TYPE, tap * p.rhs.row + member * p.rhs.column);
        const float_vec weight = load_channels(weights, RHS_TYPE, RHS_SIGNED, RHS_ALIGNED, 1, start, p.n, 1) - zero_points.rhs;
        UNROLL for (int i = 0; i < M0; ++i) sums[i] = spread(pixels[i * STEP + tap], member) * weight + sums[i];
    }
}

WALKING_KERNEL depthwise(problem_t p, axes_t g, source_t restrict lhs, source_t restrict rhs, EPILOGUE_ARGUMENTS)
{
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int first_row = p.first_row + get_global_id(1) * p.item_rows, slice = p.first_slice + get_global_id(2);
    if (slice >= p.end_slice) return;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    const int end_row = min(first_row + p.item_rows, min(p.end_row, p.m));
    const job_t job = OPEN_JOB(slice);
    const int top = (int)((uint)slice % p.inner_batch) * g.y.stride - g.y.before;
    source_t image = AT(lhs, LHS_TYPE, job.lhs), filter = AT(rhs, RHS_TYPE, job.rhs);
    // Tiles stride across channels, which a CPU does not foresee. So each fetches, in memory's order,
    // its share of what the next output row reads and writes. That doubles the speed past the cache.
    const int below = top + (g.y.taps - 1) * g.y.dilation + 1;
    source_t next_in = AT(image, LHS_TYPE, below * p.lhs.plane + first_row * g.x.stride * p.lhs.row);
    source_t next_out = AT(job.out, OUT_TYPE, p.out.inner + first_row * p.out.row);

    EACH_STEP(row, first_row, end_row, M0) EACH_STEP(column, first_column, end_column, N0) {
        // The last vector slides back until it fits, as in operand.cl.
        const int start = CONTIGUOUS ? min(column, p.n - N0) : column;
        const zero_points_t zero_points = load_zero_points(p, job, start);
        float_vec sums[M0];
        sum_vec totals[M0];
        UNROLL for (int i = 0; i < M0; ++i) sums[i] = 0;
        UNROLL for (int i = 0; i < M0 * STEP; ++i, next_in = AT(next_in, LHS_TYPE, N0))
            UNROLL for (int j = 0; j < STEP; ++j) PREFETCH(AT(next_in, LHS_TYPE, j * p.lhs.plane));
        for (int down = 0; down < g.y.taps; ++down) for (int across = 0; across < (TAPS > 1 ? 1 : g.x.taps); ++across) {
            const int y = top + down * g.y.dilation, x = row * g.x.stride + across * g.x.dilation - g.x.before;
            add_taps(sums, p, g, zero_points, AT(image, LHS_TYPE, y * p.lhs.plane + x * p.lhs.row),
                     AT(filter, RHS_TYPE, down * p.rhs.plane + across * p.rhs.row), x, (uint)y < g.y.size ? g.x.size : 0, start);
        }
        UNROLL for (int i = 0; i < M0; ++i, next_out = AT(next_out, OUT_TYPE, N0)) if (!STREAMING) PREFETCH(next_out);
        UNROLL for (int i = 0; i < M0; ++i) totals[i] = as_sums(sums[i]);
        // One work-item of a CPU has all the channels, so it may write some twice.
        const lanes_t lanes = lanes_from(p, start, HAS_ADDEND ? column : ON_CPU ? start : column);
        if (ON_CPU && is_whole(lanes, p.out) && row + M0 <= end_row) {
            UNROLL for (int i = 0; i < M0; ++i) finish(p, job, totals[i], row + i, (lanes_t){start, 0, N0});
        } else {
            EACH_RESULT(i, M0) {
                const sum_vec sum = next_sum(totals, M0, i);
                if (row + i < end_row) finish(p, job, sum, row + i, lanes);
            }
        }
        if (!ON_CPU) return;
    }
    END_WRITES;
}
