// The tensor-core body: float16 or bfloat16 with float32 sums, or words of four 8-bit integers
// that are contiguous along K. STAGES pairs of tiles are in local memory or on their way at once.
// Each warp of 32 work-items sums a WARP_M x WARP_N part of the group's tile; with WARP_GROUPS,
// four warps at a time do so with Hopper's wgmma.
//
// Options: those four, staging.cl's and ptx.cl's; IN_FLIGHT, the steps of wgmma that may still be
// running when the next begins.

// Rows of A from `rows` on are filled with zeros. Repeating the last row, as the other bodies do,
// would send all those copies past the first cache to one bank of the second.
INLINE void fetch(__local uchar *tile, side_t s, view_t view, problem_t p, const source_t *pointers, const patches_t *patches, int rows, int k, int end)
{
    uint singles[CHUNKS(TILE_M + TILE_N, 1)];
    EACH_CHUNK(s) {
        const chunk_t chunk = find_chunk(pointers, patches, i, s, view, p, k, end);
        const bool inside = !chunk.is_zero & (!s.is_lhs | PADDED | OWN_CHUNK(s, i).x < rows);
        if (s.width > 1) COPY_ASYNC(chunk_target(tile, s, i), chunk.from, inside);
        else LOAD_OR_ZERO(singles[i], chunk.from, inside);
    }
    // Single elements pass through registers. All are asked for before the first is awaited.
    if (s.width == 1) EACH_CHUNK(s) {
        if (INTEGER) *(__local uint *)chunk_target(tile, s, i) = singles[i];
        else *(__local ushort *)chunk_target(tile, s, i) = singles[i];
    }
}

INLINE void read_fragments(uint (*to)[4], __local uchar *tile, side_t s, int first, int count, int k)
{
    UNROLL for (int i = 0; i < count / 16; ++i)
        if (s.along_k) LOAD_MATRICES(to[i], matrix_row(tile, s, first, i * 16, k), "");
        else LOAD_MATRICES(to[i], matrix_row(tile, s, first, i * 16, k), ".trans");
}

#define STAGE(step) ((uint)(step) % STAGES * (TILE_M + TILE_N) * TILE_K * BYTES)
#define LHS_TILE(step) (shared + STAGE(step))
#define RHS_TILE(step) (LHS_TILE(step) + TILE_M * TILE_K * BYTES)
#define FETCH_LHS(step) fetch(LHS_TILE(step), LHS_SIDE, p.lhs, p, a_pointers, &patches, p.m - origin.y, job.first_k + (step) * TILE_K, job.end_k)
#define FETCH_RHS(step) fetch(RHS_TILE(step), RHS_SIDE, p.rhs, p, b_pointers, &patches, 0, job.first_k + (step) * TILE_K, job.end_k)
#define READ_FRAGMENTS(to, step, k)                                                                \
    read_fragments(a[to], LHS_TILE(step), LHS_SIDE, row, WARP_M, k),                               \
    read_fragments(b[to], RHS_TILE(step), RHS_SIDE, column, WARP_N, k)
#define EACH_FRAGMENT UNROLL for (int i = 0; i < WARP_M / 16; ++i) UNROLL for (int j = 0; j < WARP_N / 8; ++j)
#define AHEAD (STAGES - 1 - IN_FLIGHT)

STAGED void multiply(MULTIPLY_ARGUMENTS)
{
    __local uchar shared[LOCAL_BYTES] __attribute__((aligned(1024)));
    OPEN_TILE();
    UNROLL for (int i = 0; i < LHS_CHUNKS; ++i) SETTLE(a_pointers[i]);
    UNROLL for (int i = 0; i < RHS_CHUNKS; ++i) SETTLE(b_pointers[i]);
    const uint warp = THREAD / 32, lane = THREAD % 32, across = TILE_N / WARP_N;
    const uint row = warp / across * WARP_M, column = warp % across * WARP_N;
    const int steps = (job.end_k - job.first_k + TILE_K - 1) / TILE_K;
    sum_t sums[WARP_M / 16][WARP_N / 8][4];
    EACH_FRAGMENT UNROLL for (int e = 0; e < 4; ++e) sums[i][j][e] = 0;
    NO_UNROLL for (int step = 0; step < AHEAD; ++step) {
        if (step < steps) FETCH_LHS(step), FETCH_RHS(step);
        COMMIT_COPIES();
    }

#if WARP_GROUPS
    PTX(".target sm_90a" : :);  // The driver compiles for plain sm_90, which lacks wgmma.
    const uint a_start = tile_start(LHS_TILE(0) + swizzle(LHS_SIDE, (int2)(row / 64 * 64, 0)));
    const uint b_start = tile_start(RHS_TILE(0));
    NO_UNROLL for (int step = 0; step < steps; ++step) {
        AWAIT_COPIES(AHEAD - 1);
        PTX("fence.proxy.async.shared::cta;" : :);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step + AHEAD < steps) FETCH_LHS(step + AHEAD), FETCH_RHS(step + AHEAD);
        COMMIT_COPIES();
        PTX("wgmma.fence.sync.aligned;" : :);
        UNROLL for (int k = 0; k < TILE_K; k += DEPTH)
            MULTIPLY_TILES(sums[0], describe(a_start, STAGE(step) + swizzle(LHS_SIDE, (int2)(0, k))),
                           describe(b_start, STAGE(step) + swizzle(RHS_SIDE, (int2)(0, k))));
        PTX("wgmma.commit_group.sync.aligned;" : :);
        PTX("wgmma.wait_group.sync.aligned %0;" : : "n"(IN_FLIGHT));
    }
    PTX("wgmma.wait_group.sync.aligned 0;" : :);
#else
    uint a[2][WARP_M / 16][4], b[2][WARP_N / 16][4];
    AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    READ_FRAGMENTS(0, 0, 0);
    NO_UNROLL for (int step = 0; step < steps; ++step) UNROLL for (int k = 0; k < TILE_K; k += DEPTH) {
        const int now = k / DEPTH % 2, is_last = k + DEPTH == TILE_K;
        // The next stage is awaited one depth early, so that tensor cores never wait for a read.
        if (is_last) {
            COMMIT_COPIES();
            AWAIT_COPIES(AHEAD - 1);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        READ_FRAGMENTS(!now, step + is_last, (k + DEPTH) % TILE_K);
        // Past K, copying zeros costs less than a branch, except where it goes element by element.
        const bool needed = step + AHEAD < steps;
        if (k == 0 && (LHS_WIDTH > 1 || needed)) FETCH_LHS(step + AHEAD);
        if (k == (TILE_K > 2 * DEPTH ? DEPTH : 0) && (RHS_WIDTH > 1 || needed)) FETCH_RHS(step + AHEAD);
        EACH_FRAGMENT MULTIPLY_FRAGMENTS(sums[i][j], a[now][i], b[now][j / 2] + j % 2 * 2);
    }
#endif
    AWAIT_COPIES(0);

    NO_UNROLL for (int round = 0; round < TILE_M / ROUND_ROWS; ++round) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_FRAGMENT UNROLL for (int e = 0; e < 4; e += 2) if ((row + i * 16) / ROUND_ROWS == round)
            *(__local JOIN(SUM_T, 2) *)sums_at(shared, 0, row + i * 16 + e * 4 + lane / 4, column + j * 8 + lane % 4 * 2) =
                (JOIN(SUM_T, 2))(sums[i][j][e], sums[i][j][e + 1]);
        finish_round(p, job, shared, origin, round);
    }
}
