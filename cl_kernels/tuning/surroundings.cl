// Stands in for the rest of a network while the tuner times one product.
//
// Each work-item reads one of `count` words, STRIDE words after its neighbour's, and changes no
// value. `zero` is 0, which the compiler cannot know.
//   STRIDE   Words between work-items. One word of a cache line fetches all of it.
//   WRITES   1: write each word back, as the layer that produces an operand would.
//            0: only read, so that other data is pushed out of the caches.
__kernel void touch(__global uint *words, uint count, uint zero)
{
    if (get_global_id(0) >= count)
        return;
    __global uint *word = words + get_global_id(0) * STRIDE;
    if (WRITES || (*word & zero))
        *word ^= zero;
}
