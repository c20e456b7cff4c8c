// What an image classifier needs beside convolutions. Tensors are dense NHWC.
//
// Options: T, float or uchar; N, a vector width that divides every count of channels.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(T, N) vector_t;
typedef JOIN(float, N) floats_t;

// The hint stops Intel's CPU compiler from taking these vectors apart to make its own.
#define KERNEL __kernel __attribute__((vec_type_hint(floats_t))) void

// Rounds to the nearest code, where T has codes.
static inline vector_t to_vector(floats_t x)
{
    // Adding 1.5 * 2^23 leaves no bits for a fraction. PoCL's rounding conversions are far slower.
    if (sizeof(T) == 1) x = (x < 0.0f ? 0.0f : x > 255.0f ? 255.0f : x) + 0x1.8p23f - 0x1.8p23f;
    return JOIN(convert_, JOIN(T, N))(x);
}

// A work-item for each vector.
KERNEL quantize(__global vector_t *out, __global const floats_t *x, float factor, float zero_point)
{
    out[get_global_id(0)] = to_vector(x[get_global_id(0)] * factor + zero_point);
}

// 3x3 windows with stride 2 and padding 1. The grid is the width, height and images of `out`.
KERNEL max_pool(__global vector_t *out, __global const vector_t *x, int height, int width, int vectors)
{
    const int column = get_global_id(0), row = get_global_id(1), image = get_global_id(2);
    x += image * height * width * vectors;
    out += ((image * get_global_size(1) + row) * get_global_size(0) + column) * vectors;
    // At the edge a window repeats a pixel, which leaves its largest value as it is.
    const int left = max(2 * column - 1, 0) * vectors, middle = 2 * column * vectors;
    const int right = min(2 * column + 1, width - 1) * vectors;
    for (int i = 0; i < vectors; ++i) {
        vector_t top = x[2 * row * width * vectors + middle + i];
#pragma unroll
        for (int down = -1; down <= 1; ++down) {
            __global const vector_t *line = x + clamp(2 * row + down, 0, height - 1) * width * vectors + i;
            top = line[left] > top ? line[left] : top;
            top = line[middle] > top ? line[middle] : top;
            top = line[right] > top ? line[right] : top;
        }
        out[i] = top;
    }
}

// factor * the sum over an image's pixels + shift. The grid is the vectors and images of `out`.
KERNEL mean_pool(__global vector_t *out, __global const vector_t *x, int pixels, float factor, float shift)
{
    const int i = get_global_id(0), vectors = get_global_size(0), image = get_global_id(1);
    floats_t sum = 0;
    for (int pixel = 0; pixel < pixels; ++pixel)
        sum += JOIN(convert_float, N)(x[(image * pixels + pixel) * vectors + i]);
    out[image * vectors + i] = to_vector(sum * factor + shift);
}
