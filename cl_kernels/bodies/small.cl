// The CPU body for a B that is small enough to stay in the cache: both operands are plain floats,
// read where they lie, and a tile of M0 x (N_BLOCKS * N0) takes all of K in registers.
//
// A work-item covers p.item_rows x p.item_columns in an even share of the batch's matrices, since
// starting one costs as much as a tiny product.
//
// Options: M0, N0 and N_BLOCKS.

ONE_ITEM_KERNEL multiply(MULTIPLY_ARGUMENTS)
{
    const ulong slices = p.end_slice - p.first_slice;
    const int first_slice = p.first_slice + slices * get_global_id(2) / get_global_size(2);
    const int end_slice = p.first_slice + slices * (get_global_id(2) + 1) / get_global_size(2);
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int first_row = p.first_row + get_global_id(1) * p.item_rows;
    const int end_column = first_column + min(p.item_columns, min(p.end_column, p.n) - first_column);
    const int end_row = first_row + min(p.item_rows, min(p.end_row, p.m) - first_row);
    for (int slice = first_slice; slice < end_slice; ++slice) {
        const job_t job = OPEN_JOB(slice);
        for (int column = first_column; column < end_column; column += N_BLOCKS * N0) {
            source_t a_pointers[M0], b_pointers[N_BLOCKS][N0];
            UNROLL for (int j = 0; j < N_BLOCKS; ++j)
                locate_block(b_pointers[j], RHS, p.rhs, AT(rhs, RHS_TYPE, job.rhs), block_start(RHS, column + j * N0, p.n), p.n);
            for (int row = first_row; row < end_row; row += M0) {
                sum_vec sums[M0][N_BLOCKS];
                locate_block(a_pointers, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
                UNROLL for (int i = 0; i < M0; ++i) UNROLL for (int j = 0; j < N_BLOCKS; ++j) sums[i][j] = 0;
                // The first few tiles of rows each fetch one vector of the next columns.
                const int ahead = (N_BLOCKS + (uint)(row - first_row) / M0 % N_BLOCKS) * N0;
                NO_UNROLL for (int k = job.first_k; k < job.end_k; ++k) {
                    value_vec b[N_BLOCKS];
                    if (N_BLOCKS > 2) PREFETCH(AT(b_pointers[0][0], RHS_TYPE, depth_offset(RHS, p.rhs, p, k) + ahead));
                    UNROLL for (int j = 0; j < N_BLOCKS; ++j) b[j] = load_slice_vec(b_pointers[j], depth_offset(RHS, p.rhs, p, k));
                    // One value of A at a time: all of them beside B and the sums would spill.
                    UNROLL for (int i = 0; i < M0; ++i) {
                        const value_t a = load(AT(a_pointers[i], LHS_TYPE, depth_offset(LHS, p.lhs, p, k)), LHS_TYPE, false);
                        UNROLL for (int j = 0; j < N_BLOCKS; ++j) sums[i][j] = multiply_add(sums[i][j], a, b[j]);
                    }
                }
                UNROLL for (int j = 0; j < N_BLOCKS; ++j) {
                    const int own = column + j * N0, start = block_start(RHS, own, p.n);
                    // A vector that slid back is stored whole, where that only writes results twice.
                    const bool twice = RHS_X_STEP == 1 && !HAS_ADDEND && !HAS_GATE && start >= first_column;
                    if (own >= end_column) break;
                    if (twice && p.out.column == 1) {
                        UNROLL for (int i = 0; i < M0; ++i)
                            if (row + i < end_row) finish(p, job, sums[i][j], row + i, (lanes_t){start, 0, N0});
                    } else {
                        sum_vec saved[M0];
                        UNROLL for (int i = 0; i < M0; ++i) saved[i] = sums[i][j];
                        NO_UNROLL for (int i = 0; i < min(M0, end_row - row); ++i)
                            finish(p, job, saved[i], row + i, lanes_from(p, start, own));
                    }
                }
            }
        }
    }
}
