// The NVIDIA instructions of the tensor body. The PTX manual gives each one's fragment layout.
// Options: MMA_TYPES, A's and B's types as PTX writes them; INTEGER; WARP_GROUPS, as in tensor.cl.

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

// Loads one element without a branch, which would keep the next load waiting.
#if INTEGER
#define ELEMENT "u32"
#else
#define ELEMENT "u16"
#endif
#define LOAD_OR_ZERO(to, from, inside)                                                             \
    __asm__("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; mov.u32 %0, 0; @wanted ld.global.nc." ELEMENT " %0, [%1]; }" \
            : "=&r"(to) : "l"(from), "r"((uint)(inside)))

// Makes the compiler keep a pointer as it is, where it would add it up again at each use.
#define SETTLE(pointer) __asm__("" : "+l"(pointer))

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
// Where a tile starts, in units of 16 bytes. The shuffle tells the compiler that a warp's lanes
// agree, so that it keeps this in a scalar register.
INLINE uint tile_start(__local uchar *tile)
{
    uint start = SHARED(tile) / 16 % 0x4000;
    PTX("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(start) :);
    return start;
}

// A matrix descriptor: the address, the distances between panels and between bands of 8 rows, and
// the code of the 128-byte swizzle.
INLINE ulong describe(uint start, uint bytes)
{
    return as_ulong((uint2)(start + bytes / 16 + (TILE_K * 8 << 16), 64 | 1 << 30));
}

// Four warps start adding 64 rows by TILE_N columns, straight from local memory.
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define SUMS_4(x, j) SUMS(x[j]), SUMS(x[j + 1]), SUMS(x[j + 2]), SUMS(x[j + 3])
#define SUMS_8(x, j) SUMS_4(x, j), SUMS_4(x, j + 4)
#define SUMS_16(x, j) SUMS_8(x, j), SUMS_8(x, j + 8)
#if TILE_N == 64
#define WGMMA_OPERANDS TEN() TEN(1) TEN(2) "%30,%31}, %32, %33, 1, 1, 1, %34, %35;"
#define ALL_SUMS(x) SUMS_8(x, 0)
#elif TILE_N == 128
#define WGMMA_OPERANDS TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63}, %64, %65, 1, 1, 1, %66, %67;"
#define ALL_SUMS(x) SUMS_16(x, 0)
#else
#define WGMMA_OPERANDS                                                                             \
    TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)           \
    "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, %130, %131;"
#define ALL_SUMS(x) SUMS_16(x, 0), SUMS_16(x, 16)
#endif
#define MULTIPLY_TILES(sums, a, b)                                                                 \
    PTX("wgmma.mma_async.sync.aligned.m64n" TEXT(TILE_N) "k16.f32." TEXT(MMA_TYPES) " {" WGMMA_OPERANDS \
        : ALL_SUMS(sums) : "l"(a), "l"(b), "n"(!LHS_ALONG_K), "n"(!RHS_ALONG_K))
#endif
