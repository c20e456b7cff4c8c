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

// cpu_dots.cl replaces this on a CPU.
INLINE int_vec add_dots(int_vec sums, uint a, word_vec b)
{
    uint words[N0];
    int lanes[N0];
    vstore_vec(b, 0, words);
    vstore_vec(sums, 0, lanes);
    UNROLL for (int i = 0; i < N0; ++i) lanes[i] = dot_words(a, words[i], lanes[i]);
    sums = vload_vec(0, lanes);
    return sums;
}

#endif

#if INTEGER
#define multiply_add add_dots
#else
// Not fma(): Adreno emulates it, and every compiler we ran contracts this form.
INLINE sum_vec multiply_add(sum_vec sums, value_t a, value_vec b) { return a * b + sums; }
#endif
