// The layers of a Llama that are not products with weights. Activations are dense float32.
//
// A launch takes as long as a small product, so RMS normalisation has none of its own. Its gain is
// applied by the product before it, as `gate`, which writes `gained`. Its division commutes with the
// product after it, and is left to the kernel after that. That kernel also divides the gain out
// again, to give the next product its `residual`.
//
// Options: HIDDEN, INNER, HEADS, KV_HEADS, HEAD_SIZE and EPSILON are the model's. A work-group is
// LANES work-items, which take turns along a row in vectors of WIDTH floats: one wide lane on a CPU,
// many narrow ones on a GPU. Attention takes SPAN positions at once, a multiple of 16 and of
// LANES * WIDTH, and QUERIES queries share each of its reads. CAN_PREFETCH is whether the compiler
// has __builtin_prefetch.
//
// A row of `qkv` is one token's queries, keys and values, and row 0 is at position *start. `turns`
// has a cosine and a sine for each position and each pair of a head. The caches are float16. Each
// span of a head is [depth][position] for keys and [position][depth] for values, so that both
// products read whole vectors and add nothing across lanes.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define load_halves JOIN(vload_half, WIDTH)
#define store_halves JOIN(vstore_half, WIDTH)
typedef JOIN(float, WIDTH) vec;

#define LANE (LANES > 1 ? (int)get_local_id(0) : 0)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define IN_TURNS(i, count) for (int i = LANE; i < (count); i += LANES)
#define WAIT_FOR_LANES if (LANES > 1) barrier(CLK_LOCAL_MEM_FENCE)

#define KERNEL __kernel __attribute__((reqd_work_group_size(LANES, 1, 1), vec_type_hint(vec))) void
#define STREAM __global float16 *residual, __global const float16 *gained, __global const float16 *gain
#define STATE __global half *keys, __global half *values, __global vec *qkv, __global const vec *turns, __global const int *start

#define SHARERS (HEADS / KV_HEADS)
#define HEAD_VECTORS (HEAD_SIZE / WIDTH)
#define QKV_VECTORS ((HEADS + 2 * KV_HEADS) * HEAD_VECTORS)

static inline float sum_of(float16 x)
{
    const float4 four = x.lo.lo + x.lo.hi + x.hi.lo + x.hi.hi;
    return four.x + four.y + four.z + four.w;
}

static inline float largest_of(float16 x)
{
    const float4 four = max(max(x.lo.lo, x.lo.hi), max(x.hi.lo, x.hi.hi));
    return max(max(four.x, four.y), max(four.z, four.w));
}

// The factor that normalises a row. If `restores`, the row's residual is written too.
static inline float normalizer(STREAM, int row, bool restores, __local float *parts)
{
    float16 squares = 0;
    IN_TURNS(i, HIDDEN / 16) {
        const float16 x = gained[row * (HIDDEN / 16) + i] / gain[i];
        if (restores) residual[row * (HIDDEN / 16) + i] = x;
        squares += x * x;
    }
    parts[LANE] = sum_of(squares);
    WAIT_FOR_LANES;
    float total = 0;
    for (int lane = 0; lane < LANES; ++lane) total += parts[lane];
    return rsqrt(total / HIDDEN + EPSILON);
}

// Finishes normalising one row, for the output layer.
KERNEL normalize_row(STREAM, __global float16 *out, int row)
{
    __local float parts[LANES];
    const float scale = normalizer(residual, gained, gain, row, false, parts);
    IN_TURNS(i, HIDDEN / 16) out[i] = gained[row * (HIDDEN / 16) + i] * scale;
}

// silu(gates) * values, where each row of `both` is gates and then values. The grid is the rows.
KERNEL activate(STREAM, __global const float16 *both, __global float16 *out)
{
    __local float parts[LANES];
    const int row = get_group_id(0), width = INNER / 16;
    const float scale = normalizer(residual, gained, gain, row, true, parts);
    IN_TURNS(i, width) {
        const float16 gates = both[2 * row * width + i] * scale, values = both[(2 * row + 1) * width + i] * scale;
        out[row * width + i] = gates / (1 + native_exp(min(-gates, 60.0f))) * values;
    }
}

// The rotary position embedding, of neighbouring pairs.
static inline vec rotated(vec x, vec turn)
{
    vec result;
    result.even = x.even * turn.even - x.odd * turn.odd;
    result.odd = x.odd * turn.even + x.even * turn.odd;
    return result;
}

// Where the caches hold one head's span around `position`.
static inline int span_offset(int position, int head)
{
    return (position / SPAN * KV_HEADS + head) * SPAN * HEAD_SIZE;
}

// Normalises and rotates what one key head has of a row. Its key and its value go to the caches,
// and the SHARERS queries that read it stay in place.
static inline void prepare_head(STREAM, STATE, int row, int head, __local float *parts)
{
    const int position = *start + row, span = span_offset(position, head), slot = position % SPAN;
    const float scale = normalizer(residual, gained, gain, row, head == 0, parts);
    qkv += row * QKV_VECTORS;
    IN_TURNS(i, HEAD_VECTORS) {
        const vec turn = turns[position * HEAD_VECTORS + i] * scale;
        EACH(sharer, SHARERS) {
            __global vec *query = qkv + (head * SHARERS + sharer) * HEAD_VECTORS + i;
            *query = rotated(*query, turn) * rsqrt((float)HEAD_SIZE);
        }
        ushort key[WIDTH];
        store_halves(rotated(qkv[(HEADS + head) * HEAD_VECTORS + i], turn), 0, (half *)key);
        EACH(j, WIDTH) ((__global ushort *)keys)[span + (i * WIDTH + j) * SPAN + slot] = key[j];
        store_halves(qkv[(HEADS + KV_HEADS + head) * HEAD_VECTORS + i] * scale, i, values + span + slot * HEAD_SIZE);
    }
}

// The grid is (rows, key heads).
KERNEL prepare(STREAM, STATE)
{
    __local float parts[LANES];
    prepare_head(residual, gained, gain, keys, values, qkv, turns, start, get_group_id(0), get_group_id(1), parts);
}

#define OWN_SCORES (SPAN / WIDTH / LANES)                 // vectors of a span that a lane scores
#define OWN_OUTPUTS ((HEAD_VECTORS + LANES - 1) / LANES)  // and of a head that it sums
// With more lanes than a head has vectors, teams of them take turns along the positions.
#define TEAMS (LANES > HEAD_VECTORS ? LANES / HEAD_VECTORS : 1)
#define OWN(j) ((j) * LANES + LANE)

// While keys are read the values are fetched, and then the next keys: a CPU does not foresee the jumps.
// OpenCL's own prefetch() does nothing on PoCL.
#if CAN_PREFETCH
#define PREFETCH(pointer) __builtin_prefetch((const void *)(size_t)(pointer))
#else
#define PREFETCH(pointer)
#endif

// Weights below e^-60 change no sum, and as subnormals they would slow a CPU down.
#define WEIGHT(gap) native_exp(max(gap, -60.0f))

__constant int COUNTING[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// scores[q] = queries[q] . each key of a span, or -infinity after the slot last[q].
static inline void score(__local vec scores[][SPAN / WIDTH], __local const float *queries, const int *last,
                         __global const half *keys, __global const half *next)
{
    vec sums[QUERIES][OWN_SCORES];
    EACH(q, QUERIES) EACH(j, OWN_SCORES) sums[q][j] = 0;
    _Pragma("unroll 8") for (int depth = 0; depth < HEAD_SIZE; ++depth) EACH(j, OWN_SCORES) {
        if (j % 2 == 0) PREFETCH(next + depth * SPAN + j * WIDTH);
        const vec key = load_halves(OWN(j), keys + depth * SPAN);
        EACH(q, QUERIES) sums[q][j] += queries[q * HEAD_SIZE + depth] * key;
    }
    EACH(q, QUERIES) EACH(j, OWN_SCORES)
        scores[q][OWN(j)] = OWN(j) * WIDTH + JOIN(vload, WIDTH)(0, COUNTING) <= last[q] ? sums[q][j] : -INFINITY;
}

// sums[q] += weights[q] . this team's share of the first `count` values of a span.
static inline void blend(vec sums[][OWN_OUTPUTS], __local const float *weights, int count,
                         __global const half *values, __global const half *next)
{
    _Pragma("unroll 8") for (int slot = LANE / HEAD_VECTORS; slot < count; slot += TEAMS) EACH(j, OWN_OUTPUTS) {
        if (j % 2 == 0) PREFETCH(next + slot * HEAD_SIZE + j * WIDTH);
        const vec value = load_halves(OWN(j) % HEAD_VECTORS, values + slot * HEAD_SIZE);
        EACH(q, QUERIES) sums[q][j] += weights[q * SPAN + slot] * value;
    }
}

// Causal attention. A work-group takes QUERIES of the queries that read one key head, so the grid is
// (rows * SHARERS / QUERIES, key heads). For a single row QUERIES must be SHARERS; then no other
// group reads this head, and `prepare` needs no launch.
// The softmax is online: when a span raises the largest score, what was summed before it fades.
KERNEL attend(STREAM, STATE, __global vec *out, int rows)
{
    __local vec queries[QUERIES][HEAD_VECTORS], scores[QUERIES][SPAN / WIDTH], shares[QUERIES][OWN_OUTPUTS * LANES];
    __local float parts[LANES];
    const int key_head = get_group_id(1);
    if (rows == 1) prepare_head(residual, gained, gain, keys, values, qkv, turns, start, 0, key_head, parts);
    if (LANES > 1) barrier(CLK_GLOBAL_MEM_FENCE);
    int row[QUERIES], head[QUERIES], last[QUERIES];
    vec sums[QUERIES][OWN_OUTPUTS], totals[QUERIES][OWN_SCORES];
    float tops[QUERIES], fades[QUERIES];
    EACH(q, QUERIES) {
        const int query = min((int)get_group_id(0) * QUERIES + q, rows * SHARERS - 1);
        row[q] = query / SHARERS, head[q] = key_head * SHARERS + query % SHARERS;
        IN_TURNS(i, HEAD_VECTORS) queries[q][i] = qkv[row[q] * QKV_VECTORS + head[q] * HEAD_VECTORS + i];
        EACH(j, OWN_OUTPUTS) sums[q][j] = 0;
        EACH(j, OWN_SCORES) totals[q][j] = 0;
        tops[q] = -INFINITY;
    }
    const int end = *start + row[QUERIES - 1] + 1;
    WAIT_FOR_LANES;
    for (int first = 0; first < end; first += SPAN) {
        const int span = span_offset(first, key_head), count = min(SPAN, end - first);
        EACH(q, QUERIES) last[q] = *start + row[q] - first;
        score(scores, (__local const float *)queries, last, keys + span, values + span);
        WAIT_FOR_LANES;
        EACH(q, QUERIES) {
            float16 peaks = tops[q];
            for (int i = 0; i * 16 < count; ++i) peaks = max(peaks, vload16(i, (__local const float *)scores[q]));
            const float top = largest_of(peaks);
            fades[q] = WEIGHT(tops[q] - top), tops[q] = top;
        }
        WAIT_FOR_LANES;
        EACH(q, QUERIES) {
            EACH(j, OWN_OUTPUTS) sums[q][j] *= fades[q];
            EACH(j, OWN_SCORES) {
                scores[q][OWN(j)] = WEIGHT(scores[q][OWN(j)] - tops[q]);
                totals[q][j] = totals[q][j] * fades[q] + scores[q][OWN(j)];
            }
        }
        WAIT_FOR_LANES;
        blend(sums, (__local const float *)scores, count, values + span, keys + span_offset(first + SPAN, key_head));
        WAIT_FOR_LANES;
    }
    EACH(q, QUERIES) {
        EACH(j, OWN_SCORES) scores[q][OWN(j)] = totals[q][j];
        EACH(j, OWN_OUTPUTS) shares[q][OWN(j)] = sums[q][j];
    }
    WAIT_FOR_LANES;
    EACH(q, QUERIES) {
        float16 total = 0;
        for (int i = 0; i < SPAN / 16; ++i) total += vload16(i, (__local const float *)scores[q]);
        IN_TURNS(i, HEAD_VECTORS) {
            vec sum = 0;
            for (int team = 0; team < TEAMS; ++team) sum += shares[q][team * HEAD_VECTORS + i];
            out[(row[q] * HEADS + head[q]) * HEAD_VECTORS + i] = sum / sum_of(total);
        }
    }
}
