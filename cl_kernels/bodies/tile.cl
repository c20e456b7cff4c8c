// The mobile body: each work-item keeps an M0 x (N_BLOCKS * N0) tile of sums in registers and
// walks K in steps of K0. It uses no local memory, which on Mali is ordinary memory.
//
// Either operand is plain or packed; with RHS_IMAGE, packed B is read through an image whose pixels
// hold PIXEL elements. The K tail is taken one k at a time, so padding is never multiplied. Edge
// tiles compute lanes that lie outside the matrix, and the epilogue drops them.
//
// The loop moves pointers and computes no index: on Mesa's Mali and Adreno compilers, turning one
// index into a 64-bit address takes as many instructions as the multiply-adds that the load feeds.
//
// Options: SLICES, off for one matrix in one split, which spares each work-item two divisions.

// Mesa has no loads at an offset, and builds each 64-bit constant anew in three instructions. One
// step that it can neither see nor merge is built once, and then a load costs Mali one addition.
#if FOLDS_POINTER_STEPS
#define MOVED(pointer, bytes) (source_t)((size_t)(pointer) + (bytes))
#define UNSEEN(p, elements) ((elements) + (p.k >> 31))
#else
#define MOVED(pointer, bytes) ((pointer) + (bytes))
#define UNSEEN(p, elements) (elements)
#endif

INLINE ptrdiff_t bytes_of(format_t f, int elements) { return (ptrdiff_t)elements * size_of(f.type); }

// The elements in one load along x. Packed runs that follow each other are read 128 bits at a time.
INLINE int piece_of(format_t f)
{
    const int wide = 16 / size_of(f.type);
    return !ON_CPU && f.group && f.k_step == f.block && f.block % wide == 0 ? wide : f.block;
}

// The bytes from one load of a line to its next. Lines stay this far behind what is to be read:
// moved before a load and not after it, a pointer needs no second pair of registers.
INLINE ptrdiff_t load_step(format_t f, view_t view, problem_t p)
{
    if (!f.k_step) return bytes_of(f, view.column);
    if (f.patches) return bytes_of(f, K0);  // Their loop has no registers to spare.
    const int packed = f.x_step == 1 ? f.k_step * piece_of(f) / f.block : f.x_step;
    return bytes_of(f, UNSEEN(p, f.group ? packed : K0));
}

// Where the other lines lie at fixed distances from the first, only the first is ever read.
INLINE void advance(source_t *lines, format_t f, ptrdiff_t bytes)
{
    UNROLL for (int i = 0; i < f.block; ++i) lines[i] = MOVED(lines[i], bytes);
}

INLINE void open_lines(source_t *lines, format_t f, view_t view, problem_t p, source_t data, int k,
                       int start, int extent)
{
    locate_block(lines, f, view, data, start, extent);
    advance(lines, f, bytes_of(f, depth_offset(f, view, p, k)) - load_step(f, view, p));
}

// Reads the next k.
INLINE void take_slice(value_t *to, format_t f, source_t *lines, ptrdiff_t step)
{
    source_t at[16];
    UNROLL for (int i = 0; i < f.block; ++i)
        at[i] = AT(MOVED(lines[f.x_step ? 0 : i], step), f.type, i * f.x_step);
    load_slice(to, f, at, 0);
    advance(lines, f, f.k_step ? bytes_of(f, f.k_step) : step);
}

// Reads the next K0 x block values, as to[k * block + x].
INLINE void take_block(value_t *to, format_t f, source_t *lines, ptrdiff_t step)
{
    if (!f.k_step) {
        UNROLL for (int j = 0; j < K0; ++j) take_slice(to + j * f.block, f, lines, step);
    } else if (f.x_step == 1) {
        UNROLL for (int i = 0; i < K0 * f.block; i += piece_of(f))
            load_run(to + i, 1, piece_of(f), f, *lines = MOVED(*lines, step));
        *lines = MOVED(*lines, bytes_of(f, f.block_step - K0 * f.k_step));
    } else {
        UNROLL for (int i = 0; i < f.block; ++i) {
            source_t *line = lines + (f.group ? 0 : i);
            load_run(to + i, f.block, K0, f, *line = MOVED(*line, step));
        }
        if (f.group) *lines = MOVED(*lines, bytes_of(f, f.block_step - f.block * f.x_step));
    }
}

#if RHS_IMAGE
// Each row of the image is one packed row.
typedef int2 rhs_lines_t[1];

INLINE void locate_rhs(rhs_lines_t lines, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    const uint block = (uint)start / N0, depth = depth_offset(RHS, p.rhs, p, job.first_k);
    const uint top = SLICES ? (uint)job.rhs / p.rhs.row : 0;
    lines[0] = (int2)((block % RHS_GROUP * RHS_GROUP_STEP + depth) / PIXEL, top + block / RHS_GROUP);
}

// A sampler costs Mesa's Adreno compiler three more instructions a read, but llvmpipe crashes without.
#if NEEDS_SAMPLER
__constant sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define FETCH(read, image, at) read(image, exact, at)
#else
#define FETCH(read, image, at) read(image, at)
#endif

// Reads the pixel that is `offset` elements into the block, to every `step`th of `to`.
INLINE void load_pixel(value_t *to, int step, RHS_ARGUMENT rhs, const int2 *lines, uint offset)
{
    const int2 at = lines[0] + (int2)(offset / PIXEL, 0);
    value_t pixel[PIXEL];
#if PIXEL == 4
    vstore4(FETCH(READ_IMAGE, rhs, at), 0, pixel);
#else
    vstore8(widen_halves(FETCH(read_imageui, rhs, at)), 0, pixel);
#endif
    UNROLL for (int i = 0; i < PIXEL; ++i) to[i * step] = pixel[i];
}

INLINE void take_rhs_block(value_t *to, RHS_ARGUMENT rhs, int2 *lines, ptrdiff_t step)
{
    UNROLL for (int first = 0; first < K0 * N0; first += PIXEL) {
        const int x = RHS_X_STEP == 1 ? first % N0 : first / K0;
        const int k = RHS_X_STEP == 1 ? first / N0 : first % K0;
        load_pixel(to + k * N0 + x, RHS_X_STEP == 1 ? 1 : N0, rhs, lines, x * RHS_X_STEP + k * RHS_K_STEP);
    }
    lines[0].x += RHS_BLOCK_STEP / PIXEL;
}

// With an image, the tail lies in one block, and `j` counts from its start.
INLINE void take_rhs_slice(value_t *to, RHS_ARGUMENT rhs, int2 *lines, ptrdiff_t step, int j)
{
    UNROLL for (int x = 0; x < N0; x += RHS_X_STEP == 1 ? PIXEL : 1) {
        value_t pixel[PIXEL];
        load_pixel(pixel, 1, rhs, lines, x * RHS_X_STEP + j * RHS_K_STEP);
        UNROLL for (int i = 0; i < PIXEL; ++i)
            if (RHS_X_STEP == 1) to[x + i] = pixel[i];
            else to[x] = !i || i == (j & (PIXEL - 1)) ? pixel[i] : to[x];
    }
}
#else
typedef source_t rhs_lines_t[N0];

INLINE void locate_rhs(rhs_lines_t lines, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    open_lines(lines, RHS, p.rhs, p, AT(rhs, RHS_TYPE, job.rhs), job.first_k, start, p.n);
}

#define take_rhs_block(to, rhs, lines, step) take_block(to, RHS, lines, step)
#define take_rhs_slice(to, rhs, lines, step, j) take_slice(to, RHS, lines, step)
#endif

INLINE void add_products(sum_vec *sums, const value_t *a, const value_t *b)
{
    UNROLL for (int i = 0; i < M0; ++i) sums[i] = multiply_add(sums[i], a[i], vload_vec(0, b));
}

INLINE void add_block(sum_vec *sums, RHS_ARGUMENT rhs, source_t *a_lines, rhs_lines_t *b_lines,
                      ptrdiff_t a_step, ptrdiff_t b_step)
{
    value_t a[K0 * M0], b[N_BLOCKS][K0 * N0];
    take_block(a, LHS, a_lines, a_step);
    UNROLL for (int block = 0; block < N_BLOCKS; ++block)
        take_rhs_block(b[block], rhs, b_lines[block], b_step);
    UNROLL for (int j = 0; j < K0; ++j) UNROLL for (int block = 0; block < N_BLOCKS; ++block)
        add_products(sums + block * M0, a + j * M0, b[block] + j * N0);
}

__kernel void multiply(MULTIPLY_ARGUMENTS)
{
    const int column = p.first_column + get_global_id(0) * (N_BLOCKS * N0);
    const int row = p.first_row + get_global_id(1) * M0;
    const int slice = SLICES ? p.first_slice + get_global_id(2) : 0;
    if (!SLICES) p.splits = p.inner_batch = 1, p.split_depth = p.k;
    if (column >= p.end_column || row >= p.end_row || slice >= p.end_slice) return;
    const job_t job = OPEN_JOB(slice);

    source_t a_lines[M0];
    rhs_lines_t b_lines[N_BLOCKS];
    sum_vec sums[N_BLOCKS * M0];
    const int top = block_start(LHS, row, p.m);
    open_lines(a_lines, LHS, p.lhs, p, AT(lhs, LHS_TYPE, job.lhs), job.first_k, top, p.m);
    UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
        locate_rhs(b_lines[block], p, job, rhs, block_start(RHS, column + block * N0, p.n));
        UNROLL for (int i = 0; i < M0; ++i) sums[block * M0 + i] = 0;
    }

    const ptrdiff_t a_step = load_step(LHS, p.lhs, p), b_step = load_step(RHS, p.rhs, p);
    int left = run_end(LHS, p, job.first_k, job.end_k) - job.first_k;  // in this run,
    int later = job.end_k - job.first_k - left;                        // and in those after it
    int tap = LHS_PATCHES ? job.first_k / p.run % p.taps : 0;
    while (true) {
        // Each form saves its Mesa compiler the few registers that decide occupancy or a spill.
#if PREFERS_DO_WHILE
        if (left >= K0)
            do add_block(sums, rhs, a_lines, b_lines, a_step, b_step);
            while ((left -= K0) >= K0);
#else
        for (; left >= K0; left -= K0) add_block(sums, rhs, a_lines, b_lines, a_step, b_step);
#endif
        NO_UNROLL for (int j = 0; j < left; ++j) {
            value_t a[M0], b[N0];
            take_slice(a, LHS, a_lines, a_step);
            UNROLL for (int block = 0; block < N_BLOCKS; ++block) {
                take_rhs_slice(b, rhs, b_lines[block], b_step, j);
                add_products(sums + block * M0, a, b);
            }
        }
        if (!LHS_PATCHES || !later) break;
        // On to the patch's next run, without the divisions of depth_offset.
        tap = tap + 1 == p.taps ? 0 : tap + 1;
        const int jump = tap ? p.tap : p.tap_row - (p.taps - 1) * p.tap;
        advance(a_lines, LHS, bytes_of(LHS, jump - p.run * depth_step(LHS, p.lhs)));
        later -= left = min(p.run, later);
    }

    UNROLL for (int i = 0; i < N_BLOCKS * M0; ++i) {
        const int own = column + i / M0 * N0, y = top + i % M0;
        const sum_vec sum = next_sum(sums, N_BLOCKS * M0, i);
        // Found before the test, the lanes make this kernel 1.5 times as fast on NVIDIA.
        const lanes_t lanes = lanes_from(p, block_start(RHS, own, p.n), own);
        if (own < p.n && y >= row && y < p.m) finish(p, job, sum, y, lanes);
    }
}
