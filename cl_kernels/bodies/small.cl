// The CPU body for batches of tiny matrices, where starting a work-item costs as much as a product.
// One work-item takes an even share of the batch, and all of the window in each matrix, in tiles of
// M0 x (N_BLOCKS * N0) that stay in registers. Both operands are plain floats, read where they lie.

// The group size keeps Intel's compiler from vectorizing across work-items, which takes it minutes.
__attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16)))
__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    const ulong slices = p.end_slice - p.first_slice;
    const int first_slice = p.first_slice + slices * get_global_id(2) / get_global_size(2);
    const int end_slice = p.first_slice + slices * (get_global_id(2) + 1) / get_global_size(2);
    const int end_column = min(p.end_column, p.n), end_row = min(p.end_row, p.m);
    for (int slice = first_slice; slice < end_slice; ++slice) {
        const job_t job = OPEN_JOB(slice);
        for (int column = p.first_column; column < end_column; column += N_BLOCKS * N0) {
            source_t a_lines[M0], b_lines[N_BLOCKS][N0];
            UNROLL for (int j = 0; j < N_BLOCKS; ++j)
                locate_block(b_lines[j], RHS, p.rhs, AT(rhs, RHS_TYPE, job.rhs), block_start(RHS, column + j * N0, p.n), p.n);
            for (int row = p.first_row; row < end_row; row += M0) {
                sum_vec sums[M0][N_BLOCKS];
                locate_block(a_lines, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
                UNROLL for (int i = 0; i < M0; ++i) UNROLL for (int j = 0; j < N_BLOCKS; ++j) sums[i][j] = 0;
                NO_UNROLL for (int k = job.first_k; k < job.end_k; ++k) {
                    value_t a[M0];
                    load_slice(a, LHS, a_lines, depth_offset(LHS, p.lhs, p, k));
                    UNROLL for (int j = 0; j < N_BLOCKS; ++j) {
                        const value_vec b = load_slice_vec(b_lines[j], depth_offset(RHS, p.rhs, p, k));
                        UNROLL for (int i = 0; i < M0; ++i) sums[i][j] = multiply_add(sums[i][j], a[i], b);
                    }
                }
                UNROLL for (int j = 0; j < N_BLOCKS; ++j) {
                    const int own = column + j * N0, start = block_start(RHS, own, p.n);
                    // A vector that slid back is stored whole, where that only writes results twice.
                    const bool twice = RHS_X_STEP == 1 && !HAS_ADDEND && !HAS_GATE && start >= p.first_column;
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
