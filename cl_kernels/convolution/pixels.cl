// What the kernels that walk over NHWC images share. To the epilogue, such a kernel's columns are
// channels, its rows are the pixels of one output row, and its batch levels are the image and that row.
//
// Options: with INTEGER, LHS_SIGNED and RHS_SIGNED. 8-bit values are multiplied as floats, which is
// exact for the sums of up to 256 products that the host allows.

// How a filter slides along one side of the input. `before` pixels of padding lie in front of it.
typedef struct { int size, taps, stride, dilation, before; } axis_t;

typedef struct { axis_t y, x; } axes_t;

// A GPU's work-item takes one step. Told so, its compiler keeps no loop state in registers.
#define EACH_STEP(i, first, end, step) for (int i = first; i < end && (ON_CPU || i == first); i += step)

#if ON_CPU
#define WALKING_KERNEL ONE_ITEM_KERNEL
// A loop around `finish`. Its ragged edges take a CPU long to compile, so there it stays a loop.
#define EACH_RESULT(i, count) NO_UNROLL for (int i = 0; i < count; ++i)
#else
#define WALKING_KERNEL __kernel void
#define EACH_RESULT(i, count) UNROLL for (int i = 0; i < count; ++i)
#endif

#define as_sums(floats) JOIN(JOIN(convert_, SUM_T), N0)(floats)

#define DEFINE_LOAD_NUMBERS(width) DEFINE_LOAD_NUMBERS_(width)
#define DEFINE_LOAD_NUMBERS_(width)                                                                \
    INLINE float##width load_numbers##width(source_t from, int type, bool is_signed, bool aligned) \
    {                                                                                              \
        if (type == BITS8 && is_signed) return convert_float##width(READ(char, width, from, aligned)); \
        return load##width(from, type, aligned);                                                   \
    }
DEFINE_LOAD_NUMBERS()
DEFINE_LOAD_NUMBERS(N0)
#define load_numbers_vec JOIN(load_numbers, N0)

// What to take off the input's values and the filter's, for the channels from `start`. The host
// gives such a kernel no sums of rows or columns, so the epilogue takes off nothing more.
typedef struct { float lhs; float_vec rhs; } zero_points_t;

INLINE zero_points_t load_zero_points(problem_t p, job_t job, int start)
{
#if REQUANTIZE
    const lanes_t lanes = lanes_from(p, start, start);
    return (zero_points_t){to_real(term_at(job.terms.a_zero, A_ZERO, 0, lanes)).s0,
                           to_real(term_at(job.terms.b_zero, B_ZERO, 0, lanes))};
#else
    return (zero_points_t){0, (float_vec)0};
#endif
}

// The job of the output row that is `rows` further down.
INLINE job_t job_below(problem_t p, job_t job, int rows)
{
    job_t below = job;
    below.out = AT(job.out, OUT_TYPE, rows * p.out.inner);
    below.addend = AT(job.addend, ADDEND_TYPE, rows * p.addend.inner);
    return below;
}
