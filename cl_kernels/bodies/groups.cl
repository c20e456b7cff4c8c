// The body for quantized weights: a register tile of M0 x (N_BLOCKS * N0) that expands each weight
// once, as it is used. A is plain, or with INT8_ROWS it is what round_rows.cl wrote.
//
// A work-group covers p.item_rows x p.item_columns. ACROSS of its work-items stand side by side, so
// that their reads coalesce, and the rest take turns along K and add their parts in a fixed order.

#define EACH_ROW UNROLL for (int i = 0; i < M0; ++i)
#define EACH_BLOCK UNROLL for (int j = 0; j < N_BLOCKS; ++j)

// A CPU compiles one epilogue in a loop much faster; a GPU would put the sums in memory.
#if ON_CPU
#define EACH_OUTPUT NO_UNROLL
#else
#define EACH_OUTPUT UNROLL
#endif

typedef struct {
    source_t a[M0];
    panel_t b[N_BLOCKS];
    sum_vec sums[N_BLOCKS * M0];
} tile_t;

#define PART_QUADS (8 / PARTS)

#if INT8_ROWS
#define FLIP (CODE_BITS == 8 ? RHS_SIGNED : 0)  // gives the codes a sign, where the device needs one

INLINE void add_block(tile_t *t, problem_t p, int block)
{
    int_vec dots[N_BLOCKS][M0];
    UNROLL for (int second = 0; second < 2; ++second) {
        uint a[M0][4];
        EACH_ROW vstore4(READ(uint, 4, AT(t->a[i], BITS32, block * 12 + second * 4), true), 0, a[i]);
        if (PARTS == 2 || !second) EACH_BLOCK EACH_ROW dots[j][i] = 0;
        UNROLL for (int quad = 0; quad < 4; ++quad) EACH_BLOCK {
            const word_vec codes = codes_at(block_at(t->b[j], block), 4 * second + quad) ^ (FLIP ? 0x80808080 : 0);
            EACH_ROW dots[j][i] = add_dots(dots[j][i], a[i][quad], codes);
        }
        if (PARTS == 2 || second) EACH_BLOCK {
            const scales_t scales = scales_at(block_at(t->b[j], block), second % PARTS);
            EACH_ROW {
                const float4 row = READ(float, 4, AT(t->a[i], F32, block * 12 + 8), true);
                const float total = PARTS == 1 ? row.w : second ? row.z : row.y;
                float_vec x = to_floats(dots[j][i]);
                if (ZERO_CODE && !FLIP) x -= ZERO_CODE * total;
                x *= scales.scale;
                if (HAS_OFFSET) x += total * scales.offset;
                t->sums[j * M0 + i] += row.x * x;
            }
        }
    }
}
#else
// With few rows it is less work to scale the sums than the weights.
#define SCALE_SUMS (M0 <= 2 && !HAS_OFFSET && !ROLLED)

// Mesa spills a taller tile's whole block. It unrolls whatever it can count, so add it a zero.
#define ROLLED (UNROLLS_COUNTED_LOOPS && !ON_CPU && M0 > 1)

INLINE void add_block(tile_t *t, problem_t p, int block)
{
    sum_vec parts[N_BLOCKS * M0];
    sum_vec *sums = SCALE_SUMS ? parts : t->sums;
    UNROLL for (int second = 0; second < 2; ++second) {
        scales_t scales[N_BLOCKS];
        EACH_BLOCK scales[j] = scales_at(block_at(t->b[j], block), second % PARTS);
        if (PARTS == 2 || !second) EACH_BLOCK EACH_ROW parts[j * M0 + i] = 0;
        UNROLL for (int first = 0; first < GROUP_DEPTH + (ROLLED ? p.depth_block : 0); first += ROW_RUN) {
            value_t a[M0][ROW_RUN];
            const int step = depth_step(LHS, p.lhs), k = second * GROUP_DEPTH + first;
            const int start = (block * 32 + ROLLED * k) * step, fixed = !ROLLED * k * step;
            EACH_ROW load_run(a[i], 1, ROW_RUN, LHS, AT(AT(t->a[i], LHS_TYPE, start), LHS_TYPE, fixed));
            UNROLL for (int depth = 0; depth < ROW_RUN; ++depth) EACH_BLOCK {
                const block_t weights = block_at(t->b[j], block);
                const value_vec levels = ROLLED ? levels_in(pick_codes(weights, (uint)k / 4), ROW_RUN == 1 ? first & 3 : depth)
                                                : levels_in(codes_at(weights, (k + depth) / 4), (k + depth) % 4);
                const value_vec b = SCALE_SUMS ? levels : weights_of(scales[j], levels);
                EACH_ROW sums[j * M0 + i] = multiply_add(sums[j * M0 + i], a[i][depth], b);
            }
        }
        if (SCALE_SUMS && (PARTS == 2 || second))
            EACH_BLOCK EACH_ROW t->sums[j * M0 + i] += parts[j * M0 + i] * scales[j].scale;
    }
}
#endif

// One depth outside the whole blocks.
INLINE void add_slice(tile_t *t, problem_t p, uint k)
{
    value_t a[M0];
    load_slice(a, LHS, t->a, depth_offset(LHS, p.lhs, p, k));
    EACH_BLOCK {
        const block_t block = block_at(t->b[j], k / BLOCK_DEPTH);
        const value_vec b = weights_of(scales_at(block, k / 16 % PARTS), levels_in(pick_codes(block, k / 4 % 8) >> k % 4 * 8, 0));
        EACH_ROW t->sums[j * M0 + i] = multiply_add(t->sums[j * M0 + i], a[i], b);
    }
}

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    const int first_column = p.first_column + get_group_id(0) * p.item_columns;
    const int first_row = p.first_row + get_group_id(1) * p.item_rows;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    const int end_row = min(first_row + p.item_rows, min(p.end_row, p.m));
    const job_t job = OPEN_JOB(p.first_slice + get_group_id(2));
    const int across = min(ACROSS, LANE_COUNT), turn = (uint)LANE / ACROSS;
    const int turns = LANES > ACROSS ? max(LANE_COUNT / ACROSS, 1) : 1;
    __local sum_vec shared[LANES > ACROSS ? N_BLOCKS * M0 * LANES : 1];
    for (int left = first_column; left < end_column; left += across * N_BLOCKS * N0)
        for (int row = first_row; row < end_row; row += M0) {
            const int column = left + (uint)LANE % ACROSS * N0;
            tile_t t;
            locate_block(t.a, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
            EACH_BLOCK {
                t.b[j] = panel_at(AT(rhs, BITS32, job.rhs), p.rhs.row, block_start(RHS, column + j * across * N0, p.n));
                EACH_ROW t.sums[j * M0 + i] = 0;
            }
            const int blocks = (job.end_k + (INT8_ROWS ? 31 : 0)) / 32;
            for (int block = job.first_k / 32 + turn; block < blocks; block += turns) add_block(&t, p, block);
            if (!INT8_ROWS) NO_UNROLL for (int k = blocks * 32 + turn; k < job.end_k; k += turns) add_slice(&t, p, k);
            sum_vec sums[N_BLOCKS * M0];
            EACH_BLOCK EACH_ROW sums[j * M0 + i] = t.sums[j * M0 + i];
            if (LANES > ACROSS) add_lanes(sums, N_BLOCKS * M0, shared);
            EACH_OUTPUT for (int sum = 0; sum < N_BLOCKS * M0; ++sum) {
                const int own = column + sum / M0 * across * N0;
                const sum_vec total = next_sum(sums, N_BLOCKS * M0, sum);
                if (turn == 0 && own < end_column && row + sum % M0 < end_row)
                    finish(p, job, total, row + sum % M0, lanes_from(p, own, own));
            }
            if (ONE_TILE) return;
        }
}
