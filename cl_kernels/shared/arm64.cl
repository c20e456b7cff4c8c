// Put before every program on a 64-bit Arm CPU. No options.
//
// PoCL widens halves there with some 30 integer instructions, though every such CPU has one for it.

#define DEFINE_HALF_LOADS(space)                                                                   \
    static inline __attribute__((always_inline, overloadable))                                     \
    float4 load_four_halves(size_t index, const space half *halves)                                \
    {                                                                                              \
        typedef struct __attribute__((packed, may_alias)) { ushort4 bits; } unaligned_t;           \
        float4 wide;                                                                               \
        __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(((const space unaligned_t *)halves)[index].bits)); \
        return wide;                                                                               \
    }                                                                                              \
    static inline __attribute__((always_inline, overloadable))                                     \
    float8 load_eight_halves(size_t index, const space half *halves)                               \
    {                                                                                              \
        return (float8)(load_four_halves(2 * index, halves), load_four_halves(2 * index + 1, halves)); \
    }
DEFINE_HALF_LOADS(__global)
DEFINE_HALF_LOADS(__local)
DEFINE_HALF_LOADS(__private)

#undef vload_half4
#undef vloada_half4
#undef vload_half8
#undef vloada_half8
#define vload_half4 load_four_halves
#define vloada_half4 load_four_halves
#define vload_half8 load_eight_halves
#define vloada_half8 load_eight_halves

