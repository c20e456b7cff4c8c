// The CPU body for quantized weights with int8 rows. A work-item rounds its p.item_rows rows of a
// plain A into `memory`, which stays in its core's cache, and multiplies them by p.item_columns
// columns in register tiles of M0 x (N_BLOCKS * N0). Work-items that share rows each round them:
// that costs less than a launch, and no core waits for rows that lie in another's cache.
//
// `memory` has a row_block_t for each row, rounded up to M0, and each block of one split of K.
// Options: M0, N_BLOCKS; RHS_SIGNED, whether the dot product is to read codes with a sign.

#define EACH_ROW UNROLL for (int i = 0; i < M0; ++i)
#define EACH_PANEL UNROLL for (int j = 0; j < N_BLOCKS; ++j)

// Arm's dot product wants both signs equal, and flipping the top bit takes 128 off a code.
#define FLIP (RHS_SIGNED ? 0x80808080 : 0)
#define SIGNED_ZERO (ZERO_CODE - (RHS_SIGNED ? 128 : 0))

typedef struct {
    uint quads[8];
    float scale;
    // For each part: where the integer sums start, so that the weights' zero code counts for
    // nothing. With offsets, which leave no such code, the sum of the rounded values.
    union { int start; float total; } parts[2];
    uint padding;
} row_block_t;

// Stores `blocks` blocks of a row, every M0th of `to`, so that a tile reads its rows in one run.
INLINE void round_row(__local row_block_t *to, problem_t p, source_t row, int first_k, int blocks)
{
    for (int k = first_k; k < first_k + blocks * BLOCK_DEPTH; k += BLOCK_DEPTH, to += M0) {
        const rounding_t block = round_block(row, depth_step(LHS, p.lhs), k, p.k);
        UNROLL for (int i = 0; i < 2; ++i) LOOSE(__local, uint4, to->quads + 4 * i) = block.codes[i];
        to->scale = block.scale;
        UNROLL for (int part = 0; part < PARTS; ++part) {
            const int sum = PARTS == 1 ? block.sums[0] + block.sums[1] : block.sums[part];
            if (HAS_OFFSET) to->parts[part].total = sum * block.scale;
            else to->parts[part].start = -SIGNED_ZERO * sum;
        }
    }
}

// Without VNNI, x86 needs three instructions for a dot product: one multiplies to 16 bits, one
// widens, one adds. Small codes leave room to add a run of quads in 16 bits, and widen only once.
#if X86_DOTS && !BYTE_DOT && CODE_BITS <= 6
#define RUN (CODE_BITS <= 4 ? 8 / PARTS : 128 >> CODE_BITS)
#define as_shorts(word) __builtin_astype((word_vec)(word), short_vec)
INLINE void add_run(int_vec dots[M0][N_BLOCKS], __local const row_block_t *rows, const block_t *weights, int first)
{
    short_vec pairs[M0][N_BLOCKS];
    EACH_ROW EACH_PANEL pairs[i][j] = as_shorts(0);
    UNROLL for (int quad = first; quad < first + RUN; ++quad) EACH_PANEL {
        const word_vec codes = codes_at(weights[j], quad);
        EACH_ROW pairs[i][j] += pmaddubsw(as_bytes(codes), as_bytes((word_vec)rows[i].quads[quad]));
    }
    EACH_ROW EACH_PANEL dots[i][j] += pmaddwd(pairs[i][j], as_shorts(0x10001));
}
#else
#define RUN 1
INLINE void add_run(int_vec dots[M0][N_BLOCKS], __local const row_block_t *rows, const block_t *weights, int quad)
{
    word_vec codes[N_BLOCKS];
    EACH_PANEL codes[j] = codes_at(weights[j], quad) ^ FLIP;
    EACH_ROW EACH_PANEL dots[i][j] = add_dots(dots[i][j], rows[i].quads[quad], codes[j]);
}
#endif

INLINE void add_block(float_vec sums[M0][N_BLOCKS], __local const row_block_t *rows, const block_t *weights)
{
    UNROLL for (int part = 0; part < PARTS; ++part) {
        int_vec dots[M0][N_BLOCKS];
        EACH_ROW EACH_PANEL dots[i][j] = HAS_OFFSET || !SIGNED_ZERO ? 0 : rows[i].parts[part].start;
        UNROLL for (int quad = 0; quad < 8 / PARTS; quad += RUN) add_run(dots, rows, weights, part * 8 / PARTS + quad);
        EACH_PANEL {
            const scales_t scales = scales_at(weights[j], part);
            EACH_ROW {
                sums[i][j] += to_floats(dots[i][j]) * scales.scale * rows[i].scale;
                if (HAS_OFFSET) sums[i][j] += scales.offset * rows[i].parts[part].total;
            }
        }
    }
}

// Weights are asked for this many bytes ahead, which runs on into the next panel. They go to the
// first cache: on Zen 5, a language model's token took a tenth longer with PREFETCH's second.
#define AHEAD (8192 / N_BLOCKS)
INLINE void prefetch_weights(source_t from, int bytes)
{
#if X86_BITS || ON_ARM64
    for (int byte = 0; byte < bytes; byte += 64) __builtin_prefetch((const void *)(size_t)(from + byte), 0, 3);
#endif
}

// The group size keeps Intel's compiler from vectorizing across work-items.
__kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float_vec)))
void multiply(MULTIPLY_ARGUMENTS, __local row_block_t *memory)
{
    const int first_column = p.first_column + get_group_id(0) * p.item_columns;
    const int first_row = p.first_row + get_group_id(1) * p.item_rows;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    const int end_row = min(first_row + p.item_rows, min(p.end_row, p.m));
    const job_t job = OPEN_JOB(p.first_slice + get_group_id(2));
    const int first_block = job.first_k / BLOCK_DEPTH;
    const int blocks = (job.end_k - job.first_k + BLOCK_DEPTH - 1) / BLOCK_DEPTH;
    const int tiles = (end_column - first_column + N_BLOCKS * N0 - 1) / (N_BLOCKS * N0);
    // A tile's panels lie far apart, so that each is part of one long stream. Side by side they
    // would be streams of a few pages, which a hardware prefetcher loses as soon as it finds them.
    const int spacing = tiles * N0, last_column = (end_column - 1) / N0 * N0;
    source_t b = AT(rhs, BITS32, job.rhs);
    EACH_PANEL {
        const panel_t panel = panel_at(b, p.rhs.row, min(first_column + j * spacing, last_column));
        prefetch_weights(block_at(panel, first_block).words, AHEAD);
    }
    for (int row = first_row; row < end_row; row += M0) {
        source_t pointers[M0];
        locate_block(pointers, LHS, p.lhs, AT(lhs, LHS_TYPE, job.lhs), row, p.m);
        NO_UNROLL for (int i = 0; i < M0; ++i)
            round_row(memory + (row - first_row) * blocks + i, p, pointers[i], job.first_k, blocks);
    }
    for (int tile = 0; tile < tiles; ++tile) {
        const int column = first_column + tile * N0;
        panel_t panels[N_BLOCKS];
        EACH_PANEL panels[j] = panel_at(b, p.rhs.row, min(column + j * spacing, last_column));
        __local const row_block_t *rows = memory;
        for (int row = first_row; row < end_row; row += M0) {
            float_vec sums[M0][N_BLOCKS];
            EACH_ROW EACH_PANEL sums[i][j] = 0;
            NO_UNROLL for (int block = first_block; block < first_block + blocks; ++block, rows += M0) {
                block_t weights[N_BLOCKS];
                EACH_PANEL weights[j] = block_at(panels[j], block);
                if (row == first_row) EACH_PANEL prefetch_weights(weights[j].words + AHEAD, 4 * BLOCK_WORDS);
                add_block(sums, rows, weights);
            }
            // One epilogue in a loop compiles much faster than one for each vector.
            float_vec totals[M0 * N_BLOCKS];
            EACH_ROW EACH_PANEL totals[i * N_BLOCKS + j] = sums[i][j];
            NO_UNROLL for (int i = 0; i < min(M0, end_row - row); ++i) NO_UNROLL for (int j = 0; j < N_BLOCKS; ++j) {
                const int own = column + j * spacing;
                if (own < end_column) finish(p, job, totals[i * N_BLOCKS + j], row + i, lanes_from(p, own, own));
            }
        }
    }
}
