// The one epilogue: out = activation(alpha * sums + beta * addend + bias), in float32.
// With INTEGER, out = alpha * sums + bias in int32, which REQUANTIZE then scales to 8 bits.
//
// Options: OUT_TYPE, OUT_PLANES, OUT_ALIGNED; HAS_ADDEND, ADDEND_TYPE, ADDEND_PLANES; HAS_BIAS,
// BIAS_TYPE. The host leaves the addend out when beta is zero, so old values are never read.
// A body calls open_job once, then finish for each vector of N0 sums.

#define MULTIPLY_ARGUMENTS                                                                         \
    problem_t p, source_t restrict lhs, RHS_ARGUMENT rhs, source_t addend, source_t bias,          \
        source_t scales, target_t out
#if RHS_IMAGE
#define RHS_ARGUMENT __read_only image2d_t
#else
#define RHS_ARGUMENT source_t restrict
#endif

// One matrix of the batch and one split of K. lhs and rhs are element offsets.
typedef struct {
    int lhs, rhs, first_k, end_k;
    source_t addend, bias, scales;
    target_t out;
} job_t;

INLINE job_t open_job(problem_t p, int slice, source_t addend, source_t bias, source_t scales,
                      target_t out)
{
    const uint matrix = (uint)slice / p.splits, split = slice - matrix * p.splits;
    const uint outer = matrix / p.inner_batch, inner = matrix - outer * p.inner_batch;
    const int first_k = split * p.split_depth;
    return (job_t){batch_offset(p.lhs, outer, inner),
                   batch_offset(p.rhs, outer, inner),
                   first_k,
                   min(first_k + p.split_depth, p.k),
                   AT(addend, ADDEND_TYPE, batch_offset(p.addend, outer, inner)),
                   AT(bias, BIAS_TYPE, batch_offset(p.bias, outer, inner)),
                   scales,
                   AT(out, OUT_TYPE, batch_offset(p.out, outer, inner) + (int)split * p.split_stride)};
}
#define OPEN_JOB(slice) open_job(p, slice, addend, bias, scales, out)

#if INTEGER
#define RESULT_T uint  // wraps, so terms that cancel may overflow on the way
#else
#define RESULT_T float
#endif
typedef JOIN(RESULT_T, N0) result_vec;
DEFINE_LOAD(load_term, RESULT_T, )
DEFINE_LOAD(load_term, RESULT_T, N0)

// Where the lanes [first, end) of a vector lie: lane i is `column + i`.
typedef struct { int column, first, end; } lanes_t;

INLINE bool is_whole(lanes_t lanes, view_t view)
{
    return lanes.first == 0 && lanes.end == N0 && view.column == 1;
}

// A CPU compiles a loop over ragged lanes much faster; a GPU would put its array in memory. Mesa
// spills around the unrolled form, so there a loop picks each lane out of its registers.
#if ON_CPU || SPILLS_INDEXED_ARRAYS
#define EACH_LANE(lanes) NO_UNROLL for (int i = lanes.first; i < lanes.end; ++i)
#else
#define EACH_LANE(lanes) UNROLL for (int i = 0; i < N0; ++i) if (i >= lanes.first && i < lanes.end)
#endif

INLINE RESULT_T get_lane(const RESULT_T *values, int lane)
{
    RESULT_T value = values[SPILLS_INDEXED_ARRAYS ? 0 : lane];
    if (SPILLS_INDEXED_ARRAYS) UNROLL for (int i = 1; i < N0; ++i) value = i == lane ? values[i] : value;
    return value;
}

INLINE void set_lane(RESULT_T *values, int lane, RESULT_T value)
{
    if (!SPILLS_INDEXED_ARRAYS) values[lane] = value;
    else UNROLL for (int i = 0; i < N0; ++i) values[i] = i == lane ? value : values[i];
}

INLINE result_vec load_terms(source_t data, int type, view_t view, bool planes, int row, lanes_t lanes)
{
    const int start = plane_offset(view, planes, row) + lanes.column * view.column;
    if (is_whole(lanes, view)) return JOIN(load_term, N0)(AT(data, type, start), type, false);
    if (view.column == 0) return load_term(AT(data, type, start), type, false);
    RESULT_T terms[N0];
    vstore_vec((result_vec)0, 0, terms);
    EACH_LANE(lanes) set_lane(terms, i, load_term(AT(data, type, start + i * view.column), type, false));
    return vload_vec(0, terms);
}

#define DEFINE_STORE(width) DEFINE_STORE_(width)
#if INTEGER
#define DEFINE_STORE_(width)                                                                       \
    INLINE void store##width(uint##width x, target_t to, bool aligned)                             \
    {                                                                                              \
        if (OUT_TYPE == BITS32) { WRITE(uint, width, x, to, aligned); }                            \
        else { WRITE(uchar, width, convert_uchar##width(x), to, aligned); }                        \
    }
#else
// bfloat16 rounds to nearest even, and a NaN must not carry into the sign.
#define DEFINE_STORE_(width)                                                                       \
    INLINE void store##width(float##width x, target_t to, bool aligned)                            \
    {                                                                                              \
        const uint##width bits = as_uint##width(x), odd = (bits >> 16) & 1;                        \
        const uint##width brain = x == x ? (bits + 0x7FFF + odd) >> 16 : (uint##width)0x7FC0;      \
        if (OUT_TYPE == F32) { WRITE(float, width, x, to, aligned); }                              \
        else if (OUT_TYPE == BF16) { WRITE(ushort, width, convert_ushort##width(brain), to, aligned); } \
        else if (aligned) ALIGNED_TO_HALVES##width(x, 0, (__global half *)to);                     \
        else vstore_half##width##_rte(x, 0, (__global half *)to);                                  \
    }
#define ALIGNED_TO_HALVES vstore_half_rte
#define ALIGNED_TO_HALVES2 vstorea_half2_rte
#define ALIGNED_TO_HALVES3 vstore_half3_rte
#define ALIGNED_TO_HALVES4 vstorea_half4_rte
#define ALIGNED_TO_HALVES8 vstorea_half8_rte
#define ALIGNED_TO_HALVES16(x, index, to) vstorea_half8_rte(x.lo, 0, to), vstorea_half8_rte(x.hi, 1, to)
#endif
DEFINE_STORE()
DEFINE_STORE(N0)

// The lanes of the vector at `start` that lie in the matrix and at or after `column`.
INLINE lanes_t lanes_from(problem_t p, int start, int column)
{
    return (lanes_t){start, column - start, min(N0, p.n - start)};
}

// sums[i], in a loop over all `count` of them. Mesa does not unroll a loop around finish, and an
// index that it cannot resolve would put the sums in memory: there they queue up in registers.
INLINE sum_vec next_sum(sum_vec *sums, int count, int i)
{
    const sum_vec sum = sums[SPILLS_INDEXED_ARRAYS ? 0 : i];
    if (SPILLS_INDEXED_ARRAYS) for (int j = 1; j < count; ++j) sums[j - 1] = sums[j];
    return sum;
}

INLINE void finish(problem_t p, job_t job, sum_vec sums, int row, lanes_t lanes)
{
#if INTEGER
    result_vec x = JOIN(as_uint, N0)(sums) * (uint)(int)p.alpha;
#else
    result_vec x = JOIN(convert_float, N0)(sums) * p.alpha;
#endif
    const result_vec added =
        HAS_ADDEND ? load_terms(job.addend, ADDEND_TYPE, p.addend, ADDEND_PLANES, row, lanes) : 0;
#if HAS_ADDEND && !INTEGER
    x += p.beta * added;
#endif
#if HAS_BIAS
    x += load_terms(job.bias, BIAS_TYPE, p.bias, false, row, lanes);
#endif
#if REQUANTIZE
    // The addend holds A's row sums; `scales` is B's zero points, the multipliers, then more bias.
    // beta is the output's zero point, and the activation's a and b its bounds.
    const view_t table = {0, p.n, 1};
    x -= added * load_terms(job.scales, BITS32, table, false, 0, lanes);
    x += load_terms(job.scales, BITS32, table, false, 2, lanes);
    const float_vec scaled = JOIN(convert_float, N0)(JOIN(as_int, N0)(x)) *
                             JOIN(as_float, N0)(load_terms(job.scales, BITS32, table, false, 1, lanes));
    x = JOIN(as_uint, N0)(JOIN(convert_int, N0)(clamp(rint(scaled) + p.beta, p.activation_b, p.activation_a)));
#elif !INTEGER
    x = JOIN(apply_, ACTIVATION)(x, p.activation_a, p.activation_b);
#endif
    const int start = plane_offset(p.out, OUT_PLANES, row) + lanes.column * p.out.column;
    if (is_whole(lanes, p.out)) {
        JOIN(store, N0)(x, AT(job.out, OUT_TYPE, start), OUT_ALIGNED);
        return;
    }
    RESULT_T results[N0];
    vstore_vec(x, 0, results);
#if ON_CPU
    // Four runs at most. LLVM would turn the loop below into a scatter, at twice a small product's time.
    if (size_of(OUT_TYPE) == 4 && p.out.column == 1 && lanes.end - lanes.first < 16) {
        int i = lanes.first;
#define STORE_RUN(width)                                                                           \
        if (width + 0 <= N0 && i + max(width + 0, 1) <= lanes.end) {                               \
            LOOSE(__global, JOIN(RESULT_T, width), AT(job.out, OUT_TYPE, start + i)) =             \
                LOOSE(__private, JOIN(RESULT_T, width), results + i);                              \
            i += max(width + 0, 1);                                                                \
        }
        STORE_RUN(8) STORE_RUN(4) STORE_RUN(2) STORE_RUN()
        return;
    }
#endif
    EACH_LANE(lanes) store(get_lane(results, i), AT(job.out, OUT_TYPE, start + i * p.out.column), false);
}
