// B's cursor for the tile body, where packed B is an image. Each row of the image is one packed row,
// and the cursor is the coordinates of a block's first pixel.
//
// Options: RHS_IMAGE turns this file on; PIXEL, the elements in a pixel; READ_IMAGE, the function
// that reads four of them; SLICES, as in tile.cl. Quirk: NEEDS_SAMPLER.

#if RHS_IMAGE
typedef int2 rhs_cursor_t[1];

INLINE void open_rhs(rhs_cursor_t cursor, problem_t p, job_t job, RHS_ARGUMENT rhs, int start)
{
    const uint block = (uint)start / N0, depth = depth_offset(RHS, p.rhs, p, job.first_k);
    const uint top = SLICES ? (uint)job.rhs / p.rhs.row : 0;
    cursor[0] = (int2)((block % RHS_GROUP * RHS_GROUP_STEP + depth) / PIXEL, top + block / RHS_GROUP);
}

// A sampler costs Mesa's Adreno compiler three more instructions a read, but llvmpipe crashes without.
#if NEEDS_SAMPLER
__constant sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define FETCH(read, image, at) read(image, exact, at)
#else
#define FETCH(read, image, at) read(image, at)
#endif

// Reads the pixel that is `offset` elements into the block, to every `step`th of `to`.
INLINE void load_pixel(value_t *to, int step, RHS_ARGUMENT rhs, const int2 *cursor, uint offset)
{
    const int2 at = cursor[0] + (int2)(offset / PIXEL, 0);
    value_t pixel[PIXEL];
#if PIXEL == 4
    vstore4(FETCH(READ_IMAGE, rhs, at), 0, pixel);
#else
    vstore8(widen_halves(FETCH(read_imageui, rhs, at)), 0, pixel);
#endif
    UNROLL for (int i = 0; i < PIXEL; ++i) to[i * step] = pixel[i];
}

INLINE void read_rhs_block(value_t *to, RHS_ARGUMENT rhs, int2 *cursor, ptrdiff_t step)
{
    UNROLL for (int first = 0; first < K0 * N0; first += PIXEL) {
        const int x = RHS_X_STEP == 1 ? first % N0 : first / K0;
        const int k = RHS_X_STEP == 1 ? first / N0 : first % K0;
        load_pixel(to + k * N0 + x, RHS_X_STEP == 1 ? 1 : N0, rhs, cursor, x * RHS_X_STEP + k * RHS_K_STEP);
    }
}

INLINE void next_rhs_block(int2 *cursor) { cursor[0].x += RHS_BLOCK_STEP / PIXEL; }

// K's tail lies in one block, so the cursor stays and `j` counts from the block's start.
INLINE void read_rhs_slice(value_t *to, RHS_ARGUMENT rhs, int2 *cursor, ptrdiff_t step, int j)
{
    UNROLL for (int x = 0; x < N0; x += RHS_X_STEP == 1 ? PIXEL : 1) {
        value_t pixel[PIXEL];
        load_pixel(pixel, 1, rhs, cursor, x * RHS_X_STEP + j * RHS_K_STEP);
        UNROLL for (int i = 0; i < PIXEL; ++i)
            if (RHS_X_STEP == 1) to[x + i] = pixel[i];
            else to[x] = !i || i == (j & (PIXEL - 1)) ? pixel[i] : to[x];
    }
}
#endif
