// Multiply-adds that touch no memory, to measure a device's peak: `rounds` x DEPTH of them on each
// of CHAINS independent vectors of type VECTOR, whose elements are SCALAR.
//
// Options: those four, and HALVES if SCALAR is half. Quirk: PREFERS_MAD.

#if HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

__kernel void peak(__global VECTOR *out, int rounds, float factor, float term)
{
    const VECTOR a = (SCALAR)factor, b = (SCALAR)term;
    VECTOR x[CHAINS];
    _Pragma("unroll") for (int i = 0; i < CHAINS; ++i) x[i] = out[i] + (SCALAR)(get_global_id(0) % 64);  // not uniform
    for (int round = 0; round < rounds; ++round)
        _Pragma("unroll") for (int step = 0; step < DEPTH; ++step)
            _Pragma("unroll") for (int i = 0; i < CHAINS; ++i) x[i] = PREFERS_MAD ? mad(x[i], a, b) : x[i] * a + b;
    _Pragma("unroll") for (int i = 1; i < CHAINS; ++i) x[0] += x[i];
    // Never true of what the host supplies, but it keeps the arithmetic alive.
    if (any(x[0] < (SCALAR)0)) out[CHAINS] = x[0];
}
