// The tensor-core body for quantized weights, with rows of float16 or bfloat16.
//
// No weight is rounded: a code less ZERO_CODE is a small integer, which either type holds exactly.
// Tensor cores multiply these levels, and each block's float32 sums are scaled afterwards.
//
// The weights are the instruction's first operand, of 16 columns, and the rows its second, of 8.
// Both wait in local memory as they are stored, STAGES tiles at once. A warp sums 8 * M0 rows by
// 32 * N_BLOCKS columns. TEAMS sets of warps share out each tile's blocks.
//
// In a warp, lane 4 * g + t decodes columns 4 * g to 4 * g + 3, and reads row g of every eight.
// It takes the same quad of depths from both, which is all that the instruction asks: the order of
// depths does not matter. It gets the sums of its columns in rows 2 * t and 2 * t + 1.
//
// Options: those of staging.cl, ptx.cl and quantized.cl; STAGES; ROW_PITCH, the bytes from one
// staged row to the next; STAGE_BYTES. N0 is 4, and a panel is 64 columns.

#define TILE_BLOCKS (TILE_K / BLOCK_DEPTH)
#define TILE_PANELS (TILE_N / PANEL)
#define PANEL_BYTES (4 * (HEADER_WORDS + TILE_BLOCKS * BLOCK_WORDS))
#define ROWS_AT(step) (shared + (uint)(step) % STAGES * STAGE_BYTES)
#define PANELS_AT(step) (ROWS_AT(step) + TILE_M * ROW_PITCH)
#define EACH_ROW_TILE UNROLL for (int i = 0; i < M0; ++i)
#define EACH_COLUMN_TILE UNROLL for (int j = 0; j < N_BLOCKS; ++j)

// Rows past the edge are zeros. Every group reading the last row over again would queue at the cache.
INLINE void fetch_rows(__local uchar *tile, problem_t p, const source_t *pointers, int rows, int k, int end)
{
    EACH_CHUNK(LHS_SIDE) {
        const int2 at = OWN_CHUNK(LHS_SIDE, i);
        const bool inside = chunk_is_before(LHS_SIDE, i, end - k) && at.x < rows;
        source_t from = chunk_source(pointers, i, LHS_SIDE, p.lhs, p, k);
        __local uchar *to = tile + at.x * ROW_PITCH + 2 * at.y;
        if (LHS_WIDTH > 1) COPY_ASYNC(to, from, inside);
        else *(__local ushort *)to = inside ? *(__global const ushort *)from : 0;
    }
}

// Each panel has COPIERS work-items, which copy it in chunks of 16 bytes. In local memory a spare
// chunk follows every eight, so that the lanes of a warp read from different banks.
#define COPIERS (THREADS / TILE_PANELS)
#define CHUNKS_IN(padded_words) ((padded_words) / (PITCH / 2) * 8)

INLINE void copy_chunks(__local uchar *to, source_t from, int count, int present)
{
    const uint own = THREAD % COPIERS;
    UNROLL for (int first = 0; first < count; first += COPIERS)
        if (first + COPIERS <= count || own < count - first)
            COPY_ASYNC(to + 16 * (own + own / 8) + 18 * first, from + 16 * own + 16 * first, (int)own < present - first);
}

// Blocks past `end` are fetched as zeros.
INLINE void fetch_panel(__local uchar *tile, source_t panel, uint k, int end)
{
    __local uchar *to = tile + THREAD / COPIERS * PANEL_BYTES;
    const uint block = k / BLOCK_DEPTH, blocks = (end - k + BLOCK_DEPTH - 1) / BLOCK_DEPTH;
    const int header = CHUNKS_IN(HEADER_WORDS), each = CHUNKS_IN(BLOCK_WORDS);
    source_t run = panel + 16ul * (block / 8 * (header + 8 * each));
    copy_chunks(to, run, header, header);
    copy_chunks(to + 4 * HEADER_WORDS, run + 16 * (header + block % 8 * each), TILE_BLOCKS * each, min(blocks, 8u) * each);
}

// The first or the second two levels of each quad, as pairs in the type of the rows.
INLINE uint4 level_pairs(uint4 codes, int pair)
{
    uint pairs[4], firsts[4], seconds[4];
    if (LHS_TYPE == F16) {
        // Under the byte 0x64, a code reads as the float16 1024 + code.
        vstore4(codes, 0, firsts);
        UNROLL for (int i = 0; i < 4; ++i) {
            PICK_BYTES(pairs[i], firsts[i], 0x64u, 0x4140 + 0x0202 * pair);
            SUBTRACT_HALF_PAIRS(pairs[i], pairs[i], (0x6400 + ZERO_CODE) * 0x10001);
        }
    } else {
        vstore4(as_uint4(levels_in(codes, 2 * pair)), 0, firsts);
        vstore4(as_uint4(levels_in(codes, 2 * pair + 1)), 0, seconds);
        UNROLL for (int i = 0; i < 4; ++i) PICK_BYTES(pairs[i], firsts[i], seconds[i], 0x7632);
    }
    return vload4(0, pairs);
}

// One instruction takes 16 depths, which must share a scale: a lane's two quads are neighbours
// only where the whole block does.
INLINE uint own_quad(int second)
{
    return PARTS == 1 ? THREAD % 4 * 2 + second : THREAD % 4 + 4 * second;
}

INLINE uint4 read_row(__local const uchar *block)
{
    if (PARTS == 1) return *(__local const uint4 *)(block + 8 * own_quad(0));
    return (uint4)(*(__local const uint2 *)(block + 8 * own_quad(0)), *(__local const uint2 *)(block + 8 * own_quad(1)));
}

INLINE void add_fragments(float *sums, uint2 first_pairs, uint2 second_pairs, uint2 row)
{
    const uint a[4] = {first_pairs.x, first_pairs.y, second_pairs.x, second_pairs.y}, b[2] = {row.x, row.y};
    MULTIPLY_FRAGMENTS(sums, a, b);
}

#define EACH_HALF_OF(part) UNROLL for (int second = part; second < part + 2 / PARTS; ++second)

INLINE void add_block(float4 (*sums)[N_BLOCKS][2], __local const uchar *rows, __local const uchar *panels, uint column, uint block)
{
    uint4 levels[N_BLOCKS][2][2];
    scales_t scales[N_BLOCKS][PARTS];
    EACH_COLUMN_TILE {
        const uint own = column + 32 * j;
        panel_t panel = panel_at(panels, PANEL_BYTES / 4, own);
        const int spare_chunk = own % PANEL / 32 * 16;  // in the middle of each field of words
        panel.words += spare_chunk;
        panel.to_shorts -= spare_chunk;
        const block_t weights = block_at(panel, block);
        UNROLL for (int part = 0; part < PARTS; ++part) scales[j][part] = scales_at(weights, part);
        UNROLL for (int second = 0; second < 2; ++second) {
            const uint4 codes = pick_codes(weights, own_quad(second));
            UNROLL for (int pair = 0; pair < 2; ++pair) levels[j][second][pair] = level_pairs(codes, pair);
        }
    }
    EACH_ROW_TILE {
        const uint4 row = read_row(rows + i * 8 * ROW_PITCH + 2 * BLOCK_DEPTH * block);
        UNROLL for (int part = 0; part < PARTS; ++part) {
            // Levels of one give the sums of the rows, which the offsets multiply.
            const uint2 ones = LHS_TYPE == F16 ? 0x3C003C00 : 0x3F803F80;
            float totals[4] = {0, 0, 0, 0};
            if (HAS_OFFSET) EACH_HALF_OF(part) add_fragments(totals, ones, ones, second ? row.hi : row.lo);
            EACH_COLUMN_TILE {
                float left[4] = {0, 0, 0, 0}, right[4] = {0, 0, 0, 0};
                EACH_HALF_OF(part) {
                    const uint4 *pairs = levels[j][second];
                    add_fragments(left, pairs[0].lo, pairs[1].lo, second ? row.hi : row.lo);
                    add_fragments(right, pairs[0].hi, pairs[1].hi, second ? row.hi : row.lo);
                }
                UNROLL for (int e = 0; e < 2; ++e) {
                    sums[i][j][e] += (float4)(left[e], left[e + 2], right[e], right[e + 2]) * scales[j][part].scale;
                    if (HAS_OFFSET) sums[i][j][e] += totals[e] * scales[j][part].offset;
                }
            }
        }
    }
}

#define FETCH(step)                                                                                \
    if ((step) < steps) {                                                                          \
        fetch_rows(ROWS_AT(step), p, pointers, p.m - origin.y, job.first_k + (step) * TILE_K, job.end_k); \
        fetch_panel(PANELS_AT(step), panel, job.first_k + (step) * TILE_K, job.end_k);             \
    }                                                                                              \
    COMMIT_COPIES()

STAGED void multiply(MULTIPLY_ARGUMENTS)
{
    __local uchar shared[LOCAL_BYTES] __attribute__((aligned(128)));
    const job_t job = OPEN_JOB(p.first_slice + get_group_id(2));
    const int2 origin = tile_origin(p);
    source_t pointers[LHS_CHUNKS];
    locate_chunks(pointers, LHS_SIDE, p.lhs, p, AT(lhs, LHS_TYPE, job.lhs), origin.y, p.m);
    const int own_panel = min((uint)origin.x / PANEL + THREAD / COPIERS, (uint)(p.n - 1) / PANEL);
    source_t panel = AT(rhs, BITS32, job.rhs + own_panel * p.rhs.row);

    const uint across = TILE_N / (32 * N_BLOCKS), down = TILE_M / (8 * M0);
    const uint warp = THREAD / 32, g = THREAD % 32 / 4, t = THREAD % 4;
    const uint team = TEAMS > 1 ? warp / (across * down) : 0;
    const uint row = warp / across % down * 8 * M0, column = warp % across * 32 * N_BLOCKS + 4 * g;
    const int steps = (job.end_k - job.first_k + TILE_K - 1) / TILE_K;
    float4 sums[M0][N_BLOCKS][2];
    EACH_ROW_TILE EACH_COLUMN_TILE sums[i][j][0] = sums[i][j][1] = 0;
    NO_UNROLL for (int step = 0; step < STAGES - 1; ++step) { FETCH(step); }
    NO_UNROLL for (int step = 0; step < steps; ++step) {
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(step + STAGES - 1);
        UNROLL for (int block = 0; block < TILE_BLOCKS; block += TEAMS)
            add_block(sums, ROWS_AT(step) + (row + g) * ROW_PITCH, PANELS_AT(step), column, block + team);
    }

    NO_UNROLL for (int round = 0; round < TILE_M / ROUND_ROWS; ++round) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW_TILE if ((row + 8 * i) / ROUND_ROWS == round) EACH_COLUMN_TILE UNROLL for (int e = 0; e < 2; ++e)
            *(__local float4 *)sums_at(shared, team, row + 8 * i + 2 * t + e, column + 32 * j) = sums[i][j][e];
        finish_round(p, job, shared, origin, round);
    }
}
