// The layers that are not multiplies. All tensors are dense float32.
//
// In normalize and softmax a work-group takes one row, and its LANES work-items take turns along it
// in vectors of eight. LANES is a power of two: one on a CPU.

#define EACH_VECTOR(count) for (int i = get_local_id(0); i * 8 < (count); i += LANES)
#define COMBINE(a, b) (largest ? max(a, b) : (a) + (b))

// The sum, or the largest, of every lane of every work-item.
static inline float reduce(float8 part, bool largest, __local float *shared)
{
    const float4 four = COMBINE(part.lo, part.hi);
    const float2 two = COMBINE(four.lo, four.hi);
    float total = COMBINE(two.x, two.y);
#if LANES > 1
    const int lane = get_local_id(0);
    for (int span = 1; span < LANES; span *= 2) {
        shared[lane] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        total = COMBINE(total, shared[lane ^ span]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif
    return total;
}

// Layer normalisation, or RMS normalisation where there is no shift. `width` is a multiple of 8.
__kernel void normalize_rows(__global float *out, __global const float *x, __global const float *gain,
                             __global const float *shift, int width, float epsilon)
{
    __local float shared[LANES];
    x += get_group_id(0) * width;
    out += get_group_id(0) * width;
    float8 sums = 0, squares = 0;
    if (shift) EACH_VECTOR(width) sums += vload8(i, x);
    const float mean = reduce(sums, false, shared) / width;
    EACH_VECTOR(width) squares += (vload8(i, x) - mean) * (vload8(i, x) - mean);
    const float scale = rsqrt(reduce(squares, false, shared) / width + epsilon);
    EACH_VECTOR(width) vstore8((vload8(i, x) - mean) * scale * vload8(i, gain) + (shift ? vload8(i, shift) : 0), i, out);
}

// In place. Each row is padded to a multiple of 8, and its padding may hold anything.
__kernel void softmax(__global float *x, int width)
{
    __local float shared[LANES];
    x += get_group_id(0) * ((width + 7) / 8 * 8);
#define SCORES(i) ((int8)(0, 1, 2, 3, 4, 5, 6, 7) < width - i * 8 ? vload8(i, x) : -INFINITY)
    float8 tops = -INFINITY, sums = 0;
    EACH_VECTOR(width) tops = max(tops, SCORES(i));
    const float top = reduce(tops, true, shared);
    EACH_VECTOR(width) {
        // Weights below e^-60 change no sum, and as subnormals they would slow a CPU down.
        const float8 gap = SCORES(i) - top, weights = gap < -60.0f ? 0 : exp(max(gap, -60.0f));
        vstore8(weights, i, x);
        sums += weights;
    }
    const float scale = 1 / reduce(sums, false, shared);
    EACH_VECTOR(width) vstore8(vload8(i, x) * scale, i, x);
}

// 3x3 windows with stride 2 and padding 1, on one HWC image. The grid is (C / 8, W, H) of `out`.
__kernel void max_pool(__global float *out, __global const float *x, int height, int width)
{
    const int vector = get_global_id(0), vectors = get_global_size(0);
    const int column = get_global_id(1), row = get_global_id(2);
    float8 top = -INFINITY;
    for (int i = -1; i <= 1; ++i) for (int j = -1; j <= 1; ++j) {
        const int pixel = clamp(2 * row + i, 0, height - 1) * width + clamp(2 * column + j, 0, width - 1);
        top = max(top, vload8(pixel * vectors + vector, x));
    }
    vstore8(top, (row * get_global_size(1) + column) * vectors + vector, out);
}

// Rotary position embedding, in place, of the first heads of each row. `turns` holds a row's cosines
// and then its sines. The grid is (head size / 16, heads, rows).
__kernel void rotate_heads(__global float *x, __global const float *turns, int width, int first_row)
{
    const int i = get_global_id(0), pairs = get_global_size(0), row = first_row + get_global_id(2);
    x += row * width + get_global_id(1) * pairs * 16;
    turns += row * pairs * 16;
    const float8 low = vload8(i, x), high = vload8(pairs + i, x);
    const float8 cosine = vload8(i, turns), sine = vload8(pairs + i, turns);
    vstore8(low * cosine - high * sine, i, x);
    vstore8(high * cosine + low * sine, pairs + i, x);
}

// silu(gate) * value, where each row of x is the gates and then the values. The grid is (width / 8, rows).
__kernel void gate(__global float *out, __global const float *x)
{
    const int i = get_global_id(0), vectors = get_global_size(0), row = get_global_id(1);
    const float8 gates = vload8(2 * row * vectors + i, x), values = vload8((2 * row + 1) * vectors + i, x);
    vstore8(gates / (1 + exp(-gates)) * values, row * vectors + i, out);
}
