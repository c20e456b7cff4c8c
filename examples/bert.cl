// The layers of a BERT encoder that are not products with weights. Tensors are dense float32, with
// a row for each token. Sentences lie end to end, so no work is spent on padding.
//
// Options: HIDDEN, HEAD_SIZE, MAX_TOKENS and EPSILON are the model's. Attention takes QUERIES
// queries at once, one in each lane of a vector.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(float, QUERIES) lanes_t;
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
// The hint stops Intel's CPU compiler from taking these vectors apart to make its own.
#define KERNEL __kernel __attribute__((vec_type_hint(float16))) void

static inline float sum_of(float16 x)
{
    const float4 four = x.lo.lo + x.lo.hi + x.hi.lo + x.hi.hi;
    return four.x + four.y + four.z + four.w;
}

// Layer normalisation, in place. A work-item for each row.
KERNEL normalize_rows(__global float16 *x, __global const float16 *gain, __global const float16 *shift)
{
    x += get_global_id(0) * (HIDDEN / 16);
    float16 sums = 0, squares = 0;
    for (int i = 0; i < HIDDEN / 16; ++i) sums += x[i];
    const float mean = sum_of(sums) / HIDDEN;
    for (int i = 0; i < HIDDEN / 16; ++i) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = 1 / sqrt(sum_of(squares) / HIDDEN + EPSILON);
    for (int i = 0; i < HIDDEN / 16; ++i) x[i] = (x[i] - mean) * scale * gain[i] + shift[i];
}

// 2^x for x <= 0, to 1e-7, and never subnormal. PoCL calls a slow library for exp2().
static inline lanes_t power_of_two(lanes_t x)
{
    x = x < -80.0f ? -80.0f : x;
    const lanes_t shifted = x + 0x1.8p23f, t = (x - (shifted - 0x1.8p23f)) * M_LN2_F;
    lanes_t series = 1;
    EACH(i, 7) series = 1 + series * t * (1.0f / (7 - i));
    return series * JOIN(as_float, QUERIES)((JOIN(as_uint, QUERIES)(shifted) + 127) << 23);
}

// The grid is heads by tiles. A tile is its first query, and its sentence's first and end row.
// A row of `qkv` is one token's queries, keys and values.
KERNEL attend(__global float *out, __global const float *qkv, __global const int4 *tiles)
{
    const int4 tile = tiles[get_global_id(1)];
    const int count = min(QUERIES, tile.z - tile.x), length = tile.z - tile.y, head = get_global_id(0) * HEAD_SIZE;
    if (count <= 0) return;
    __global const float *keys = qkv + (tile.y * 3 + 1) * HIDDEN + head, *values = keys + HIDDEN;
    union { lanes_t vectors[HEAD_SIZE]; float floats[HEAD_SIZE][QUERIES]; } transposed;
    for (int query = 0; query < QUERIES; ++query) {
        __global const float *row = qkv + (tile.x + min(query, count - 1)) * 3 * HIDDEN + head;
        EACH(depth, HEAD_SIZE) transposed.floats[depth][query] = row[depth];
    }

    const float scale = M_LOG2E_F / sqrt((float)HEAD_SIZE);
    lanes_t scores[MAX_TOKENS], top = -INFINITY, total = 0;
    for (int key = 0; key < length; ++key) {
        lanes_t parts[4] = {0, 0, 0, 0};
        EACH(depth, HEAD_SIZE) parts[depth % 4] += transposed.vectors[depth] * keys[key * 3 * HIDDEN + depth];
        scores[key] = (parts[0] + parts[1] + parts[2] + parts[3]) * scale;
        top = scores[key] > top ? scores[key] : top;
    }
    for (int key = 0; key < length; ++key) total += scores[key] = power_of_two(scores[key] - top);

    for (int first = 0; first < HEAD_SIZE; first += 16) {
        lanes_t sums[16];
        EACH(depth, 16) sums[depth] = 0;
        for (int key = 0; key < length; ++key)
            EACH(depth, 16) sums[depth] += scores[key] * values[key * 3 * HIDDEN + first + depth];
        EACH(depth, 16) transposed.vectors[first + depth] = sums[depth] * (1 / total);
    }
    for (int query = 0; query < count; ++query)
        EACH(depth, HEAD_SIZE) out[(tile.x + query) * HIDDEN + head + depth] = transposed.floats[depth][query];
}
