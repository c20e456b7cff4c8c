// The transforms of Winograd's F(TILE x TILE, 3x3), on either side of a batched multiply.
//
// The output is cut into tiles, counted along its rows and on through the batch of images. A tile
// depends on SIDE x SIDE pixels, padding included. winograd_input evaluates them at as many points,
// and the multiply sums each point's channels by the filter's values there (see
// clgemm/stages/winograd_filters.py). winograd_output interpolates the sums, and finishes them.
//
// The window's columns are channels, of which there are at least N0, and its rows are tiles. p.rhs
// holds the points in float32: `row` steps to the next tile, and `inner` to the next point. p.lhs is
// the input, with contiguous channels, and its `plane` steps down one row.
//
// Options: INPUT_TRANSFORM, which of the two kernels; TILE, 2 or 4; NEAR and FAR; LHS_TYPE; RHS_ALIGNED;
// those of the epilogue.
// F(2, 3) evaluates at 0, 1, -1 and infinity, and F(4, 3) at 0, NEAR, -NEAR, FAR, -FAR and infinity.

#define SIDE (TILE + 2)

// One channel's 36 values are all that a GPU's registers hold.
#if ON_CPU
#define INPUT_WIDTH N0
typedef float_vec input_t;
#define load_input(from) load_vec(from, LHS_TYPE, false)
#define store_input(value, to) (LOOSE(__global, float_vec, to) = (value))
#else
#define INPUT_WIDTH 1
typedef float input_t;
#define load_input(from) load(from, LHS_TYPE, false)
#define store_input(value, to) (*(to) = (value))
#endif

// Transforms d[0], d[step], ... in place.
INLINE void evaluate(input_t *d, int step)
{
    const input_t d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
#if TILE == 2
    d[0] = d2 - d0;
    d[step] = d2 + d1;
    d[2 * step] = d2 - d1;
    d[3 * step] = d3 - d1;
#else
    const input_t d4 = d[4 * step], d5 = d[5 * step];
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    const input_t near_even = d4 - far2 * d2, near_odd = d3 - far2 * d1;
    const input_t far_even = d4 - near2 * d2, far_odd = d3 - near2 * d1;
    d[0] = near2 * far2 * d0 + (d4 - (near2 + far2) * d2);
    d[step] = near_even + NEAR * near_odd;
    d[2 * step] = near_even - NEAR * near_odd;
    d[3 * step] = far_even + FAR * far_odd;
    d[4 * step] = far_even - FAR * far_odd;
    d[5 * step] = near2 * far2 * d1 + (d5 - (near2 + far2) * d3);
#endif
}

// Makes TILE results from the SIDE sums of a row or a column.
INLINE void interpolate(float_vec *to, const float_vec *m)
{
    const float_vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
#if TILE == 2
    to[0] = m[0] + near_even;
    to[1] = near_odd + m[3];
#else
    const float_vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
    to[0] = m[0] + near_even + far_even;
    to[1] = NEAR * near_odd + FAR * far_odd;
    to[2] = NEAR * NEAR * near_even + FAR * FAR * far_even;
    to[3] = NEAR * NEAR * NEAR * near_odd + (FAR * FAR * FAR * far_odd + m[5]);
#endif
}

// The first output pixel of a tile. An output image is p.inner_batch x p.m pixels.
typedef struct { int image, y, x; } corner_t;

INLINE corner_t corner_of(problem_t p, uint tile)
{
    const uint across = (uint)(p.m + TILE - 1) / TILE, down = (uint)(p.inner_batch + TILE - 1) / TILE;
    const uint row = tile / across, image = row / down;
    return (corner_t){image, (row - image * down) * TILE, (tile - row * across) * TILE};
}

// The last vector of channels slides back until it fits, as in operand.cl.
#define EACH_VECTOR_OF_EACH_TILE(width)                                                            \
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;                   \
    const int first_tile = p.first_row + get_global_id(1) * p.item_rows;                           \
    if (p.first_slice + get_global_id(2) >= p.end_slice) return;                                   \
    EACH_STEP(tile, first_tile, min(first_tile + p.item_rows, p.end_row), 1)                       \
    EACH_STEP(column, first_column, min(first_column + p.item_columns, min(p.end_column, p.n)), width)

// Mesa does not unroll a loop with as long a body as these have, and then keeps their arrays in memory.
#if TILE == 2
#define FOR_SIDE(step) step(0); step(1); step(2); step(3)
#else
#define FOR_SIDE(step) step(0); step(1); step(2); step(3); step(4); step(5)
#endif

#if INPUT_TRANSFORM
INLINE void evaluate_row(input_t *d, problem_t p, axes_t g, source_t image, int y, int left)
{
    UNROLL for (int j = 0; j < SIDE; ++j) d[j] = 0;
    if ((uint)y >= g.y.size) return;
    UNROLL for (int j = 0; j < SIDE; ++j)
        if ((uint)(left + j) < g.x.size) d[j] = load_input(AT(image, LHS_TYPE, y * p.lhs.plane + (left + j) * p.lhs.row));
    evaluate(d, 1);
}

INLINE void store_column(input_t *d, problem_t p, __global float *points, int first)
{
    evaluate(d, SIDE);
    UNROLL for (int i = 0; i < SIDE; ++i) store_input(d[i * SIDE], (__global float *)AT(points, F32, first + i * SIDE * p.rhs.inner));
}

WALKING_KERNEL winograd_input(problem_t p, axes_t g, source_t restrict lhs, __global float *restrict points)
{
    EACH_VECTOR_OF_EACH_TILE(INPUT_WIDTH) {
        const corner_t corner = corner_of(p, tile);
        const int start = min(column, p.n - INPUT_WIDTH), top = corner.y - g.y.before, left = corner.x - g.x.before;
        source_t image = AT(lhs, LHS_TYPE, batch_offset(p.lhs, corner.image, 0) + start);
        const int first = p.rhs.offset + tile * p.rhs.row + start;
        input_t d[SIDE * SIDE];
#define EVALUATE_ROW(i) evaluate_row(d + i * SIDE, p, g, image, top + i, left)
#define STORE_COLUMN(j) store_column(d + j, p, points, first + j * p.rhs.inner)
        FOR_SIDE(EVALUATE_ROW);
        FOR_SIDE(STORE_COLUMN);
    }
}
#else
// The output rows whose sums fit the registers. On a GPU, each pair is a slice of the window.
#define ROWS (ON_CPU ? TILE : 2)

INLINE void interpolate_column(float_vec *to, problem_t p, source_t from, bool lower_rows)
{
    float_vec m[SIDE], column[TILE];
    UNROLL for (int i = 0; i < SIDE; ++i) m[i] = load_vec(AT(from, F32, i * SIDE * p.rhs.inner), F32, RHS_ALIGNED);
    interpolate(column, m);
    UNROLL for (int i = 0; i < ROWS; ++i) to[i * SIDE] = lower_rows ? column[TILE - ROWS + i] : column[i];
}

WALKING_KERNEL winograd_output(problem_t p, source_t restrict points, EPILOGUE_ARGUMENTS)
{
    EACH_VECTOR_OF_EACH_TILE(N0) {
        const corner_t corner = corner_of(p, tile);
        const int start = min(column, p.n - N0), top = ROWS < TILE ? (p.first_slice + get_global_id(2)) * ROWS : 0;
        source_t from = AT(points, F32, p.rhs.offset + tile * p.rhs.row + start);
        float_vec columns[ROWS * SIDE], sums[ROWS * TILE];
#define INTERPOLATE_COLUMN(j) interpolate_column(columns + j, p, AT(from, F32, j * p.rhs.inner), top)
        FOR_SIDE(INTERPOLATE_COLUMN);
        UNROLL for (int i = 0; i < ROWS; ++i) interpolate(sums + i * TILE, columns + i * SIDE);
        const job_t job = OPEN_JOB(corner.image * p.inner_batch + corner.y);
        const lanes_t lanes = lanes_from(p, start, column);
        EACH_RESULT(i, ROWS * TILE) {
            const float_vec sum = next_sum(sums, ROWS * TILE, i);
            const int down = top + i / TILE, x = corner.x + i % TILE;
            if (corner.y + down < p.inner_batch && x < p.m) finish(p, job_below(p, job, down), sum, x, lanes);
        }
    }
}
#endif
