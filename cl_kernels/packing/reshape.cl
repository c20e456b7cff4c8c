// Packs a plain [x, k] matrix into blocks of M0 x K0: the one kernel for both sides of a product.
//
// LHS describes the source and RHS the packed target, whose rows are p.out.row apart. Elements are
// moved as bits. The window covers the padded matrix, and all padding is written as zero.
// A work-item packs p.item_rows x p.item_columns elements, which on a GPU is one block. The grid's
// first axis runs along the source's contiguous side, so that reads coalesce.
//
// Options: M0 and K0; those of operand.cl; X_CONTIGUOUS, whether that side is x and not k.

#define TARGET FORMAT(RHS, M0)

INLINE void store_run(target_t to, const value_t *from, int step, int count)
{
    value_t run[16];
    UNROLL for (int i = 0; i < count; ++i) run[i] = from[i * step];
#define WRITE_RUN(type, width) { WRITE(type, width, vload##width(0, run), to, RHS_ALIGNMENT >= width); }
#define STORE_RUN(type, width) WRITE_RUN(type, width)
    if (count == 16) STORE_RUN(VALUE_T, 16)
    else if (count == 8) STORE_RUN(VALUE_T, 8)
    else if (count == 4) STORE_RUN(VALUE_T, 4)
    else UNROLL for (int i = 0; i < count; ++i) ((__global value_t *)to)[i] = run[i];
}

INLINE void pack_edge(problem_t p, source_t source, target_t target, int x, int k)
{
    source_t packed[M0];
    locate_block(packed, TARGET, p.out, target, x, x + M0);
    __global value_t *to = (__global value_t *)packed[0] + depth_offset(TARGET, p.out, p, k);
    NO_UNROLL for (int i = 0; i < M0; ++i) {
        const int depth = x + i < p.m ? p.k - k : 0;
        const int start = plane_offset(p.lhs, LHS_PLANES, min(x + i, p.m - 1)) + k * p.lhs.column;
        UNROLL for (int j = 0; j < K0; ++j)
            to[i * RHS_X_STEP + j * RHS_K_STEP] = j < depth ? ((__global const value_t *)source)[start + j * p.lhs.column] : 0;
    }
}

INLINE void pack_block(problem_t p, source_t source, target_t target, int x, int k)
{
    source_t pointers[M0], packed[M0];
    value_t block[K0 * M0];
    locate_block(packed, TARGET, p.out, target, x, x + M0);
    locate_block(pointers, LHS, p.lhs, source, x, p.m);
    const int offset = depth_offset(TARGET, p.out, p, k);
#if X_CONTIGUOUS && ON_CPU
    // Both sides jump at the next k, which no hardware prefetcher follows. This doubles the speed.
    const long ahead = offset + RHS_BLOCK_STEP + (uint)x / M0 % RHS_GROUP * (M0 * K0 - RHS_GROUP_STEP);
    UNROLL for (int i = 0; i < M0 * K0; i += 16) {
        PREFETCH(AT(packed[0], RHS_TYPE, ahead + i));
        PREFETCH(AT(pointers[0], LHS_TYPE, (long)(k + K0 + ((uint)x % 16 * K0 + i) / 16) * p.lhs.column));
    }
#elif ON_CPU
    UNROLL for (int i = 0; i < M0 * K0; i += 16) {
        PREFETCH(AT(packed[0], RHS_TYPE, (long)offset + 1024 + i));
        PREFETCH(AT(pointers[0], LHS_TYPE, (long)(M0 + ((uint)k % 16 * M0 + i) / 16) * p.lhs.row + k));
    }
#endif
#if SQUARE_BLOCKS && M0 == N0 && LHS_K_STEP == 1 && RHS_X_STEP == 1
    value_vec transposed[K0];
    load_transposed(transposed, LHS, pointers, k);
    UNROLL for (int j = 0; j < K0; ++j) vstore_vec(transposed[j], j, block);
#else
    load_block(block, LHS, p.lhs, pointers, depth_offset(LHS, p.lhs, p, k));
#endif
#if RHS_X_STEP == 1
    UNROLL for (int j = 0; j < K0; ++j)
        store_run(AT(packed[0], RHS_TYPE, offset + j * RHS_K_STEP), block + j * M0, 1, M0);
#else
    UNROLL for (int i = 0; i < M0; ++i) store_run(AT(packed[i], RHS_TYPE, offset), block + i, M0, K0);
#endif
}

__kernel void reshape(problem_t p, source_t restrict source, target_t restrict target)
{
    const int first_x = p.first_row + get_global_id(X_CONTIGUOUS ? 0 : 1) * p.item_rows;
    const int first_k = p.first_column + get_global_id(X_CONTIGUOUS ? 1 : 0) * p.item_columns;
    const int slice = p.first_slice + get_global_id(2);
    if (slice >= p.end_slice) return;
    const int outer = slice / p.inner_batch, inner = slice % p.inner_batch;
    source = AT(source, LHS_TYPE, batch_offset(p.lhs, outer, inner));
    target = AT(target, RHS_TYPE, batch_offset(p.out, outer, inner));
#if !ON_CPU
    // One block, and no loop: NVIDIA's driver 580 drops a sign from the trip count of those below.
    if (first_x >= p.end_row || first_k >= p.end_column) return;
    if (first_x + M0 <= p.m && first_k + K0 <= p.k) pack_block(p, source, target, first_x, first_k);
    else pack_edge(p, source, target, first_x, first_k);
#else
    const int end_x = min(first_x + p.item_rows, p.end_row);
    const int end_k = min(first_k + p.item_columns, p.end_column);
    const int whole_x = min(end_x, p.m - M0 + 1), whole_k = min(end_k, p.k - K0 + 1);
#if X_CONTIGUOUS
    for (int k = first_k; k < end_k; k += K0) {
        int x = first_x;
        if (k < whole_k) for (; x < whole_x; x += M0) pack_block(p, source, target, x, k);
        for (; x < end_x; x += M0) pack_edge(p, source, target, x, k);
    }
#else
    for (int x = first_x; x < end_x; x += M0) {
        int k = first_k;
        if (x < whole_x) for (; k < whole_k; k += K0) pack_block(p, source, target, x, k);
        for (; k < end_k; k += K0) pack_edge(p, source, target, x, k);
    }
#endif
#endif
}
