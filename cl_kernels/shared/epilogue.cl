// The one epilogue: out = activation(alpha * sums + beta * addend + bias) * gate, in float32.
// With INTEGER, out = sums + bias in int32, or with REQUANTIZE what requantize.cl makes of them.
//
// A body calls OPEN_JOB once, then finish for each vector of N0 sums.
//
// Options: ACTIVATION; those of results.cl; HAS_ADDEND, ADDEND_TYPE, ADDEND_PLANES;
// HAS_BIAS, BIAS_TYPE, BIAS_BY_ROW; HAS_GATE, GATE_TYPE. The host leaves the addend out when beta is zero, so old
// values are never read. With HAS_INDEX, `index` picks an operand's matrix for each product of the
// batch. One that is out of range reads the first matrix, and gives NaN, or zero with INTEGER.

#define EPILOGUE_ARGUMENTS                                                                         \
    source_t addend, source_t restrict bias, source_t gate, __global const int *index, target_t out TERM_ARGUMENTS
#define MULTIPLY_ARGUMENTS problem_t p, source_t restrict lhs, RHS_ARGUMENT rhs, EPILOGUE_ARGUMENTS
#if RHS_IMAGE
#define RHS_ARGUMENT __read_only image2d_t
#else
#define RHS_ARGUMENT source_t restrict
#endif

// One matrix of the batch and one split of K. lhs and rhs are element offsets.
typedef struct {
    int lhs, rhs, first_k, end_k;
    source_t addend, bias, gate;
    target_t out;
    bool bad_index;
#if REQUANTIZE
    terms_t terms;
#endif
} job_t;

INLINE job_t open_job(problem_t p, int slice, EPILOGUE_ARGUMENTS)
{
    const uint matrix = (uint)slice / p.splits, split = slice - matrix * p.splits;
    const uint outer = matrix / p.inner_batch, inner = matrix - outer * p.inner_batch;
    const int first_k = split * p.split_depth;
    const uint wanted = HAS_INDEX ? index[batch_offset(p.index, outer, inner)] : 0;
    const bool bad_index = HAS_INDEX && wanted >= p.choices;
    const int picked = bad_index ? 0 : wanted;
    return (job_t){batch_offset(p.lhs, outer, inner) + picked * p.lhs.indexed,
                   batch_offset(p.rhs, outer, inner) + picked * p.rhs.indexed,
                   first_k,
                   min(first_k + p.split_depth, p.k),
                   AT(addend, ADDEND_TYPE, batch_offset(p.addend, outer, inner)),
                   AT(bias, BIAS_TYPE, batch_offset(p.bias, outer, inner)),
                   AT(gate, GATE_TYPE, batch_offset(p.gate, outer, inner)),
                   AT(out, OUT_TYPE, batch_offset(p.out, outer, inner) + (int)split * p.split_stride),
                   bad_index OPEN_TERMS(outer, inner)};
}
#define OPEN_JOB(slice) open_job(p, slice, addend, bias, gate, index, out TERM_NAMES)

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
    const result_vec added = HAS_ADDEND ? load_terms(job.addend, ADDEND_TYPE, p.addend, ADDEND_PLANES, row, lanes) : 0;
    const result_vec bias = HAS_BIAS ? load_terms(job.bias, BIAS_TYPE, p.bias, false, BIAS_BY_ROW ? row : 0, lanes) : 0;
#if REQUANTIZE
    const result_vec x = requantize(p, job.terms, JOIN(as_uint, N0)(sums), added, bias, row, lanes);
#elif INTEGER
    const result_vec x = (job.bad_index ? 0 : JOIN(as_uint, N0)(sums)) + bias;
#else
    result_vec x = JOIN(convert_float, N0)(sums) * (job.bad_index ? NAN : p.alpha);
    if (HAS_ADDEND) x += p.beta * added;
    if (HAS_BIAS) x += bias;
    x = JOIN(apply_, ACTIVATION)(x, p.activation_a, p.activation_b);
    if (HAS_GATE) x *= load_terms(job.gate, GATE_TYPE, p.gate, false, row, lanes);
#endif
    store_results(p, job.out, x, row, lanes);
}
