// Copies NHWC images of any strides into a frame. Elements are moved as bits, as VALUE_T.
//
// The target has p.m rows to an image, and each is one run of p.n elements. Its first pixel is
// (-top, -left) of the source, p.lhs, whose `plane` steps down one row. The frame holds zeros. If
// `fill` is not null, elements are words, and each byte of the frame holds the integer at p.rhs.
//
// Options:
//   ALIGNED        the target's rows start at multiples of N0
//   WHOLE_ROWS     A CPU's work-item takes whole rows. The source's are dense, and at least N0 of
//                  their elements are copied, from the first.
//   FILL_T         the type that `fill` points to
//   GATHERS_WORDS  The source counts bytes and the target words. Each group of `group_bytes`
//                  channels starts a new word, and the bytes that complete its last hold anything.

typedef struct { int height, width, channels, top, left, group_bytes, target_offset; } frame_t;

#define WRITE_VECTOR(type, width, value, pointer) WRITE(type, width, value, pointer, true)

#if GATHERS_WORDS
typedef uchar element_t;

INLINE value_t load_element(problem_t p, frame_t f, __global const uchar *pixel, uint word)
{
    const uint group_words = (f.group_bytes + 3) / 4, group = word / group_words;
    const int first = group * f.group_bytes, skipped = (word - group * group_words) * 4;
    uint bytes = 0;
    UNROLL for (int i = 0; i < 4; ++i) bytes |= (uint)pixel[(first + min(skipped + i, f.group_bytes - 1)) * p.lhs.column] << 8 * i;
    return bytes;
}
#else
typedef value_t element_t;

INLINE value_t load_element(problem_t p, frame_t f, __global const value_t *pixel, int channel)
{
    return pixel[channel * p.lhs.column];
}
#endif

// N0 elements of a row, from `first`, which counts from the first pixel of the source.
INLINE value_vec load_framed(problem_t p, frame_t f, __global const element_t *row, int first, value_t border)
{
    const int end = f.width * f.channels;
    value_t lanes[N0];
#if !GATHERS_WORDS
    if (p.lhs.column == 1 && first >= 0 && first + N0 <= end) {
        if (p.lhs.row == f.channels) return vload_vec(0, row + first);
        const int x = first / f.channels, channel = first % f.channels;
        if (channel + N0 <= f.channels) return vload_vec(0, row + x * p.lhs.row + channel);
    }
#endif
    if (first + N0 <= 0 || first >= end) return border;
    UNROLL for (int i = 0; i < N0; ++i) {
        const uint x = (uint)(first + i) / f.channels, channel = (uint)(first + i) % f.channels;
        lanes[i] = first + i >= 0 && x < f.width ? load_element(p, f, row + (int)x * p.lhs.row, channel) : border;
    }
    return vload_vec(0, lanes);
}

#if WHOLE_ROWS
// N0 elements of a dense row. Where words are gathered, each is one pixel of three bytes.
INLINE value_vec load_dense(__global const element_t *row, int first)
{
#if GATHERS_WORDS
    uint words[N0];
    UNROLL for (int i = 0; i < N0; i += 4) {
        source_t from = row + 3 * (first + i);
        const uchar16 bytes = (uchar16)(VECTOR(uchar, 8, from), VECTOR(uchar, 4, from + 8), (uchar4)0);
        vstore4(as_uint4(bytes.s0123345667899abc), 0, words + i);
    }
    return vload_vec(0, words);
#else
    return LOOSE(__global, value_vec, row + first);
#endif
}

// Vectors slide back and overlap at each end, which spares a short row its ragged edges.
INLINE void copy_row(problem_t p, frame_t f, __global const element_t *row, __global value_t *to, value_t border)
{
    const int start = row ? f.left * f.channels : p.n, count = row ? min(f.width * f.channels, p.n - start) : 0;
    for (int i = 0; i < start; i += N0) LOOSE(__global, value_vec, to + min(i, p.n - N0)) = border;
    for (int i = start + count; i < p.n; i += N0) LOOSE(__global, value_vec, to + min(i, p.n - N0)) = border;
    for (int i = 0; i < count; i += N0) {
        const int first = min(i, count - N0);
        LOOSE(__global, value_vec, to + start + first) = load_dense(row, first);
    }
}
#endif

#if ON_CPU
// The group size keeps Intel's compiler from vectorizing across work-items.
__attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16)))
#endif
__kernel void pad(problem_t p, frame_t f, __global const element_t *restrict source,
                  __global const FILL_T *restrict fill, __global value_t *restrict target)
{
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int first_row = p.first_row + get_global_id(1) * p.item_rows, image = p.first_slice + get_global_id(2);
    if (image >= p.end_slice) return;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    const value_t border = fill ? (fill[p.rhs.offset] & 255u) * 0x01010101u : 0;
    for (int row = first_row; row < min(first_row + p.item_rows, min(p.end_row, p.m)); ++row) {
        const int y = row - f.top;
        const bool inside = (uint)y < f.height;
        __global const element_t *from = source + (inside ? batch_offset(p.lhs, image, 0) + y * p.lhs.plane : 0);
        __global value_t *target_row = target + (f.target_offset + (image * p.m + row) * p.n);
#if WHOLE_ROWS
        copy_row(p, f, inside ? from : 0, target_row, border);
#else
        for (int column = first_column; column < end_column; column += N0) {
            const value_vec values = inside ? load_framed(p, f, from, column - f.left * f.channels, border) : border;
            __global value_t *to = target_row + column;
#if ALIGNED
            WRITE_VECTOR(VALUE_T, N0, values, to);
#else
            value_t lanes[N0];
            vstore_vec(values, 0, lanes);
            UNROLL for (int i = 0; i < N0; ++i) if (column + i < p.n) to[i] = lanes[i];
#endif
        }
#endif
    }
    END_WRITES;
}
