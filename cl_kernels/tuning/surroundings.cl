// Stands in for the rest of a network while the tuner times one product. It changes no value.
//
// It reads `reads` words of the ballast from word `first` on, which pushes other data out of the
// caches. It writes `writes` words of the operand back, as the layer that produces it would.
// `zero` is 0, which the compiler cannot know.
//   STRIDE   Words between one work-item's and the next's. One word fetches its whole cache line.
__kernel void surround(__global uint *ballast, uint first, uint reads,
                       __global uint *operand, uint writes, uint zero)
{
    const uint word = get_global_id(0) * STRIDE;
    if (word < reads && (ballast[first + word] & zero))
        ballast[first + word] = 0;
    if (word < writes)
        operand[word] ^= zero;
}
