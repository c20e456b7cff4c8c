// The depthwise convolution of mobile networks, for CPUs: 3x3 taps, and at most one pixel of padding
// on the left and on the right. It is twice as fast as depthwise.cl on images that fit the caches.
//
// A tile of M0 pixels by N0 channels walks down a band of rows with its nine weights in registers.
// Each input row is loaded once, and added to the sums of the output rows that see it.
//
// The window and the operands are those of depthwise.cl, but a slice is one band of one image.
// Channels are contiguous. The image has at least one whole tile, and the last ones slide back until
// they fit, so some results are written twice and there can be no addend.
//
// Options: STEP, the stride on both sides, 1 or 2; LHS_TYPE, RHS_TYPE; those of pixels.cl.

typedef struct { int rows, count; } bands_t;  // of one image

#define SPAN ((M0 - 1) * STEP + 3)

typedef struct {
    source_t pixels;  // the first that it sees in row 0 of the input, which may be padding
    bool pads_left, pads_right;
    float zero_point;
    float_vec weights[3][3];
    float_vec sums[3][M0];  // of the next output rows
} tile_t;

// Adds input row y. It meets row `tap` of the filter in the first output row, and a row STEP higher in
// each further one.
INLINE void add_row(tile_t *t, problem_t p, axes_t g, int y, int tap)
{
    if ((uint)y >= g.y.size) return;
    source_t from = AT(t->pixels, LHS_TYPE, y * p.lhs.plane);
    UNROLL for (int j = 0; j < SPAN; ++j) {
        // With && and ||, Intel's compiler rewrites this loop and then no longer unrolls it.
        const bool is_padding = ((j == 0) & t->pads_left) | ((j == SPAN - 1) & t->pads_right);
        const float_vec pixel = is_padding ? 0 : load_numbers_vec(from, LHS_TYPE, LHS_SIGNED, false) - t->zero_point;
        UNROLL for (int across = 0; across < 3; ++across) {
            const int i = (j - across) / STEP;
            if (j < across || i >= M0 || i * STEP + across != j) continue;
            UNROLL for (int row = 0; row < 3; ++row)
                if (tap >= row * STEP) t->sums[row][i] += pixel * t->weights[tap - row * STEP][across];
        }
        from = AT(from, LHS_TYPE, p.lhs.row);
    }
}

WALKING_KERNEL depthwise3x3(problem_t p, axes_t g, bands_t bands, source_t restrict lhs, source_t restrict rhs,
                            EPILOGUE_ARGUMENTS)
{
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int end_column = min(first_column + p.item_columns, p.n);
    const int slice = p.first_slice + get_global_id(2), band = slice % bands.count;
    const int first_y = band * bands.rows, end_y = min(first_y + bands.rows, p.inner_batch);
    const job_t job = OPEN_JOB(slice / bands.count * p.inner_batch);

    for (int row = 0; row < p.m; row += M0) for (int column = first_column; column < end_column; column += N0) {
        const int x = min(row, p.m - M0), left = x * STEP - g.x.before, start = min(column, p.n - N0);
        const zero_points_t zero_points = load_zero_points(p, job, start);
        tile_t t;
        t.pixels = AT(lhs, LHS_TYPE, job.lhs + left * p.lhs.row + start);
        t.pads_left = left < 0;
        t.pads_right = left + SPAN > g.x.size;
        t.zero_point = zero_points.lhs;
        UNROLL for (int down = 0; down < 3; ++down) {
            UNROLL for (int across = 0; across < 3; ++across) {
                source_t weights = AT(rhs, RHS_TYPE, job.rhs + down * p.rhs.plane + across * p.rhs.row + start);
                t.weights[down][across] = load_numbers_vec(weights, RHS_TYPE, RHS_SIGNED, false) - zero_points.rhs;
            }
            UNROLL for (int i = 0; i < M0; ++i) t.sums[down][i] = 0;
        }
        UNROLL for (int tap = 0; tap < 3 - STEP; ++tap) add_row(&t, p, g, first_y * STEP - g.y.before + tap, tap);
        for (int y = first_y; y < end_y; ++y) {
            UNROLL for (int tap = 3 - STEP; tap < 3; ++tap) add_row(&t, p, g, y * STEP - g.y.before + tap, tap);
            UNROLL for (int i = 0; i < M0; ++i) {
                finish(p, job_below(p, job, y), as_sums(t.sums[0][i]), x + i, (lanes_t){start, 0, N0});
                t.sums[0][i] = t.sums[1][i];
                t.sums[1][i] = t.sums[2][i];
                t.sums[2][i] = 0;
            }
        }
    }
}
