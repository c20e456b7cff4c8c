// Adds the partial sums of a split K in a fixed order, so the result is repeatable, and runs the
// epilogue. lhs holds p.k matrices of sum_t, p.lhs.column apart, whose rows are padded to whole
// vectors of N0.

#define RUN 256  // Parts are added in runs, so that no chain of additions is long enough to drift.

__kernel void reduce(MULTIPLY_ARGUMENTS)
{
    const int column = p.first_column + get_global_id(0) * N0;
    const int row = p.first_row + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (column >= min(p.end_column, p.n) || row >= min(p.end_row, p.m) || slice >= p.end_slice) return;
    const job_t job = OPEN_JOB(slice);
    __global const sum_t *parts = (__global const sum_t *)lhs + job.lhs + row * p.lhs.row + column;
    sum_vec total = 0;
    for (int first = 0; first < p.k; first += RUN) {
        sum_vec sums = 0;
        for (int split = first; split < min(first + RUN, p.k); ++split) {
            __global const sum_t *part = parts + split * p.lhs.column;
            sums += N0 == 3 ? vload_vec(0, part) : *(__global const sum_vec *)part;
        }
        total += sums;
    }
    finish(p, job, total, row, lanes_from(p, column, column));
}
