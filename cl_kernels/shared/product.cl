// sums + a * b for one value of A and a vector of B: the step every register tile repeats.
//
// With INTEGER, a value is four 8-bit numbers along K and the step is their dot product, which
// QUANTIZED weights use too.
//
// Options, for those two: LHS_SIGNED and RHS_SIGNED; DOT, the device's instruction, from the list
// below. Quirks: PREFERS_MAD, LACKS_SIGNED_DOT, LACKS_MIXED_DOT.

#if INTEGER || QUANTIZED

typedef JOIN(uint, N0) word_vec;
typedef JOIN(int, N0) int_vec;
#define as_ints JOIN(as_int, N0)

#define DOT_NONE 0
#define DOT_KHR 1
#define DOT_ARM 2
#define DOT_PTX 3
#define DOT_QCOM 4

// Byte i of each word, extended by its sign where it has one.
#define BYTE(words, width, is_signed, i)                                                           \
    ((is_signed) ? JOIN(as_int, width)((words) << (24 - 8 * (i))) >> 24                            \
                 : JOIN(as_int, width)((words) >> 8 * (i) & 255))

// Flipping a byte's top bit takes 128 from an unsigned one and makes it signed, or the reverse.
#define SIGN_BITS 0x80808080u

// DOT_ss(a, b, sum) and its kin add a dot product to sum. s and u say whether a side is signed.
#if DOT == DOT_PTX
#define DEFINE_DOT(name, types)                                                                    \
    INLINE int name(uint a, uint b, int sum)                                                       \
    {                                                                                              \
        asm("dp4a" types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));                         \
        return sum;                                                                                \
    }
DEFINE_DOT(DOT_ss, ".s32.s32")
DEFINE_DOT(DOT_su, ".s32.u32")
DEFINE_DOT(DOT_uu, ".u32.u32")
#elif DOT == DOT_KHR && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define DOT_ss(a, b, sum) ((sum) + dot_4x8packed_ss_int(a, b))
#define DOT_su(a, b, sum) ((sum) + dot_4x8packed_su_int(a, b))
#define DOT_uu(a, b, sum) ((sum) + (int)dot_4x8packed_uu_uint(a, b))
#elif DOT == DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define DOT_ss(a, b, sum) ((sum) + arm_dot(as_char4(a), as_char4(b)))
#define DOT_uu(a, b, sum) ((sum) + (int)arm_dot(as_uchar4(a), as_uchar4(b)))
#elif DOT == DOT_QCOM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
// These saturate, but the host refuses a K whose sums could overflow.
#define DOT_su qcom_dot8_acc
#define DOT_uu qcom_udot8_acc
#else
#define SPELLS_OUT_DOT 1
#endif

// DOT_OF(left_signed, right_signed, a, b, sum) picks among them.
#define DOT_OF(left, right, a, b, sum) JOIN(DOT_OF_, JOIN(left, right))(a, b, sum)
#define DOT_OF_11 DOT_ss
#define DOT_OF_10 DOT_su
#define DOT_OF_01(a, b, sum) DOT_su(b, a, sum)
#define DOT_OF_00 DOT_uu

// Where the device lacks this pair of signs, one side takes the other sign. With b flipped, the dot
// product gains an excess that depends only on a, and is flipped_b_dot(a, 0, 0). With a flipped, it
// gains A_SHIFT times the sum of b's bytes.
#define LACKS_DOT (LHS_SIGNED != RHS_SIGNED ? LACKS_MIXED_DOT || DOT == DOT_ARM : LHS_SIGNED && (LACKS_SIGNED_DOT || DOT == DOT_QCOM))
#if LACKS_DOT && !SPELLS_OUT_DOT
#define FLIPS_SIGN 1
#define A_SHIFT (LHS_SIGNED ? 128 : -128)
#define NOT_0 1
#define NOT_1 0
INLINE int flipped_a_dot(uint a, uint b, int sum) { return DOT_OF(JOIN(NOT_, LHS_SIGNED), RHS_SIGNED, a ^ SIGN_BITS, b, sum); }
INLINE int flipped_b_dot(uint a, uint b, int sum) { return DOT_OF(LHS_SIGNED, JOIN(NOT_, RHS_SIGNED), a, b ^ SIGN_BITS, sum); }
#endif

INLINE int dot_words(uint a, uint b, int sum)
{
#if SPELLS_OUT_DOT
    UNROLL for (int i = 0; i < 4; ++i) sum += BYTE(a, , LHS_SIGNED, i) * BYTE(b, , RHS_SIGNED, i);
    return sum;
#elif FLIPS_SIGN
    return flipped_b_dot(a, b, sum) - flipped_b_dot(a, 0, 0);
#else
    return DOT_OF(LHS_SIGNED, RHS_SIGNED, a, b, sum);
#endif
}

// Defines a function that applies `dot` to one word of A and each word of a vector.
#define DEFINE_DOTS(name, dot)                                                                     \
    INLINE int_vec name(int_vec sums, uint a, word_vec b)                                          \
    {                                                                                              \
        uint words[N0];                                                                            \
        int lanes[N0];                                                                             \
        vstore_vec(b, 0, words);                                                                   \
        vstore_vec(sums, 0, lanes);                                                                \
        UNROLL for (int i = 0; i < N0; ++i) lanes[i] = dot(a, words[i], lanes[i]);                 \
        return vload_vec(0, lanes);                                                                \
    }
DEFINE_DOTS(add_dots, dot_words)  // cpu_dots.cl replaces it on a CPU.

#endif

// Never fma(), which Adreno emulates. Elsewhere mad() is allowed to be inexact, and every compiler
// that we ran contracts the plain form.
#if PREFERS_MAD
#define MULTIPLY_ADD(a, b, sum) mad(a, b, sum)
#else
#define MULTIPLY_ADD(a, b, sum) ((a) * (b) + (sum))
#endif

#if INTEGER
#define multiply_add add_dots
#else
INLINE sum_vec multiply_add(sum_vec sums, value_t a, value_vec b) { return MULTIPLY_ADD((value_vec)a, b, sums); }
#endif
