// sums + a * b for one value of A and a vector of B: the step every register tile repeats.
//
// With INTEGER, a value is four 8-bit numbers along K and the step is their dot product.
// Options: LHS_SIGNED, RHS_SIGNED, and DOT, the device's instruction for it.

#if !INTEGER

// Not fma(): Adreno emulates it, and every compiler we ran contracts this form.
INLINE sum_vec multiply_add(sum_vec sums, value_t a, value_vec b) { return a * b + sums; }

#else

#define DOT_NONE 0
#define DOT_KHR 1
#define DOT_ARM 2
#define DOT_PTX 3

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
#elif DOT == DOT_KHR || (DOT == DOT_ARM && LHS_SIGNED == RHS_SIGNED)
#define BYTES_0 as_uchar4
#define BYTES_1 as_char4
#define DOT_1 dot
#define DOT_2 arm_dot
    return sum + (int)JOIN(DOT_, DOT)(JOIN(BYTES_, LHS_SIGNED)(a), JOIN(BYTES_, RHS_SIGNED)(b));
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

// x86 multiplies pairs of 16-bit numbers and adds each pair in one instruction.
#if N0 == 16 && defined(__AVX512BW__)
#define PAIR_PRODUCTS __builtin_ia32_pmaddwd512
#elif N0 == 8 && defined(__AVX2__)
#define PAIR_PRODUCTS __builtin_ia32_pmaddwd256
#endif

#ifdef PAIR_PRODUCTS
typedef short pairs_t __attribute__((vector_size(4 * N0)));
typedef ushort unsigned_pairs_t __attribute__((vector_size(4 * N0)));

INLINE pairs_t widen_pairs(value_vec words, bool is_signed, bool odd)
{
    const unsigned_pairs_t high = __builtin_astype(words, unsigned_pairs_t) << (odd ? 0 : 8);
    return is_signed ? (pairs_t)high >> 8 : (pairs_t)(high >> 8);
}
#endif

INLINE sum_vec multiply_add(sum_vec sums, value_t a, value_vec b)
{
#ifdef PAIR_PRODUCTS
    UNROLL for (int odd = 0; odd < 2; ++odd)
        sums += __builtin_astype(PAIR_PRODUCTS(widen_pairs(a, LHS_SIGNED, odd), widen_pairs(b, RHS_SIGNED, odd)), sum_vec);
#elif ON_CPU && DOT == DOT_NONE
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
