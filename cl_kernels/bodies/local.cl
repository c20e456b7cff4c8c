// The body for GPUs with fast local memory. While the group multiplies one pair of tiles from local
// memory, the next pair travels through registers into a second buffer.
//
// Each work-item sums M0 x (N_BLOCKS * N0) results, and N0 is 4. Where the tile needs fewer than
// THREADS work-items, TEAMS teams share out each tile's depths: that fills a GPU from few results.
//
// Options: staging.cl's; M0 and N_BLOCKS; LHS_SIZE and RHS_SIZE, the values in a tile, which is
// stored k-major. Quirk: SPILLS_INDEXED_ARRAYS.

#define COLUMNS (TILE_N / (N_BLOCKS * N0))
#define TEAM (THREADS / TEAMS)
#define DEPTH (TILE_K / TEAMS)

// A tile that is transposed on its way in is skewed, to spread those writes over the banks.
INLINE int tile_offset(side_t s, uint x, uint k)
{
    return s.along_k && s.tile >= 4 ? k * (s.tile + 4) + k / 8 * 8 + x : k * s.tile + x;
}

// Chunks stay as they were stored until they are deposited: widening them here would wait for them.
// But without half arithmetic, only vload_half can widen a half, and Mesa would give it one in memory.
#define WIDENS_ON_FETCH(s) (s.f.type == F16 && !NEEDS_FP16 && SPILLS_INDEXED_ARRAYS)

INLINE float4 widen_four_halves(uint2 bits)
{
#if NEEDS_FP16
    return convert_float4(as_half4(bits));
#else
    return vload_half4(0, (const half *)&bits);
#endif
}

INLINE void fetch(uint4 *to, side_t s, view_t view, problem_t p, const source_t *pointers, const patches_t *patches, int k, int end)
{
    EACH_CHUNK(s) {
        const chunk_t chunk = find_chunk(pointers, patches, i, s, view, p, k, end);
        source_t from = chunk.from;
        const int bytes = s.width * size_of(s.f.type);
        to[i] = 0;
        if (chunk.is_zero) continue;
        __global const half *halves = (__global const half *)from;
        if (WIDENS_ON_FETCH(s) && s.width == 4) to[i] = as_uint4(vloada_half4(0, halves));
        else if (WIDENS_ON_FETCH(s) && s.width == 2) to[i].xy = as_uint2(vloada_half2(0, halves));
        else if (WIDENS_ON_FETCH(s)) to[i].x = as_uint(vload_half(0, halves));
        else if (bytes == 16) to[i] = *(__global const uint4 *)from;
        else if (bytes == 8) to[i].xy = *(__global const uint2 *)from;
        else to[i].x = bytes == 4 ? *(__global const uint *)from : *(__global const ushort *)from;
    }
}

INLINE void deposit(__local value_t *own, side_t s, const uint4 *from)
{
    EACH_CHUNK(s) {
        uint4 bits = from[i];
        if (s.f.type == F16 && !WIDENS_ON_FETCH(s)) bits = as_uint4(widen_four_halves(bits.xy));
        if (s.f.type == BF16) bits = convert_uint4(as_ushort4(bits.xy)) << 16;
        const int2 step = chunk_at(s, i * THREADS);
        __local value_t *to = own + tile_offset(s, step.x, step.y);
        const value_vec v = JOIN(as_, JOIN(VALUE_T, 4))(bits);
        value_t values[4];
        vstore4(v, 0, values);
        if (s.width == 4 && !s.along_k) *(__local value_vec *)to = v;
        else UNROLL for (int j = 0; j < s.width; ++j) to[tile_offset(s, 0, j)] = values[j];
    }
}

// Reads the work-item's share of one depth. Its vectors of B are spread over the tile, so that
// neighbours read neighbouring banks.
INLINE void read_depth(value_t *a, value_vec *b, __local const value_t *a_tile, __local const value_t *b_tile, int k)
{
    a_tile += tile_offset(LHS_SIDE, 0, k);
    UNROLL for (int i = 0; i < M0; ++i)
        if (M0 < 4) a[i] = a_tile[i];
        else if (i % 4 == 0) vstore4(*(__local const value_vec *)(a_tile + i), 0, a + i);
    UNROLL for (int j = 0; j < N_BLOCKS; ++j)
        b[j] = *(__local const value_vec *)(b_tile + tile_offset(RHS_SIDE, j * COLUMNS * N0, k));
}

// Columns are walked down and up in turn, so that each product reuses an operand of the last.
#define ADD_COLUMN(lane, up)                                                                       \
    UNROLL for (int turn = 0; turn < M0; ++turn) {                                                 \
        const int i = up ? M0 - 1 - turn : turn;                                                   \
        sums[i][j].lane = ADD_PRODUCT(a[i], b[j].lane, sums[i][j].lane);                           \
    }
#if INTEGER
#define ADD_PRODUCT dot_words
#else
#define ADD_PRODUCT MULTIPLY_ADD
#endif

INLINE void add_depth(sum_vec (*sums)[N_BLOCKS], const value_t *a, const value_vec *b)
{
    UNROLL for (int j = 0; j < N_BLOCKS; ++j) { ADD_COLUMN(x, 0) ADD_COLUMN(y, 1) ADD_COLUMN(z, 0) ADD_COLUMN(w, 1) }
}

STAGED void multiply(MULTIPLY_ARGUMENTS)
{
    __local value_vec shared[LOCAL_BYTES / sizeof(value_vec)];
    OPEN_TILE();

    // Neighbours pair up in both directions, which halves the passes of NVIDIA's 16-byte reads.
    const uint pair = TILE_M > M0 ? 2 : 1, member = THREAD % TEAM, part = TEAMS > 1 ? THREAD / TEAM : 0;
    const int row = (member / (pair * COLUMNS) * pair + member % pair) * M0, column = member / pair % COLUMNS * N0;
    __local value_t *const a_tile = (__local value_t *)shared, *const b_tile = a_tile + LHS_SIZE;
    __local value_t *a_read = a_tile + tile_offset(LHS_SIDE, row, part * DEPTH);
    __local value_t *b_read = b_tile + tile_offset(RHS_SIDE, column, part * DEPTH);
    __local value_t *a_write = a_tile + tile_offset(LHS_SIDE, OWN_CHUNK(LHS_SIDE, 0).x, OWN_CHUNK(LHS_SIDE, 0).y);
    __local value_t *b_write = b_tile + tile_offset(RHS_SIDE, OWN_CHUNK(RHS_SIDE, 0).x, OWN_CHUNK(RHS_SIDE, 0).y);

    uint4 a_next[LHS_CHUNKS], b_next[RHS_CHUNKS];
    value_t a[2][M0];
    value_vec b[2][N_BLOCKS];
    sum_vec sums[M0][N_BLOCKS];
#define EACH_SUM UNROLL for (int i = 0; i < M0; ++i) UNROLL for (int j = 0; j < N_BLOCKS; ++j)
#define FETCH(k) fetch(a_next, LHS_SIDE, p.lhs, p, a_pointers, &patches, k, job.end_k), fetch(b_next, RHS_SIDE, p.rhs, p, b_pointers, &patches, k, job.end_k)
#define DEPOSIT() deposit(a_write, LHS_SIDE, a_next), deposit(b_write, RHS_SIDE, b_next)
    // Reads a depth into one set of registers while it multiplies the other set.
#define STEP(now, next_depth) read_depth(a[!now], b[!now], a_read, b_read, next_depth), add_depth(sums, a[now], b[now])
    // Buffers swap one depth early, so that there is work to do while the first reads land. A fetch
    // at the top of the loop would be sunk to its use by NVIDIA's compiler.
#define SWAP_BUFFERS()                                                                             \
    a_read += swap, b_read += swap, a_write += swap, b_write += swap;                              \
    DEPOSIT();                                                                                     \
    FETCH(k + 2 * TILE_K);                                                                         \
    barrier(CLK_LOCAL_MEM_FENCE)
    EACH_SUM sums[i][j] = 0;
    FETCH(job.first_k);
    DEPOSIT();
    FETCH(job.first_k + TILE_K);
    barrier(CLK_LOCAL_MEM_FENCE);
    read_depth(a[0], b[0], a_read, b_read, 0);

#if TILE_K == 8
#pragma unroll 2
#else
#pragma unroll 1
#endif
    for (int k = job.first_k, swap = LHS_SIZE + RHS_SIZE; k < job.end_k; k += TILE_K, swap = -swap) {
        // Two ways to say the same. Mesa does not unroll the second, and then cannot keep a[now] in
        // registers. NVIDIA's compiler runs the first an eighth slower.
#if SPILLS_INDEXED_ARRAYS
        UNROLL for (int depth = 1; depth < DEPTH - 1; depth += 2) STEP(0, depth), STEP(1, depth + 1);
        STEP(0, DEPTH - 1);
        SWAP_BUFFERS();
        STEP(1, 0);
#else
        UNROLL for (int depth = 0; depth < DEPTH; ++depth) {
            if (depth == DEPTH - 1) { SWAP_BUFFERS(); }
            const int now = depth % 2;
            STEP(now, (depth + 1) % DEPTH);
        }
#endif
    }

    NO_UNROLL for (int round = 0; round < TILE_M / ROUND_ROWS; ++round) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_SUM if ((row + i) / ROUND_ROWS == round) {
            __local sum_t *to = sums_at(shared, part, row + i, column + j * COLUMNS * N0);
            // Stored singly, sums need not lie in neighbouring registers, so the compiler can avoid
            // register bank conflicts: 5% on an H200's long loops.
            volatile __local sum_t *singly = to;
            const sum_vec v = sums[i][j];
            if (TILE_K == 8) singly[0] = v.x, singly[1] = v.y, singly[2] = v.z, singly[3] = v.w;
            else *(__local sum_vec *)to = v;
        }
        finish_round(p, job, shared, origin, round);
    }
}
