// Streams through memory to measure its bandwidth: reads `from`, and with COPY writes it to `to`.
//
// The buffers are STREAMS parts of `length` vectors of WIDTH floats. A work-item takes `count`
// vectors of each part, `step` apart: neighbours on a CPU, interleaved with other items' on a GPU.
//
// Options: COPY, STREAMS and WIDTH.

#define VECTOR_OF(width) float##width
#define VECTOR(width) VECTOR_OF(width)
typedef VECTOR(WIDTH) vec;

__kernel void stream(__global const vec *restrict from, __global vec *restrict to, int length, int count, int step)
{
    vec sums[STREAMS] = {0};
    int at = get_global_id(0) * (step == 1 ? count : 1);
    for (int i = 0; i < count; ++i, at += step)
        _Pragma("unroll") for (int part = 0; part < STREAMS; ++part) {
            if (COPY) to[part * length + at] = from[part * length + at];
            else sums[part] += from[part * length + at];
        }
    _Pragma("unroll") for (int part = 1; part < STREAMS; ++part) sums[0] += sums[part];
    // Never true of the ones that the host supplies, but it keeps the loads alive.
    if (any(sums[0] < 0)) to[0] = sums[0];
}
