// Adds the partial sums of a split K in order, so the result is repeatable, and runs the epilogue.
// lhs holds p.k matrices of sum_t, p.lhs.column apart, whose rows are padded to whole vectors.
__kernel void reduce(MULTIPLY_ARGUMENTS)
{
    const int column = p.first_column + get_global_id(0) * N0;
    const int row = p.first_row + get_global_id(1), slice = p.first_slice + get_global_id(2);
    if (column >= p.end_column || row >= p.end_row || slice >= p.end_slice) return;
    const job_t job = OPEN_JOB(slice);
    __global const sum_t *parts = (__global const sum_t *)lhs + job.lhs + row * p.lhs.row + column;
    sum_vec sums = 0;
    for (int split = 0; split < p.k; ++split) sums += *(__global const sum_vec *)(parts + split * p.lhs.column);
    finish(p, job, sums, row, lanes_from(p, column, column));
}
