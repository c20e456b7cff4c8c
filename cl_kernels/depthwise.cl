// Depthwise convolution of NHWC images, straight from the input: zero padding is never stored.
//
// Columns are output channels, rows the pixels of one output row, and the batch levels the image
// and the output row. p.lhs.plane and p.rhs.plane step down one row of the input and of the filter.
// A work-item covers p.item_rows x p.item_columns in tiles of M0 pixels by N0 channels.
//
// Options: LHS_TYPE, RHS_TYPE, LHS_ALIGNED, RHS_ALIGNED. TAPS neighbouring taps share their loads
// among pixels STEP apart; with TAPS=1 and STEP=1, stride and dilation are free. MULTIPLIER outputs
// come from each input channel, and CONTIGUOUS says that N0 of them can be read as one vector.

typedef struct { int size, taps, stride, dilation, before; } axis_t;

typedef struct {
    int first_column, end_column, first_row, end_row, first_slice, end_slice;  // the window
    axis_t y, x;
    problem_t p;
} images_t;

#define SPAN ((M0 - 1) * STEP + TAPS)

INLINE float_vec load_channels(source_t data, int type, bool aligned, int step, int start, int n, int multiplier)
{
    if (CONTIGUOUS) return load_vec(AT(data, type, start), type, aligned);
    float lanes[N0];
    UNROLL for (int i = 0; i < N0; ++i)
        lanes[i] = load(AT(data, type, min(start + i, n - 1) / multiplier * step), type, false);
    return vload_vec(0, lanes);
}

// Adds TAPS taps of one filter row. `from` is pixel x of its input row, and `width` that row's.
INLINE void add_taps(float_vec *sums, images_t g, source_t from, source_t filter, int x, int width, int start)
{
    const problem_t p = g.p;
    const int step = TAPS > 1 ? 1 : g.x.stride;
    float_vec weights[TAPS];
    UNROLL for (int tap = 0; tap < TAPS; ++tap, filter = AT(filter, RHS_TYPE, p.rhs.row))
        weights[tap] = load_channels(filter, RHS_TYPE, RHS_ALIGNED, 1, start, p.n, 1);
    UNROLL for (int j = 0; j < SPAN; ++j, x += step, from = AT(from, LHS_TYPE, step * p.lhs.row)) {
        float_vec pixel = 0;
        if ((uint)x < width) pixel = load_channels(from, LHS_TYPE, LHS_ALIGNED, p.lhs.column, start, p.n, MULTIPLIER);
        UNROLL for (int i = 0; i < M0; ++i) if (j >= i * STEP && j < i * STEP + TAPS)
            sums[i] = pixel * weights[j - i * STEP] + sums[i];
    }
}

__kernel void depthwise(images_t g, source_t restrict lhs, source_t restrict rhs, source_t addend, source_t bias,
                        source_t scales, target_t out)
{
    const problem_t p = g.p;
    const int first_column = g.first_column + get_global_id(0) * p.item_columns;
    const int first_row = g.first_row + get_global_id(1) * p.item_rows, slice = g.first_slice + get_global_id(2);
    if (slice >= g.end_slice) return;
    const int end_column = min(first_column + p.item_columns, min(g.end_column, p.n));
    const int end_row = min(first_row + p.item_rows, min(g.end_row, p.m));
    const job_t job = OPEN_JOB(slice);
    const int top = (int)((uint)slice % p.inner_batch) * g.y.stride - g.y.before;

    source_t image = AT(lhs, LHS_TYPE, job.lhs);
    // Tiles stride across channels, which a CPU does not foresee. So each fetches, in memory's
    // order, its share of what the next output row reads and writes.
    source_t next_in = AT(image, LHS_TYPE, (top + (g.y.taps - 1) * g.y.dilation + 1) * p.lhs.plane + first_row * g.x.stride * p.lhs.row);
    source_t next_out = AT(job.out, OUT_TYPE, p.out.inner + first_row * p.out.row);

    for (int row = first_row; row < end_row; row += M0) for (int column = first_column; column < end_column; column += N0) {
        // The last vector slides back until it fits, as in operand.cl.
        const int start = CONTIGUOUS ? min(column, p.n - N0) : column, left = row * g.x.stride - g.x.before;
        float_vec sums[M0];
        UNROLL for (int i = 0; i < M0; ++i) sums[i] = 0;
        UNROLL for (int i = 0; i < M0 * STEP; ++i, next_in = AT(next_in, LHS_TYPE, N0))
            UNROLL for (int j = 0; j < STEP; ++j) PREFETCH(AT(next_in, LHS_TYPE, j * p.lhs.plane));
        for (int down = 0; down < g.y.taps; ++down) for (int across = 0; across < (TAPS > 1 ? 1 : g.x.taps); ++across) {
            const int y = top + down * g.y.dilation, x = left + across * g.x.dilation;
            add_taps(sums, g, AT(image, LHS_TYPE, y * p.lhs.plane + x * p.lhs.row),
                     AT(rhs, RHS_TYPE, job.rhs + down * p.rhs.plane + across * p.rhs.row), x, (uint)y < g.y.size ? g.x.size : 0, start);
        }
        UNROLL for (int i = 0; i < M0; ++i, next_out = AT(next_out, OUT_TYPE, N0)) PREFETCH(next_out);
        // One work-item of a CPU has all the channels, so it may write some twice.
        const lanes_t lanes = lanes_from(p, start, ON_CPU && !HAS_ADDEND ? start : column);
        if (ON_CPU && is_whole(lanes, p.out) && row + M0 <= end_row) {
            UNROLL for (int i = 0; i < M0; ++i) finish(p, job, sums[i], row + i, (lanes_t){start, 0, N0});
        } else {
            UNROLL for (int i = 0; i < M0; ++i) if (row + i < end_row) finish(p, job, sums[i], row + i, lanes);
        }
    }
}
