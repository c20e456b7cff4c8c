// The mobile body: each work-item keeps an M0 x (N_BLOCKS * N0) tile of sums in registers and
// walks K in steps of K0. It uses no local memory, which on Mali is ordinary memory.
//
// Either operand is plain or packed; with RHS_IMAGE, packed B is read through an image. The K tail
// is taken one k at a time, so padding is never multiplied. Edge tiles compute lanes that lie
// outside the matrix, and the epilogue drops them.

#if RHS_IMAGE
// A pixel is four elements, and each row of the image is one packed row.
typedef int2 rhs_lines_t[1];

INLINE void locate_rhs(rhs_lines_t lines, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    const int block = start / N0;
    lines[0] = (int2)(block % RHS_GROUP * RHS_GROUP_STEP / 4, job.rhs / p.rhs.row + block / RHS_GROUP);
}

INLINE void load_rhs(value_t *to, problem_t p, RHS_ARGUMENT rhs, const rhs_lines_t lines, int offset)
{
    const sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    UNROLL for (int pixel = 0; pixel < K0 * N0 / 4; ++pixel) {
        const int x = RHS_X_STEP == 1 ? pixel * 4 % N0 : pixel * 4 / K0;
        const int k = RHS_X_STEP == 1 ? pixel * 4 / N0 : pixel * 4 % K0;
        const int2 at = lines[0] + (int2)((offset >> 2) + (x * RHS_X_STEP + k * RHS_K_STEP) / 4, 0);
        value_t four[4];
        vstore4(READ_IMAGE(rhs, exact, at), 0, four);
        UNROLL for (int i = 0; i < 4; ++i) to[k * N0 + x + i * (RHS_X_STEP == 1 ? 1 : N0)] = four[i];
    }
}

INLINE void load_rhs_slice(value_t *to, problem_t p, RHS_ARGUMENT rhs, const rhs_lines_t lines, int k)
{
    value_t block[K0 * N0];
    load_rhs(block, p, rhs, lines, depth_offset(RHS, p.rhs, p, k - k % K0));
    value_vec slice = vload_vec(0, block);
    UNROLL for (int j = 1; j < K0; ++j) if (j == k % K0) slice = vload_vec(j, block);
    vstore_vec(slice, 0, to);
}
#else
typedef source_t rhs_lines_t[N0];

INLINE void locate_rhs(rhs_lines_t lines, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    locate_block(lines, RHS, p.rhs, AT(rhs, RHS_TYPE, job.rhs), start, p.n);
}

INLINE void load_rhs(value_t *to, problem_t p, RHS_ARGUMENT rhs, const rhs_lines_t lines, int offset)
{
    load_block(to, RHS, p.rhs, lines, offset);
}

INLINE void load_rhs_slice(value_t *to, problem_t p, RHS_ARGUMENT rhs, const rhs_lines_t lines, int k)
{
    load_slice(to, RHS, lines, depth_offset(RHS, p.rhs, p, k));
}
#endif

INLINE void add_products(sum_vec *sums, const value_t *a, const value_t *b, int depth)
{
    UNROLL for (int j = 0; j < depth; ++j) UNROLL for (int i = 0; i < M0; ++i)
        sums[i] = multiply_add(sums[i], a[j * M0 + i], vload_vec(j, b));
}

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    const int column = p.first_column + get_global_id(0) * (N_BLOCKS * N0);
    const int row = p.first_row + get_global_id(1) * M0, slice = p.first_slice + get_global_id(2);
    if (column >= p.end_column || row >= p.end_row || slice >= p.end_slice) return;
    const job_t job = OPEN_JOB(slice);

    source_t a_lines[M0];
    rhs_lines_t b_lines[N_BLOCKS];
    sum_vec sums[N_BLOCKS][M0];
    const int top = block_start(LHS, row, p.m);
    locate_block(a_lines, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), top, p.m);
    UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
        locate_rhs(b_lines[block], p, job, rhs, block_start(RHS, column + block * N0, p.n));
        UNROLL for (int i = 0; i < M0; ++i) sums[block][i] = 0;
    }

    value_t a[K0 * M0], b[K0 * N0];
    int k = job.first_k;
    do {
        const int end = run_end(LHS, p, k, job.end_k);
        int a_offset = depth_offset(LHS, p.lhs, p, k), b_offset = depth_offset(RHS, p.rhs, p, k);
        for (; k + K0 <= end; k += K0) {
            load_block(a, LHS, p.lhs, a_lines, a_offset);
            UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
                load_rhs(b, p, rhs, b_lines[block], b_offset);
                add_products(sums[block], a, b, K0);
            }
            a_offset += LHS_GROUP ? LHS_BLOCK_STEP : K0 * depth_step(LHS, p.lhs);
            b_offset += RHS_GROUP ? RHS_BLOCK_STEP : K0 * depth_step(RHS, p.rhs);
        }
        NO_UNROLL for (; k < end; ++k, a_offset += depth_step(LHS, p.lhs)) {
            load_slice(a, LHS, a_lines, a_offset);
            UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
                load_rhs_slice(b, p, rhs, b_lines[block], k);
                add_products(sums[block], a, b, 1);
            }
        }
    } while (LHS_PATCHES && k < job.end_k);

    UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
        const int own = column + block * N0;
        const lanes_t lanes = lanes_from(p, block_start(RHS, own, p.n), own);
        UNROLL for (int i = 0; i < M0; ++i)
            if (own < p.n && top + i >= row && top + i < p.m) finish(p, job, sums[block][i], top + i, lanes);
    }
}
