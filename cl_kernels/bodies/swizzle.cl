// Where the tensor body keeps (x, k) in a tile. A tile is cut into panels of up to 128 contiguous
// bytes, each laid out as clgemm.layout.TensorOpMultiplicand. Stacked chunks get panels of one chunk:
// a copy runs at half speed unless each 128 bytes of its source land in one line.
//
// Options: staging.cl's; INTEGER; WARP_GROUPS, as in tensor.cl.

#define BYTES (INTEGER ? 4 : 2)
#define DEPTH (32 / BYTES)  // of one instruction

INLINE uint swizzle(side_t s, int2 at)
{
    const uint contiguous = (s.along_k ? at.y : at.x) * BYTES, strided = s.along_k ? at.x : at.y;
    const uint across = is_stacked(s) && !WARP_GROUPS ? 16 : min((s.along_k ? TILE_K : s.tile) * BYTES, 128);
    const uint row = contiguous / across * (s.along_k ? s.tile : TILE_K) + strided;
    const uint plain = row * across + contiguous % across;
    return plain ^ (plain / 128 % (across == 128 ? 8 : 4) * 16);
}

// The address of own + step, where the two share no bit. Most of a constant step folds into the
// instruction, which saves a register for each.
INLINE __local uchar *swizzled(__local uchar *tile, side_t s, int2 own, int2 step)
{
    return tile + (swizzle(s, own) ^ swizzle(s, step) % 128) + swizzle(s, step) / 128 * 128;
}

INLINE __local uchar *chunk_target(__local uchar *tile, side_t s, int i)
{
    return swizzled(tile, s, chunk_at(s, THREAD), chunk_at(s, i * THREADS));
}

// The row that this lane names in the square of 2 x 2 matrices at (first + x, k). A's matrices are
// needed in the order x, then k, and B's the other way round.
INLINE __local uchar *matrix_row(__local uchar *tile, side_t s, int first, int x, int k)
{
    const int2 order = (int2)(THREAD / 8 % 2, THREAD / 16 % 2), row = (int2)(THREAD % 8, 0);
    const int2 matrix = (s.is_lhs ? order : order.yx) * (int2)(8, DEPTH / 2);
    return swizzled(tile, s, (int2)(first, 0) + matrix + (s.along_k ? row : row.yx), (int2)(x, k));
}
