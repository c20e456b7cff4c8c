// Copies NHWC images of any strides into a frame of zeros. Elements are moved as bits, as VALUE_T.
//
// A row of the target is one run of `length` elements. Its first pixel is (-top, -left) of the
// source, whose `plane` steps down one row. Option: ALIGNED, if `length` is a multiple of N0.

typedef struct {
    int first_column, end_column, first_row, end_row, first_slice, end_slice;  // the window
    int item_rows, item_columns, rows, length, height, width, channels, top, left;
    view_t source;
    float unused[4];
} frame_t;

#define WRITE_VECTOR(type, width, value, pointer) WRITE(type, width, value, pointer, true)

INLINE value_vec load_framed(frame_t f, __global const value_t *line, int column)
{
    const int first = column - f.left * f.channels;
    if (f.source.column == 1 && first >= 0 && first + N0 <= f.width * f.channels) {
        if (f.source.row == f.channels) return vload_vec(0, line + first);
        const int x = first / f.channels, channel = first % f.channels;
        if (channel + N0 <= f.channels) return vload_vec(0, line + x * f.source.row + channel);
    }
    if (first + N0 <= 0 || first >= f.width * f.channels) return 0;
    value_t lanes[N0];
    UNROLL for (int i = 0; i < N0; ++i) {
        const uint x = (uint)(first + i) / f.channels, channel = (uint)(first + i) % f.channels;
        lanes[i] = first + i >= 0 && x < f.width ? line[(int)x * f.source.row + (int)channel * f.source.column] : 0;
    }
    return vload_vec(0, lanes);
}

__kernel void pad(frame_t f, __global const value_t *restrict source, __global value_t *restrict target)
{
    const int first_column = f.first_column + get_global_id(0) * f.item_columns;
    const int first_row = f.first_row + get_global_id(1) * f.item_rows, image = f.first_slice + get_global_id(2);
    if (image >= f.end_slice) return;
    const int end_column = min(first_column + f.item_columns, min(f.end_column, f.length));
    for (int row = first_row; row < min(first_row + f.item_rows, min(f.end_row, f.rows)); ++row)
        for (int column = first_column; column < end_column; column += N0) {
            const int y = row - f.top;
            value_vec values = 0;
            if ((uint)y < f.height) values = load_framed(f, source + (batch_offset(f.source, image, 0) + y * f.source.plane), column);
            __global value_t *to = target + ((image * f.rows + row) * f.length + column);
#if ALIGNED
            WRITE_VECTOR(VALUE_T, N0, values, to);
#else
            value_t lanes[N0];
            vstore_vec(values, 0, lanes);
            UNROLL for (int i = 0; i < N0; ++i) if (column + i < f.length) to[i] = lanes[i];
#endif
        }
    END_WRITES;
}
