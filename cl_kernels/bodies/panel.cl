// With WALKS_PANELS, the loop nest that replaces blocked.cl's. It serves the layers of networks: A is
// contiguous along K, which is one block, and B is packed in panels one tile wide.
//
// A tile takes all of K, and is finished straight from the registers. A work-item takes its rows in
// strips. All of a strip's tiles meet one panel before the next, which they fetch meanwhile, so that
// weights come from memory at an even pace.

#if WALKS_PANELS
#define CACHE_LINE 64
#define FIRST_CACHE (32 << 10)
#define STRIP_BYTES (256 << 10)  // of A, which shares the second cache with two panels
#define EACH_VECTOR UNROLL for (int j = 0; j < N_BLOCKS; ++j) UNROLL for (int i = 0; i < M0; ++i)

// Each k fetches the address `*ahead`, and moves it on by `pace` bytes.
INLINE void add_panel(sum_vec sums[M0][N_BLOCKS], problem_t p, const source_t *rows, source_t panel,
                      source_t *ahead, int pace)
{
    const int run = LHS_PATCHES ? p.run : p.k;
    for (int k = 0, tap = 0, filter_row = 0; k < p.k; k += run) {
        const long first = filter_row + tap * p.tap;
        if (LHS_PATCHES && ++tap == p.taps) tap = 0, filter_row += p.tap_row;
        _Pragma("unroll 2") for (long offset = first; offset < first + run; ++offset) {
            value_vec b[N_BLOCKS];
            UNROLL for (int j = 0; j < N_BLOCKS; ++j) b[j] = load_vec(AT(panel, RHS_TYPE, j * N0), RHS_TYPE, false);
            UNROLL for (int i = 0; i < M0; ++i) {
                const value_t a = load(AT(rows[i], LHS_TYPE, offset), LHS_TYPE, false);
                UNROLL for (int j = 0; j < N_BLOCKS; ++j) sums[i][j] = multiply_add(sums[i][j], a, b[j]);
            }
            panel = AT(panel, RHS_TYPE, TILE_COLUMNS);
            PREFETCH(*ahead);
            *ahead += pace;
        }
    }
}

INLINE void finish_edge(problem_t p, job_t job, sum_vec sums[M0][N_BLOCKS], int row, int rows, int column)
{
    sum_vec saved[M0][N_BLOCKS];
    EACH_VECTOR saved[i][j] = sums[i][j];
    const int columns = min(TILE_COLUMNS, p.n - column);
    // A ragged vector slides back to become a whole one, unless writing a result twice would change it.
    const bool in_place = (HAS_ADDEND && job.addend == job.out) || (HAS_GATE && job.gate == job.out);
    const bool slides = columns >= N0 && !in_place;
    NO_UNROLL for (int first = 0; first < columns; first += N0) {
        const int start = slides ? min(first, columns - N0) : first;
        const lanes_t lanes = lanes_from(p, column + start, column + start);
        NO_UNROLL for (int i = 0; i < rows; ++i)
            finish(p, job, LOOSE(__private, sum_vec, (sum_t *)saved[i] + start), row + i, lanes);
    }
}

ONE_ITEM_KERNEL multiply(MULTIPLY_ARGUMENTS)
{
    OPEN_SHARE();
    // Weights that stay in the first cache need no reuse, and thin strips write the output in order.
    const bool few_weights = end_column - first_column <= FIRST_CACHE / 4 / p.k;
    const int strip = M0 * max(1, (few_weights ? FIRST_CACHE / 8 : STRIP_BYTES) / (4 * M0 * p.k));

    for (int top = first_row; top < end_row; top += strip) {
        const int bottom = min(top + strip, end_row);
        const int pace = min(CACHE_LINE, TILE_COLUMNS * size_of(RHS_TYPE) * M0 / (bottom - top) + 1);
        for (int column = first_column; column < end_column; column += TILE_COLUMNS) {
            source_t panel = AT(b, RHS_TYPE, column / TILE_COLUMNS * p.rhs.row), ahead = AT(panel, RHS_TYPE, p.rhs.row);
            for (int row = top; row < bottom; row += M0) {
                source_t rows[M0];
                locate_block(rows, LHS, p.lhs, a, row, p.m);
                sum_vec sums[M0][N_BLOCKS];
                EACH_VECTOR sums[i][j] = 0;
                add_panel(sums, p, rows, panel, &ahead, pace);
                if (UNIT_COLUMNS && row + M0 <= bottom && column + TILE_COLUMNS <= p.n)
                    EACH_VECTOR finish(p, job, sums[i][j], row + i, (lanes_t){column + j * N0, 0, N0});
                else finish_edge(p, job, sums, row, min(M0, bottom - row), column);
            }
        }
    }
}
#endif
