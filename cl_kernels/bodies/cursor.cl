// Cursors: pointers that walk an operand along K, for the tile body. A cursor has one pointer for
// each x of a block. Where these lie at fixed distances, only the first is ever read.
//
// A walk moves pointers and computes no index: on Mesa's Mali and Adreno compilers, turning one
// index into a 64-bit address takes as many instructions as the multiply-adds that the load feeds.
// Pointers stay one step behind what is to be read. Moved before a load and not after it, a pointer
// needs no second pair of registers.
//
// Options: operand.cl's. Quirk: FOLDS_POINTER_STEPS.

// Mesa cannot load at an offset. Given constant steps, it adds them up and builds each total as a
// 64-bit constant, in three instructions. So a step gets a zero that is only known at run time, and
// is added as an integer. It is then built once, and each load costs one addition.
#if FOLDS_POINTER_STEPS
#define MOVED(pointer, bytes) (source_t)((size_t)(pointer) + (bytes))
#define RUN_TIME_ZERO(p) p.zero
#else
#define MOVED(pointer, bytes) ((pointer) + (bytes))
#define RUN_TIME_ZERO(p) 0
#endif

INLINE ptrdiff_t bytes_of(format_t f, int elements) { return (ptrdiff_t)elements * size_of(f.type); }

// The elements in one load along x. Packed runs that follow each other are read 128 bits at a time.
INLINE int load_width(format_t f)
{
    const int wide = 16 / size_of(f.type);
    return !ON_CPU && f.group && f.k_step == f.block && f.block % wide == 0 ? wide : f.block;
}

// The bytes from one load of a pointer to its next.
INLINE ptrdiff_t load_step(format_t f, view_t view, problem_t p)
{
    if (!f.k_step) return bytes_of(f, view.column);
    if (f.patches) return bytes_of(f, K0);  // Their loop has no registers to spare for a step.
    const int packed = f.x_step == 1 ? f.k_step * load_width(f) / f.block : f.x_step;
    return bytes_of(f, (f.group ? packed : K0) + RUN_TIME_ZERO(p));
}

INLINE void move_cursor(source_t *cursor, format_t f, ptrdiff_t bytes)
{
    UNROLL for (int i = 0; i < f.block; ++i) cursor[i] = MOVED(cursor[i], bytes);
}

// Sets a cursor to read the block at `start`, from depth k.
INLINE void open_cursor(source_t *cursor, format_t f, view_t view, problem_t p, source_t data, int k,
                        int start, int extent)
{
    locate_block(cursor, f, view, data, start, extent);
    move_cursor(cursor, f, bytes_of(f, depth_offset(f, view, p, k)) - load_step(f, view, p));
}

// Reads the next k, and moves past it.
INLINE void read_slice(value_t *to, format_t f, source_t *cursor, ptrdiff_t step)
{
    source_t at[16];
    UNROLL for (int i = 0; i < f.block; ++i)
        at[i] = AT(MOVED(cursor[f.x_step ? 0 : i], step), f.type, i * f.x_step);
    load_slice(to, f, at, 0);
    move_cursor(cursor, f, f.k_step ? bytes_of(f, f.k_step) : step);
}

// Reads the next K0 x block values, as to[k * block + x]. next_block must follow.
INLINE void read_block(value_t *to, format_t f, source_t *cursor, ptrdiff_t step)
{
    if (!f.k_step) {
        UNROLL for (int j = 0; j < K0; ++j) read_slice(to + j * f.block, f, cursor, step);
    } else if (f.x_step == 1) {
        UNROLL for (int i = 0; i < K0 * f.block; i += load_width(f))
            load_run(to + i, 1, load_width(f), f, *cursor = MOVED(*cursor, step));
    } else {
        UNROLL for (int i = 0; i < f.block; ++i) {
            source_t *pointer = cursor + (f.group ? 0 : i);
            load_run(to + i, f.block, K0, f, *pointer = MOVED(*pointer, step));
        }
    }
}

// Skips what lies between two blocks of a packed operand: the blocks of other work-items.
INLINE void next_block(format_t f, source_t *cursor)
{
    const int passed = f.x_step == 1 ? K0 * f.k_step : f.block * f.x_step;
    if (f.group) *cursor = MOVED(*cursor, bytes_of(f, f.block_step - passed));
}

// B's cursor, under the names that image_cursor.cl gives its own.
#if !RHS_IMAGE
typedef source_t rhs_cursor_t[N0];

INLINE void open_rhs(rhs_cursor_t cursor, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    open_cursor(cursor, RHS, p.rhs, p, AT(rhs, RHS_TYPE, job.rhs), job.first_k, start, p.n);
}

#define read_rhs_block(to, rhs, cursor, step) read_block(to, RHS, cursor, step)
#define next_rhs_block(cursor) next_block(RHS, cursor)
#define read_rhs_slice(to, rhs, cursor, step, j) read_slice(to, RHS, cursor, step)
#endif
