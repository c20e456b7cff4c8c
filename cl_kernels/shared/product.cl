// sums + a * b for one value of A and a vector of B: the step every register tile repeats.
//
// With INTEGER, a value is four 8-bit numbers along K and the step is their dot product, which
// quantized weights use too.
// Options: LHS_SIGNED, RHS_SIGNED, and DOT, the device's instruction for it.

#if INTEGER || QUANTIZED

typedef JOIN(uint, N0) word_vec;
typedef JOIN(int, N0) int_vec;
#define as_ints JOIN(as_int, N0)

#define DOT_NONE 0
#define DOT_KHR 1
#define DOT_ARM 2
#define DOT_PTX 3
#define DOT_VNNI 4

// Byte i of each word, extended by its sign where it has one.
#define BYTE(words, width, is_signed, i)                                                           \
    ((is_signed) ? JOIN(as_int, width)((words) << (24 - 8 * (i))) >> 24                            \
                 : JOIN(as_int, width)((words) >> 8 * (i) & 255))

#if DOT == DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE int dot_words(uint a, uint b, int sum)
{
#if DOT == DOT_PTX
#define PTX_TYPE_0 ".u32"
#define PTX_TYPE_1 ".s32"
    asm("dp4a" JOIN(PTX_TYPE_, LHS_SIGNED) JOIN(PTX_TYPE_, RHS_SIGNED) " %0, %1, %2, %0;"
        : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#elif DOT == DOT_KHR && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define PACKED_DOT_00 dot_4x8packed_uu_uint
#define PACKED_DOT_01 dot_4x8packed_us_int
#define PACKED_DOT_10 dot_4x8packed_su_int
#define PACKED_DOT_11 dot_4x8packed_ss_int
    // Most Adrenos have no instruction for two signed sides. Flipping the top bit adds 128 to b.
#if LACKS_SIGNED_DOT && LHS_SIGNED && RHS_SIGNED
    return sum + PACKED_DOT_10(a, b ^ 0x80808080u) - PACKED_DOT_10(a, 0x80808080u);
#endif
    return sum + (int)JOIN(PACKED_DOT_, JOIN(LHS_SIGNED, RHS_SIGNED))(a, b);
#elif DOT == DOT_ARM && LHS_SIGNED == RHS_SIGNED
    return sum + (LHS_SIGNED ? arm_dot(as_char4(a), as_char4(b)) : (int)arm_dot(as_uchar4(a), as_uchar4(b)));
#elif DOT == DOT_ARM
    // Arm has no mixed signs. Flipping the top bit takes 128 off the unsigned side; add it back.
    const char4 with_sign = as_char4(LHS_SIGNED ? a : b);
    const char4 flipped = as_char4((LHS_SIGNED ? b : a) ^ 0x80808080u);
    return sum + arm_dot(with_sign, flipped) - arm_dot(with_sign, (char4)(-128));
#else
    UNROLL for (int i = 0; i < 4; ++i) sum += BYTE(a, , LHS_SIGNED, i) * BYTE(b, , RHS_SIGNED, i);
    return sum;
#endif
}

// x86 multiplies neighbouring bytes, or 16-bit numbers, and adds each pair in one instruction.
#if !ON_CPU
#elif N0 == 16 && defined(__AVX512BW__)
#define X86(name) __builtin_ia32_##name##512
#elif N0 == 8 && defined(__AVX2__)
#define X86(name) __builtin_ia32_##name##256
#elif N0 == 4 && defined(__SSSE3__)
#define X86(name) __builtin_ia32_##name##128
#endif

#ifdef X86
typedef char bytes_t __attribute__((vector_size(4 * N0)));
typedef short pairs_t __attribute__((vector_size(4 * N0)));
typedef ushort unsigned_pairs_t __attribute__((vector_size(4 * N0)));

INLINE pairs_t widen_pairs(word_vec words, bool is_signed, bool odd)
{
    const unsigned_pairs_t high = __builtin_astype(words, unsigned_pairs_t) << (odd ? 0 : 8);
    return is_signed ? (pairs_t)high >> 8 : (pairs_t)(high >> 8);
}
#endif

#if DOT == DOT_VNNI && defined(X86) && defined(__AVX512VL__)
#define HAS_VNNI 1
// Assembly, because PoCL's compiler takes every CPU that is newer than itself for an older one.
INLINE int_vec vnni(int_vec sums, word_vec without_sign, word_vec with_sign)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(without_sign), "v"(with_sign));
    return sums;
}
#endif

INLINE int_vec add_dots(int_vec sums, uint a, word_vec b)
{
#if HAS_VNNI
    // Flipping B's top bits gives it the other sign. What that adds is the same for every column.
    const word_vec flip = LHS_SIGNED == RHS_SIGNED ? 0x80808080 : 0;
    sums = LHS_SIGNED ? vnni(sums, b ^ flip, a) : vnni(sums, a, b ^ flip);
    if (LHS_SIGNED == RHS_SIGNED) sums -= LHS_SIGNED ? vnni(0, flip, a) : vnni(0, a, flip);
#elif defined(X86) && QUANTIZED && CODE_BITS < 8
    // Codes this small cannot saturate a 16-bit pair.
    const pairs_t pairs = X86(pmaddubsw)(__builtin_astype(b, bytes_t), __builtin_astype((word_vec)a, bytes_t));
    sums += __builtin_astype(X86(pmaddwd)(pairs, __builtin_astype((word_vec)0x10001, pairs_t)), int_vec);
#elif defined(X86)
    UNROLL for (int odd = 0; odd < 2; ++odd)
        sums += __builtin_astype(X86(pmaddwd)(widen_pairs(a, LHS_SIGNED, odd), widen_pairs(b, RHS_SIGNED, odd)), int_vec);
#elif ON_CPU
    // Intel's CPU runtime offers the dot product, but ran eight times slower with it.
    UNROLL for (int i = 0; i < 4; ++i) sums += BYTE(a, , LHS_SIGNED, i) * BYTE(b, N0, RHS_SIGNED, i);
#else
    uint words[N0];
    int lanes[N0];
    vstore_vec(b, 0, words);
    vstore_vec(sums, 0, lanes);
    UNROLL for (int i = 0; i < N0; ++i) lanes[i] = dot_words(a, words[i], lanes[i]);
    sums = vload_vec(0, lanes);
#endif
    return sums;
}

#endif

#if INTEGER
#define multiply_add add_dots
#else
// Not fma(): Adreno emulates it, and every compiler we ran contracts this form.
INLINE sum_vec multiply_add(sum_vec sums, value_t a, value_vec b) { return a * b + sums; }
#endif
