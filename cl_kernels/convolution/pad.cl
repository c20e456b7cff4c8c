// Copies NHWC images of any strides into a frame of zeros. Elements are moved as bits, as VALUE_T.
//
// The target has p.m rows to an image, and each is one run of p.n elements. Its first pixel is
// (-top, -left) of the source, p.lhs, whose `plane` steps down one row.
//
// Option: ALIGNED, if p.n is a multiple of N0.

typedef struct { int height, width, channels, top, left; } frame_t;

#define WRITE_VECTOR(type, width, value, pointer) WRITE(type, width, value, pointer, true)

INLINE value_vec load_framed(problem_t p, frame_t f, __global const value_t *line, int column)
{
    const int first = column - f.left * f.channels;
    if (p.lhs.column == 1 && first >= 0 && first + N0 <= f.width * f.channels) {
        if (p.lhs.row == f.channels) return vload_vec(0, line + first);
        const int x = first / f.channels, channel = first % f.channels;
        if (channel + N0 <= f.channels) return vload_vec(0, line + x * p.lhs.row + channel);
    }
    if (first + N0 <= 0 || first >= f.width * f.channels) return 0;
    value_t lanes[N0];
    UNROLL for (int i = 0; i < N0; ++i) {
        const uint x = (uint)(first + i) / f.channels, channel = (uint)(first + i) % f.channels;
        lanes[i] = first + i >= 0 && x < f.width ? line[(int)x * p.lhs.row + (int)channel * p.lhs.column] : 0;
    }
    return vload_vec(0, lanes);
}

__kernel void pad(problem_t p, frame_t f, __global const value_t *restrict source, __global value_t *restrict target)
{
    const int first_column = p.first_column + get_global_id(0) * p.item_columns;
    const int first_row = p.first_row + get_global_id(1) * p.item_rows, image = p.first_slice + get_global_id(2);
    if (image >= p.end_slice) return;
    const int end_column = min(first_column + p.item_columns, min(p.end_column, p.n));
    for (int row = first_row; row < min(first_row + p.item_rows, min(p.end_row, p.m)); ++row)
        for (int column = first_column; column < end_column; column += N0) {
            const int y = row - f.top;
            value_vec values = 0;
            if ((uint)y < f.height) values = load_framed(p, f, source + (batch_offset(p.lhs, image, 0) + y * p.lhs.plane), column);
            __global value_t *to = target + ((image * p.m + row) * p.n + column);
#if ALIGNED
            WRITE_VECTOR(VALUE_T, N0, values, to);
#else
            value_t lanes[N0];
            vstore_vec(values, 0, lanes);
            UNROLL for (int i = 0; i < N0; ++i) if (column + i < p.n) to[i] = lanes[i];
#endif
        }
    END_WRITES;
}
