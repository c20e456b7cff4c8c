// A CPU's add_dots(sums, a, b), which replaces that of product.cl: each lane of `sums` gains the dot
// product of the four bytes of `a` with the four in its lane of `b`.
//
// Options: N0, LHS_SIGNED and RHS_SIGNED; CODE_BITS, if B holds quantized codes of fewer than 8
// bits. clgemm/device/cpus.py gives these to every program:
//   X86_BITS      the width of x86's integer vectors
//   ON_ARM64      the CPU is a 64-bit Arm
//   BYTE_DOT      it has an instruction for this: vpdpbusd, or sdot and udot
//   HAS_ASSEMBLY  the compiler takes inline assembly

#if ON_CPU && (INTEGER || QUANTIZED)

// Codes this small read the same with a sign and without.
#if QUANTIZED && CODE_BITS < 8 && !RHS_SIGNED
#define SMALL_CODES 1
#else
#define SMALL_CODES 0
#endif
#define TOP_BITS ((word_vec)0x80808080)

// A PoCL that was built for an older CPU cannot use all of this one.
#define BEYOND_TARGET (HAS_ASSEMBLY && (N0 == 16 && !__AVX512BW__ || N0 == 8 && !__AVX2__ || N0 == 4 && !__SSSE3__))

#if (N0 == 4 || N0 == 8 || N0 == 16) && 32 * N0 <= X86_BITS && !BEYOND_TARGET
#define X86_DOTS 1
typedef char byte_vec __attribute__((vector_size(4 * N0)));
typedef short short_vec __attribute__((vector_size(4 * N0)));
typedef ushort ushort_vec __attribute__((vector_size(4 * N0)));
#define as_bytes(x) __builtin_astype(x, byte_vec)

// Intel's front end knows no x86, so it has neither assembly nor x86's built-in functions. But a
// function that bears the name of an LLVM intrinsic becomes that instruction, on PoCL too.
#if N0 == 16
#define INTRINSIC(avx512, avx2, sse) __asm__("llvm.x86.avx512." avx512)
#elif N0 == 8
#define INTRINSIC(avx512, avx2, sse) __asm__("llvm.x86." avx2)
#else
#define INTRINSIC(avx512, avx2, sse) __asm__("llvm.x86." sse)
#endif
// Each multiplies its operands' elements and adds neighbouring products. The first saturates.
short_vec pmaddubsw(byte_vec without_sign, byte_vec with_sign)
    INTRINSIC("pmaddubs.w.512", "avx2.pmadd.ub.sw", "ssse3.pmadd.ub.sw.128");
int_vec pmaddwd(short_vec, short_vec) INTRINSIC("pmaddw.d.512", "avx2.pmadd.wd", "sse2.pmadd.wd");
#endif

#if X86_DOTS && BYTE_DOT && (!HAS_ASSEMBLY || __AVX512VL__)

#if HAS_ASSEMBLY
// PoCL takes a CPU that is newer than itself for an older one, and so refuses the intrinsic.
INLINE int_vec vpdpbusd(int_vec sums, byte_vec without_sign, byte_vec with_sign)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(without_sign), "v"(with_sign));
    return sums;
}
#else
int_vec vpdpbusd(int_vec sums, byte_vec without_sign, byte_vec with_sign)
    INTRINSIC("vpdpbusd.512", "avx512.vpdpbusd.256", "avx512.vpdpbusd.128");
#endif

// `b` has the opposite sign to `a`.
INLINE int_vec add_native_dots(int_vec sums, word_vec a, word_vec b)
{
    return LHS_SIGNED ? vpdpbusd(sums, as_bytes(b), as_bytes(a)) : vpdpbusd(sums, as_bytes(a), as_bytes(b));
}
#define NATIVE_SIGNS (LHS_SIGNED != RHS_SIGNED)

#elif ON_ARM64 && BYTE_DOT && N0 == 4

// Debian's PoCL compiles for the first 64-bit Arm, whose assembler does not know sdot and udot, and
// it drops such a line without an error. So they are encoded here, from their registers' numbers.
#if LHS_SIGNED
#define DOT_OPCODE "0x4e809400"
#else
#define DOT_OPCODE "0x6e809400"
#endif

// `b` has the sign of `a`.
INLINE int_vec add_native_dots(int_vec sums, word_vec a, word_vec b)
{
    __asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
            ".set .Lnumber_of_v\\n, \\n\n"
            ".endr\n"
            ".inst " DOT_OPCODE " | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"
            : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
#define NATIVE_SIGNS (LHS_SIGNED == RHS_SIGNED || SMALL_CODES)

#endif

#if X86_DOTS
// The even or the odd bytes, as 16-bit numbers.
INLINE short_vec widen_bytes(word_vec words, bool is_signed, bool odd)
{
    const ushort_vec high = __builtin_astype(words, ushort_vec) << (odd ? 0 : 8);
    return is_signed ? (short_vec)high >> 8 : (short_vec)(high >> 8);
}
#endif

// Where the instruction wants B's other sign, flipping its top bits gives it that. The excess that
// this adds is the same for every column, so a body may sum it once for a row and take it off.
#if defined(NATIVE_SIGNS) && !NATIVE_SIGNS
#define FLIPS_SIGNS 1
INLINE int_vec add_flipped_dots(int_vec sums, uint a, word_vec b) { return add_native_dots(sums, a, b ^ TOP_BITS); }
INLINE int_vec add_excess(int_vec sums, uint a) { return add_native_dots(sums, a, TOP_BITS); }
#endif

INLINE int_vec add_cpu_dots(int_vec sums, uint a, word_vec b)
{
#if FLIPS_SIGNS
    return add_flipped_dots(sums, a, b) - add_excess(0, a);
#elif defined(NATIVE_SIGNS)
    return add_native_dots(sums, a, b);
#elif X86_DOTS && SMALL_CODES && LHS_SIGNED
    // Two such products cannot saturate.
    return sums + pmaddwd(pmaddubsw(as_bytes(b), as_bytes((word_vec)a)), __builtin_astype((word_vec)0x10001, short_vec));
#elif X86_DOTS
    UNROLL for (int odd = 0; odd < 2; ++odd) sums += pmaddwd(widen_bytes(a, LHS_SIGNED, odd), widen_bytes(b, RHS_SIGNED, odd));
    return sums;
#else
    // Intel's runtime offers OpenCL's own dot product, but ran eight times slower with it.
    UNROLL for (int i = 0; i < 4; ++i) sums += BYTE(a, , LHS_SIGNED, i) * BYTE(b, N0, RHS_SIGNED, i);
    return sums;
#endif
}
#define add_dots add_cpu_dots

#endif
