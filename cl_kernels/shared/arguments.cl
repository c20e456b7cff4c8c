// The first argument of every kernel but the probes. The host reads these definitions and packs
// their fields by name (clgemm/runtime/structs.py), so each field is an int, a float or a struct.

// Where a matrix lies in its buffer, in elements.
typedef struct {
    int offset, row, column;
    int plane_rows, plane;  // Rows come in planes where a tensor is read as a matrix.
    int outer, inner;       // A batch has two levels, so that each can be broadcast.
    int indexed;            // the step between the matrices that an index picks from
} view_t;

// One side of an image whose patches reach into padding: see staging.cl.
typedef struct { int size, outputs, stride, dilation, before; } border_t;

typedef struct {
    int first_column, end_column, first_row, end_row, first_slice, end_slice;  // the window
    int m, n, k, inner_batch;
    int item_rows, item_columns, depth_block;  // what one work-item covers, where it loops
    int splits, split_depth, split_stride;     // K is cut into splits, each with its own output
    int run, taps, tap, tap_row;               // patches of an image: see depth_offset
    int choices;                               // the matrices that an index picks from
    int zero;                                  // always 0: added to a constant, it hides it from the compiler
    view_t lhs, rhs, addend, bias, gate, index, out;
    float alpha, beta, activation_a, activation_b;
    border_t down, across;
} problem_t;
