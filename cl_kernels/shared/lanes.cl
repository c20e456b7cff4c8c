// Work-items of one group that split K among them. Option: LANES, the most there can be; the host
// launches a smaller power of two where the built kernel does not allow that many.

#ifndef ACROSS
#define ACROSS 1  // neighbouring lanes that have outputs of their own, and so are not added
#endif
#define LANE (LANES > 1 ? (int)get_local_id(0) : 0)
#define LANE_COUNT (LANES > 1 ? (int)get_local_size(0) : 1)

// Adds every lane's sums in a fixed order. All lanes must call it, and the first get the totals.
// `shared` holds count * LANES vectors.
INLINE void add_lanes(sum_vec *sums, int count, __local sum_vec *shared)
{
#if LANES > 1
    for (int span = LANE_COUNT / 2; span >= ACROSS; span /= 2) {
        if (LANE >= span && LANE < 2 * span)
            UNROLL for (int i = 0; i < count; ++i) shared[i * LANES + LANE] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (LANE < span) UNROLL for (int i = 0; i < count; ++i) sums[i] += shared[i * LANES + LANE + span];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
