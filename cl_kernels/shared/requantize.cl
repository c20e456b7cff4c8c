// The epilogue of 8-bit operands that have zero points or scales. Bodies multiply the bytes as they
// are, and the zero points are taken off here:
//
//   sum (a - za)(b - zb) = sum ab - zb * sum a - za * (sum b - K * zb)
//
// An int32 output takes that, plus the bias. Any other takes the real value,
//
//   activation(a_scale * b_scale * sums + beta * (addend - addend_zero)),
//
// with an int32 bias among the sums and a float one after the scales. An 8-bit output then divides
// by out_scale, rounds to even, adds out_zero and saturates. NaN gives the least value that it can have.
//
// Options: REQUANTIZE; OUT_SIGNED, ADDEND_SIGNED; and, each as one of the kinds below, A_ZERO, B_ZERO,
// ADDEND_ZERO, OUT_ZERO, A_SCALE, B_SCALE, OUT_SCALE, ROW_SUMS and COLUMN_SUMS.

enum { NO_TERM, FLOATS, INTEGERS, SIGNED_BYTES, UNSIGNED_BYTES, ONE_VALUE = 8, BY_COLUMN = 16 };

typedef struct {
    view_t row_sums, column_sums, a_zero, b_zero, a_scale, b_scale, out_scale, out_zero, addend_zero;
    int depth;  // the whole of K, in elements
} term_views_t;

#if REQUANTIZE
#define EACH_TERM(use)                                                                             \
    use(row_sums, ROW_SUMS) use(column_sums, COLUMN_SUMS) use(a_zero, A_ZERO) use(b_zero, B_ZERO)  \
    use(a_scale, A_SCALE) use(b_scale, B_SCALE) use(out_scale, OUT_SCALE) use(out_zero, OUT_ZERO)  \
    use(addend_zero, ADDEND_ZERO)

// One matrix of the batch.
typedef struct { source_t data; int row, column; } term_t;
#define AS_FIELD(name, kind) term_t name;
typedef struct { int depth; EACH_TERM(AS_FIELD) } terms_t;

INLINE int term_type(int kind)
{
    return kind % ONE_VALUE == FLOATS ? F32 : kind % ONE_VALUE == INTEGERS ? BITS32 : BITS8;
}

INLINE term_t open_term(source_t data, int kind, view_t view, int outer, int inner)
{
    return (term_t){AT(data, term_type(kind), batch_offset(view, outer, inner)), view.row, view.column};
}

// What the epilogue adds to a kernel's arguments, to a call that passes them on, and to job_t.
#define AS_ARGUMENT(name, kind) , source_t restrict name
#define AS_NAME(name, kind) , name
#define AS_OPENED(name, kind) , open_term(name, kind, views.name, outer, inner)
#define TERM_ARGUMENTS , term_views_t views EACH_TERM(AS_ARGUMENT)
#define TERM_NAMES , views EACH_TERM(AS_NAME)
#define OPEN_TERMS(outer, inner) , (terms_t){views.depth EACH_TERM(AS_OPENED)}

#define as_floats JOIN(as_float, N0)

INLINE result_vec extend_sign(result_vec bytes) { return (bytes ^ 128) - 128; }

INLINE float_vec to_real(result_vec integers) { return JOIN(convert_float, N0)(JOIN(as_int, N0)(integers)); }

// A term varies with the row, unless its kind says otherwise, which lets a tile load it just
// once. One that is absent is zero.
INLINE result_vec term_at(term_t term, int kind, int row, lanes_t lanes)
{
    if (kind == NO_TERM) return 0;
    const int type = term_type(kind);
    const view_t view = {0, term.row, term.column};
    const result_vec x = kind >= BY_COLUMN ? load_terms(term.data, type, view, false, 0, lanes)
                                           : load_term(AT(term.data, type, kind >= ONE_VALUE ? 0 : row * term.row), type, false);
    return kind % ONE_VALUE == SIGNED_BYTES ? extend_sign(x) : x;
}

INLINE float_vec saturate(float_vec x, float_vec low, float_vec high)
{
    x = x > low ? x : low;
    return x < high ? x : high;
}

// An activation that only clamps costs nothing: it narrows the range that results saturate to.
#define CLAMPS_relu 1
#define CLAMPS_bounded_relu 1
#define CLAMPS_lu_bounded_relu 1
#if JOIN(CLAMPS_, ACTIVATION)
#define ONLY_CLAMPS 1
#else
#define ONLY_CLAMPS 0
#endif

INLINE result_vec requantize(problem_t p, terms_t t, result_vec sums, result_vec addend, result_vec bias, int row,
                             lanes_t lanes)
{
#define TERM(name, kind) term_at(t.name, kind, row, lanes)
    const result_vec b_zero = TERM(b_zero, B_ZERO);
    sums -= b_zero * TERM(row_sums, ROW_SUMS);
    sums += (IS_FLOAT(BIAS_TYPE) ? 0 : bias) - TERM(a_zero, A_ZERO) * (TERM(column_sums, COLUMN_SUMS) - t.depth * b_zero);
    if (OUT_TYPE == BITS32) return sums;

    float_vec scale = as_floats(TERM(b_scale, B_SCALE));
    if (A_SCALE) scale *= as_floats(TERM(a_scale, A_SCALE));
    float_vec x = to_real(sums) * scale;
    if (HAS_BIAS && IS_FLOAT(BIAS_TYPE)) x += as_floats(bias);
    if (HAS_ADDEND && IS_FLOAT(ADDEND_TYPE)) x += p.beta * as_floats(addend);
    if (HAS_ADDEND && !IS_FLOAT(ADDEND_TYPE))
        x += p.beta * to_real((ADDEND_SIGNED ? extend_sign(addend) : addend) - TERM(addend_zero, ADDEND_ZERO));
#define ACTIVATE(value) JOIN(apply_, ACTIVATION)(value, p.activation_a, p.activation_b)
    if (OUT_TYPE != BITS8) return JOIN(as_uint, N0)(ACTIVATE(x));

    const result_vec zero = TERM(out_zero, OUT_ZERO);
    const float_vec low = to_real((OUT_SIGNED ? -128u : 0u) - zero), high = low + 255.0f;
    if (OUT_SCALE) x = saturate(ACTIVATE(x) / as_floats(TERM(out_scale, OUT_SCALE)), low, high);
    else if (!ONLY_CLAMPS) x = saturate(ACTIVATE(x), low, high);
    else x = saturate(x, saturate(ACTIVATE(-INFINITY), low, high), saturate(ACTIVATE(INFINITY), low, high));
    // Adding 1.5 * 2^23 rounds to even, and leaves the integer in the low bits, which are stored.
    return JOIN(as_uint, N0)(x + 0x1.8p23f) + zero;
}
#else
#define TERM_ARGUMENTS
#define TERM_NAMES
#define OPEN_TERMS(outer, inner)
#endif
