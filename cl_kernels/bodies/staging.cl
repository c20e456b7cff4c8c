// What the bodies that stage tiles in local memory share. A work-group of THREADS computes
// TILE_M x TILE_N results, TILE_K depths at a time. All four are powers of two.
//
// A tile is fetched in chunks of SIDE_WIDTH elements along the operand's contiguous side, so that
// neighbouring work-items read neighbouring bytes. The host picks a width that keeps each chunk
// aligned and wholly inside or outside the matrix. Depths past the end are fetched as zero; an x
// past the edge repeats the last, and is dropped at the end.
//
// Options: those four; LOCAL_BYTES; for SIDE in LHS and RHS, SIDE_WIDTH and SIDE_ALONG_K, whether
// chunks run along K; PADDED, whether A's patches reach past their image, where they hold zeros,
// with at most 16 taps a side; TEAMS, ROUND_ROWS and SUMS_PITCH, for the way out.

#define THREAD ((uint)get_local_id(0))
#define STAGED __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))

typedef struct { format_t f; int tile, width, along_k, is_lhs; } side_t;
#define LHS_SIDE ((side_t){LHS, TILE_M, LHS_WIDTH, LHS_ALONG_K, true})
#define RHS_SIDE ((side_t){RHS, TILE_N, RHS_WIDTH, RHS_ALONG_K, false})
#define CHUNKS(tile, width) (((tile) * TILE_K / (width) + THREADS - 1) / THREADS)
#define LHS_CHUNKS CHUNKS(TILE_M, LHS_WIDTH)
#define RHS_CHUNKS CHUNKS(TILE_N, RHS_WIDTH)
#define EACH_CHUNK(s)                                                                              \
    UNROLL for (int i = 0; i < CHUNKS(s.tile, s.width); ++i)                                       \
        if (s.tile * TILE_K / s.width >= THREADS || THREAD < s.tile * TILE_K / s.width)

// Whether a chunk is a whole row of a packed block, so that the next x's chunk follows it.
INLINE bool is_stacked(side_t s) { return s.along_k && s.f.group && s.width == K0; }

// Where a chunk lies in its tile, as (x, k).
INLINE int2 chunk_at(side_t s, uint chunk)
{
    const uint across = (s.along_k ? TILE_K : s.tile) / s.width;
    const uint rows = is_stacked(s) ? min(s.tile, 8) : 1, next = chunk / rows;
    const int2 at = (int2)(next % across * s.width, next / across * rows + chunk % rows);
    return s.along_k ? at.yx : at;
}
#define OWN_CHUNK(s, i) (chunk_at(s, THREAD) + chunk_at(s, (i) * THREADS))

INLINE void locate_chunks(source_t *pointers, side_t s, view_t view, problem_t p, source_t data, int first, int extent)
{
    if (!s.f.patches) data = AT(data, s.f.type, depth_offset(s.f, view, p, chunk_at(s, THREAD).y));
    format_t f = s.f;
    if (!f.group) f.block = 1;
    EACH_CHUNK(s) {
        const uint last = s.along_k ? extent - 1 : (extent - 1) / s.width * s.width;
        const uint x = min((uint)(first + OWN_CHUNK(s, i).x), last);
        source_t block[16];
        locate_block(block, f, view, data, x - x % f.block, extent);
        pointers[i] = AT(block[0], f.type, x % f.block * f.x_step);
    }
}

INLINE bool chunk_is_before(side_t s, int i, int depth)
{
    return chunk_at(s, THREAD).y < depth - chunk_at(s, i * THREADS).y;
}

// Chunk i of the tile that starts at depth k. The offsets are the same for the whole group, so a
// GPU's scalar unit computes them, and one that is constant becomes part of the load.
INLINE source_t chunk_source(const source_t *pointers, int i, side_t s, view_t view, problem_t p, int k)
{
    const int start = depth_offset(s.f, view, p, k), step = depth_offset(s.f, view, p, chunk_at(s, i * THREADS).y);
    return s.f.k_step ? AT(AT(pointers[i], s.f.type, start), s.f.type, step) : AT(pointers[i], s.f.type, start + step);
}

// What a work-item needs to find its chunks of a convolution's patches.
typedef struct {
    uint over_run, over_taps;  // for `divide`
    // For each chunk's patch, a bit for each column of the filter that lies in padding, and from bit
    // 16 on for each such row.
    uint outside[LHS_CHUNKS];
} patches_t;

// The quotient and the remainder, given UINT_MAX / divisor. A GPU has no instruction to divide.
INLINE uint2 divide(uint n, uint divisor, uint reciprocal)
{
    const uint low = mul_hi(n, reciprocal), quotient = low + (n - low * divisor >= divisor);
    return (uint2)(quotient, n - quotient * divisor);
}

// A bit for each of the first 16 taps that lies fewer than `pixels` from the first.
INLINE uint taps_within(int pixels, uint dilation)
{
    const uint count = divide(max(pixels, 0) + dilation - 1, dilation, UINT_MAX / dilation).x;
    return (1u << min(count, 16u)) - 1;
}

INLINE uint taps_outside(border_t border, uint output)
{
    const int first = output * border.stride - border.before;
    return taps_within(-first, border.dilation) | taps_within(border.size - first, border.dilation) ^ 0xFFFF;
}

INLINE void open_patches(patches_t *patches, problem_t p, int first_row)
{
    if (LHS_PATCHES) patches->over_run = UINT_MAX / p.run, patches->over_taps = UINT_MAX / p.taps;
    if (PADDED) EACH_CHUNK(LHS_SIDE) {
        const uint row = first_row + OWN_CHUNK(LHS_SIDE, i).x, width = p.across.outputs, height = p.down.outputs;
        const uint2 x = divide(row, width, UINT_MAX / width), y = divide(x.x, height, UINT_MAX / height);
        patches->outside[i] = taps_outside(p.across, x.y) | taps_outside(p.down, y.y) << 16 | (row < p.m ? 0 : ~0u);
    }
}

typedef struct {
    source_t from;
    bool is_zero;  // It lies past K or in padding, and must not be read.
} chunk_t;

// Chunk i of the tile that starts at depth k, in a matrix or in patches.
INLINE chunk_t find_chunk(const source_t *pointers, const patches_t *patches, int i, side_t s, view_t view, problem_t p, int k, int end)
{
    chunk_t chunk;
    chunk.is_zero = !chunk_is_before(s, i, end - k);
    if (!s.f.patches) {
        chunk.from = chunk_source(pointers, i, s, view, p, k);
        return chunk;
    }
    const uint2 run = divide(k + OWN_CHUNK(s, i).y, p.run, patches->over_run);
    const uint2 tap = divide(run.x, p.taps, patches->over_taps).yx;
    chunk.from = AT(pointers[i], s.f.type, (int)(tap.y * p.tap_row + tap.x * p.tap + run.y * depth_step(s.f, view)));
    if (PADDED) chunk.is_zero |= (patches->outside[i] & (1u << tap.x | 0x10000u << tap.y)) != 0;
    return chunk;
}

// The (column, row) of this group's tile. Groups that run together take bands of eight tiles down,
// so that they share both operands in the cache.
INLINE int2 tile_origin(problem_t p)
{
    const uint across = get_num_groups(0), band = get_group_id(1) / 8 * 8;
    const uint height = min(8u, (uint)get_num_groups(1) - band);
    const uint index = ((uint)get_group_id(1) - band) * across + (uint)get_group_id(0);
    return (int2)(p.first_column + index / height * TILE_N, p.first_row + (band + index % height) * TILE_M);
}

#define OPEN_TILE()                                                                                \
    const job_t job = OPEN_JOB(p.first_slice + get_group_id(2));                                   \
    const int2 origin = tile_origin(p);                                                            \
    patches_t patches;                                                                             \
    open_patches(&patches, p, origin.y);                                                           \
    source_t a_pointers[LHS_CHUNKS], b_pointers[RHS_CHUNKS];                                             \
    locate_chunks(a_pointers, LHS_SIDE, p.lhs, p, AT(lhs, LHS_TYPE, job.lhs), origin.y, p.m);         \
    locate_chunks(b_pointers, RHS_SIDE, p.rhs, p, AT(rhs, RHS_TYPE, job.rhs), origin.x, p.n)

// Results leave through local memory, ROUND_ROWS rows at a time and SUMS_PITCH apart, so that
// stores coalesce and the epilogue is compiled once. TEAMS partial sums are added in a fixed order.
INLINE __local sum_t *sums_at(__local void *shared, uint part, uint row, uint column)
{
    return (__local sum_t *)shared + (part * ROUND_ROWS + row % ROUND_ROWS) * SUMS_PITCH + column;
}

INLINE void finish_round(problem_t p, job_t job, __local void *shared, int2 origin, int round)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint vector = THREAD; vector < ROUND_ROWS * TILE_N / N0; vector += THREADS) {
        const int x = vector % (TILE_N / N0) * N0, y = vector / (TILE_N / N0);
        const int column = origin.x + x, row = origin.y + round * ROUND_ROWS + y;
        if (column >= min(p.end_column, p.n) || row >= min(p.end_row, p.m)) continue;
        sum_vec sums = *(__local sum_vec *)sums_at(shared, 0, y, x);
        UNROLL for (int part = 1; part < TEAMS; ++part) sums += *(__local sum_vec *)sums_at(shared, part, y, x);
        finish(p, job, sums, row, lanes_from(p, column, column));
    }
}
