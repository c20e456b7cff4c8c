// The multiply between the transforms of F(4x4, 3x3), for a CPU and a few tiles.
//
// A transformed filter is four times as large, and with few tiles a multiply only waits for it to
// come from memory. This kernel reads the plain filter, and transforms it in registers as it goes.
//
// p.lhs and p.out hold the points of p.m tiles, as winograd.cl describes them; the rows of p.out have
// room for whole vectors. The filter is packed in panels of N0 outputs, p.rhs.row apart, with the
// nine taps of each of its p.k channels together. A work-item takes p.item_columns of the outputs.
//
// Options: N0; M0, the tiles whose sums stay in registers; NEAR and FAR, as in winograd.cl.

#define SIDE 6
#define DEPTH 32  // channels whose weights stay in the first cache while every point meets them
#define EACH_SUM UNROLL for (int i = 0; i < M0; ++i) UNROLL for (int j = 0; j < SIDE; ++j)

__constant float POINTS[] = {0, NEAR, -NEAR, FAR, -FAR};
// One over the product of each finite point's distances from the others.
#define WEIGHT(a, b) (1 / (2 * a * a * (a * a - b * b)))
__constant float WEIGHTS[SIDE] = {1 / (NEAR * NEAR * FAR * FAR), WEIGHT(NEAR, FAR), WEIGHT(NEAR, FAR),
                                  WEIGHT(FAR, NEAR), WEIGHT(FAR, NEAR), 1};

// Sums one row of points. At zero and at infinity, `taps` is the only row of the filter that counts.
// Each channel fetches `pace` more bytes of a later block.
INLINE void add_points(float_vec sums[M0][SIDE], problem_t p, __global const float **values, __global const float *taps,
                       int depth, bool one_row, float point, source_t ahead, int pace)
{
    for (long k = 0; k < depth; ++k, taps += 9 * N0, ahead += pace) {
        float_vec g[3];
        UNROLL for (int j = 0; j < 3; ++j) {
#define TAP(row) LOOSE(__global, float_vec, taps + (3 * row + j) * N0)
            g[j] = one_row ? TAP(0) : TAP(0) + point * (TAP(1) + point * TAP(2));
        }
        const float_vec near_even = g[0] + NEAR * NEAR * g[2], far_even = g[0] + FAR * FAR * g[2];
        const float_vec filter[SIDE] = {g[0], near_even + NEAR * g[1], near_even - NEAR * g[1],
                                        far_even + FAR * g[1], far_even - FAR * g[1], g[2]};
        EACH_SUM sums[i][j] += values[i][j * (long)p.lhs.inner + k] * filter[j];
        PREFETCH(ahead);
        PREFETCH(ahead + pace / 2);
    }
}

ONE_ITEM_KERNEL winograd_sums(problem_t p, __global const float *restrict lhs, __global const float *restrict rhs,
                            __global float *restrict out)
{
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int pace = 9 * sizeof(float_vec) / (SIDE * ((p.m + M0 - 1) / M0));
    const int end_column = min(first_column + p.item_columns, p.end_column);
    for (int column = first_column; column < end_column; column += N0) for (int k = 0; k < p.k; k += DEPTH) {
        __global const float *block = rhs + (column / N0 * p.rhs.row + k * 9 * N0);
        source_t ahead = (source_t)(block + 2 * DEPTH * 9 * N0);
        const int depth = min(DEPTH, p.k - k);
        for (int tile = 0; tile < p.m; tile += M0) NO_UNROLL for (int row = 0; row < SIDE; ++row, ahead += pace * DEPTH) {
            __global const float *values[M0];
            __global float *saved[M0];
            UNROLL for (int i = 0; i < M0; ++i) {
                const int own = min(tile + i, p.m - 1);  // Past the end, the last tile repeats.
                values[i] = lhs + (own * p.lhs.row + row * SIDE * p.lhs.inner + k);
                saved[i] = out + (own * p.out.row + row * SIDE * p.out.inner + column);
            }
#define SAVED LOOSE(__global, float_vec, saved[i] + j * p.out.inner)
            float_vec sums[M0][SIDE];
            EACH_SUM sums[i][j] = 0;
            if (k) EACH_SUM sums[i][j] = SAVED;
            if (row % (SIDE - 1)) add_points(sums, p, values, block, depth, false, POINTS[row], ahead, pace);
            else add_points(sums, p, values, block + (row ? 6 * N0 : 0), depth, true, 0, ahead, pace);
            if (k + DEPTH >= p.k) EACH_SUM sums[i][j] *= WEIGHTS[row] * WEIGHTS[j];
            EACH_SUM SAVED = sums[i][j];
        }
    }
}
