// The NVIDIA instructions of the tensor body. The PTX manual gives each one's fragment layout.
// Option: MMA_TYPES, A's and B's types as PTX writes them.

#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#define PTX(...) __asm__ volatile(__VA_ARGS__ : "memory")
#define SHARED(pointer) ((uint)(size_t)(pointer))
#if INTEGER
#define MMA "m16n8k32.row.col.s32." TEXT(MMA_TYPES) ".s32"
#define SUMS(x) "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3])
#else
#define MMA "m16n8k16.row.col.f32." TEXT(MMA_TYPES) ".f32"
#define SUMS(x) "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3])
#endif

// Starts a copy of 16 bytes, or of zeros. AWAIT_COPIES waits for all but the last few commits.
#define COPY_ASYNC(to, from, inside)                                                               \
    PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(SHARED(to)), "l"(from), "r"(inside ? 16 : 0))
#define COMMIT_COPIES() PTX("cp.async.commit_group;" : :)
#define AWAIT_COPIES(pending) PTX("cp.async.wait_group %0;" : : "n"(pending))

// Lane i names row i % 8 of matrix i / 8, and gets one word of each of the four 8 x 8 matrices.
#define LOAD_MATRICES(to, row, how)                                                                \
    PTX("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"                  \
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(SHARED(row)))

// Adds the product of a 16-row and an 8-column fragment.
#define MULTIPLY_FRAGMENTS(sums, a, b)                                                             \
    PTX("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : SUMS(sums) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1]))

// Bytes 0 to 3 of `low` and 4 to 7 of `high`, as each nibble of `order` picks them.
#define PICK_BYTES(to, low, high, order) __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(to) : "r"(low), "r"(high), "r"(order))
#define SUBTRACT_HALF_PAIRS(to, a, b) __asm__("sub.f16x2 %0, %1, %2;" : "=r"(to) : "r"(a), "r"(b))

#if WARP_GROUPS
// A matrix descriptor: the address, the distances between panels and between bands of 8 rows, and
// the code of the 128-byte swizzle.
INLINE ulong describe(__local uchar *tile, side_t s, int2 at)
{
    return (SHARED(tile) + swizzle(s, at)) / 16 % 0x4000 | TILE_K * 8ul << 16 | 64ul << 32 | 1ul << 62;
}

// Four warps start adding 64 rows by 256 columns, straight from local memory.
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define SUMS_4(x, j) SUMS(x[j]), SUMS(x[j + 1]), SUMS(x[j + 2]), SUMS(x[j + 3])
#define SUMS_16(x, j) SUMS_4(x, j), SUMS_4(x, j + 4), SUMS_4(x, j + 8), SUMS_4(x, j + 12)
#define MULTIPLY_TILES(sums, a, b)                                                                 \
    PTX("wgmma.mma_async.sync.aligned.m64n256k16.f32." TEXT(MMA_TYPES) " {" TEN() TEN(1) TEN(2)    \
        TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)                           \
        "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, %130, %131;"               \
        : SUMS_16(sums, 0), SUMS_16(sums, 16) : "l"(a), "l"(b), "n"(!LHS_ALONG_K), "n"(!RHS_ALONG_K))
#endif
