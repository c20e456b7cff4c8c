// Loaders. Both operands are seen as [x, k] (so B is seen transposed), and one set of functions
// serves either side, plain or packed. An x is given by a pointer to its element at k = 0.
//
// Options: K0, and for SIDE in LHS, RHS the fields of format_t. A packed operand's steps come from
// clgemm.layout.Blocked. A plain one has a step of 1 along its contiguous side, and 0 where the
// stride is only known at run time.

typedef struct {
    int type, block;
    int group;  // blocks in a packed row; 0 for a plain operand
    int group_step, x_step, block_step, k_step;
    int alignment;  // vectors of up to this many elements are aligned
    int planes, patches;
} format_t;

#define FORMAT(side, block)                                                                        \
    ((format_t){side##_TYPE, block, side##_GROUP, side##_GROUP_STEP, side##_X_STEP,                \
                side##_BLOCK_STEP, side##_K_STEP, side##_ALIGNMENT, side##_PLANES, side##_PATCHES})
#define LHS FORMAT(LHS, M0)
#define RHS FORMAT(RHS, N0)

// Where the block that holds x starts. At the edge, a block read in vectors slides back until it
// fits, and the caller drops the lanes before x: no load needs a mask or leaves the matrix.
INLINE int block_start(format_t f, int x, int extent)
{
    if (f.group) return min(x, (extent - 1) / f.block * f.block);
    return f.x_step == 1 ? min(x, extent - f.block) : x;
}

// Finds the pointers of the block at `start`. Those past the edge repeat the last one.
INLINE void locate_block(source_t *pointers, format_t f, view_t view, source_t data, int start,
                         int extent)
{
    const uint block = (uint)start / f.block, group = max(f.group, 1);
    const int first = f.group ? block / group * view.row + block % group * f.group_step : start;
    UNROLL for (int i = 0; i < f.block; ++i) {
        if (f.x_step) pointers[i] = AT(AT(data, f.type, first), f.type, i * f.x_step);
        else pointers[i] = AT(data, f.type, plane_offset(view, f.planes, min(start + i, extent - 1)));
    }
}

// The distance between k and k + 1 inside one block or run.
INLINE int depth_step(format_t f, view_t view)
{
    return f.k_step ? f.k_step : view.column;
}

// Whether k + 1 is always one depth_step after k, from block to block too.
INLINE bool is_linear(format_t f)
{
    return !f.group || f.block_step == K0 * f.k_step;
}

// Elements from depth 0 to depth k. A convolution's patch is a series of runs, `taps`
// of them to each row of the filter.
INLINE int depth_offset(format_t f, view_t view, problem_t p, int k)
{
    if (f.patches) {
        const int run = k / p.run;
        return run / p.taps * p.tap_row + run % p.taps * p.tap + k % p.run * depth_step(f, view);
    }
    if (is_linear(f)) return k * depth_step(f, view);
    return (int)((uint)k / K0) * f.block_step + (int)((uint)k % K0) * f.k_step;
}

// Where the run that holds k ends.
INLINE int run_end(format_t f, problem_t p, int k, int end)
{
    return f.patches ? min(end, (k / p.run + 1) * p.run) : end;
}

// Reads `count` neighbouring elements in the widest loads that fit, to every `step`th of `to`.
INLINE void load_run(value_t *to, int step, int count, format_t f, source_t from)
{
    value_t run[16];
    if (count == 16) vstore16(load16(from, f.type, f.alignment >= 16), 0, run);
    else if (count == 8) vstore8(load8(from, f.type, f.alignment >= 8), 0, run);
    else if (count >= 4) vstore4(load4(from, f.type, f.alignment >= 4), 0, run);
    else if (count == 3) vstore3(load3(from, f.type, false), 0, run);
    else if (count == 2) vstore2(load2(from, f.type, f.alignment >= 2), 0, run);
    UNROLL for (int i = 0; i < count; ++i) {
        const bool read = count > 1 && (count >= 8 || i < 4);
        to[i * step] = read ? run[i] : load(AT(from, f.type, i), f.type, false);
    }
}

// Reads the K0 x block values that start `offset` after the pointers, as to[k * block + x].
INLINE void load_block(value_t *to, format_t f, view_t view, const source_t *pointers, int offset)
{
    const int step = depth_step(f, view);
    if (f.x_step == 1) {
        UNROLL for (int j = 0; j < K0; ++j)
            load_run(to + j * f.block, 1, f.block, f, AT(AT(pointers[0], f.type, offset), f.type, j * step));
        return;
    }
    UNROLL for (int i = 0; i < f.block; ++i) {
        source_t from = AT(pointers[i], f.type, offset);
        if (f.k_step == 1) load_run(to + i, f.block, K0, f, from);
        else UNROLL for (int j = 0; j < K0; ++j)
            to[j * f.block + i] = load(AT(from, f.type, j * step), f.type, false);
    }
}

// Reads one k of a block: the K tail, and the unit of work on a CPU.
INLINE void load_slice(value_t *to, format_t f, const source_t *pointers, int offset)
{
    if (f.x_step == 1) load_run(to, 1, f.block, f, AT(pointers[0], f.type, offset));
    else UNROLL for (int i = 0; i < f.block; ++i)
        to[i] = load(AT(pointers[i], f.type, offset), f.type, false);
}

// The same of B, as a vector.
INLINE value_vec load_slice_vec(const source_t *pointers, int offset)
{
    if (RHS_X_STEP == 1) return load_vec(AT(pointers[0], RHS_TYPE, offset), RHS_TYPE, false);
    value_t slice[N0];
    load_slice(slice, RHS, pointers, offset);
    return vload_vec(0, slice);
}

#define SQUARE_BLOCKS (K0 == N0 && N0 != 3)
#if SQUARE_BLOCKS
// Reads a square block that is contiguous along K and transposes it in registers, so that to[k]
// holds every x. Each round of even/odd shuffles is one instruction a vector on a CPU.
INLINE void load_transposed(value_vec *to, format_t f, const source_t *pointers, int offset)
{
    UNROLL for (int i = 0; i < N0; ++i) to[i] = load_vec(AT(pointers[i], f.type, offset), f.type, false);
    UNROLL for (int round = 0; round < 4; ++round) {
        if (1 << round >= N0) continue;
        value_vec next[N0];
        UNROLL for (int i = 0; i < N0 / 2; ++i) {
            next[i] = (value_vec)(to[2 * i].even, to[2 * i + 1].even);
            next[N0 / 2 + i] = (value_vec)(to[2 * i].odd, to[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < N0; ++i) {
            to[i] = next[i];
#if defined(__AVX512F__) && N0 == 16
            __asm__("" : "+v"(to[i]));  // or LLVM merges the rounds into three times the shuffles
#endif
        }
    }
}
#endif
