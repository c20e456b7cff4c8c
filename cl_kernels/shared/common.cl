// Types and memory access shared by every kernel. OpenCL C 1.2.
//
// The host joins the files a program needs and specialises them with -D options. Block sizes and
// types are options; shapes, strides and scalars arrive at run time in one problem_t. Indices are
// 32-bit element counts, which the host guards. No function changes a struct that it was passed,
// since Mesa 22.3 passes it by reference.
//
// Options: VALUE_T, the type operands are widened to; SUM_T, the accumulator; N0, the vector width;
// ON_CPU; NEEDS_FP16, to use half arithmetic.
// Every program also gets the fields of KernelQuirks, in capitals: see clgemm/device/quirks.py.

#if NEEDS_FP16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#elif !defined(NEEDS_FP16)
#define NEEDS_FP16 0
#endif

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
// Mesa inlines every function in a late pass. Forced to inline earlier, its Adreno compiler leaves
// structs in memory.
#if INLINES_LATE
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Debian 12's PoCL builds its library for Arm with these features and kernels without, and then
// cannot inline any built-in function.
#if ON_ARM64
#define __kernel __attribute__((target("v8a,outline-atomics"))) __kernel
#endif

// A CPU kernel whose work-item is a whole loop nest. The group size keeps Intel's compiler from
// vectorizing across work-items, which takes it minutes.
#define ONE_ITEM_KERNEL __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16))) __kernel void

// Into a CPU's second cache. Any address is safe. OpenCL's own prefetch() does nothing on PoCL.
#if X86_BITS || ON_ARM64
#define PREFETCH(pointer) __builtin_prefetch((const void *)(size_t)(pointer), 0, 2)
#else
#define PREFETCH(pointer) ((void)0)
#endif

// Storage types. The last three are moved as bits: BITS32 is also four int8 values along K.
enum { F32, F16, BF16, BITS32, BITS16, BITS8 };
#define IS_FLOAT(type) ((type) <= BF16)

typedef VALUE_T value_t;
typedef SUM_T sum_t;
typedef JOIN(VALUE_T, N0) value_vec;
typedef JOIN(SUM_T, N0) sum_vec;
typedef JOIN(float, N0) float_vec;
typedef __global const uchar *source_t;
typedef __global uchar *target_t;

INLINE int size_of(int type)
{
    return type == F32 || type == BITS32 ? 4 : type == BITS8 ? 1 : 2;
}

// Mesa folds a pointer's steps into one sum, which it recomputes in the innermost loop. An address
// that is added as an integer stays as written. A body that sets WALKS only steps its pointers in
// its loop, and spills less with the plain form.
#if FOLDS_POINTER_STEPS && !WALKS
#define AT(pointer, type, index) ((__global uchar *)((size_t)(pointer) + (ptrdiff_t)(index) * size_of(type)))
#else
#define AT(pointer, type, index)                                                                   \
    (size_of(type) == 4 ? (__global uchar *)((__global uint *)(pointer) + (index))                 \
     : size_of(type) == 2 ? (__global uchar *)((__global ushort *)(pointer) + (index))             \
                          : (__global uchar *)(pointer) + (index))
#endif

// Scalars under the names of vectors, so that one definition serves every width.
#define vload(index, pointer) (pointer)[index]
#define vstore(value, index, pointer) ((pointer)[index] = (value))

// NVIDIA splits vloadn into scalar loads, so the host says when a vector's address is aligned.
// PoCL does too and then rejoins them badly, but a CPU can read a vector at any address.
#define LOOSE(space, type, pointer) ((space struct __attribute__((packed)) { type whole; } *)(pointer))->whole
#if ON_CPU
#define VECTOR(type, width, pointer) LOOSE(__global, type##width, pointer)
#define IS_VECTOR(width, aligned) (width + 0 != 3)
#else
// No GPU moves more than 16 bytes at once, and a buffer over NumPy's memory is aligned to no more.
#define VECTOR(type, width, pointer)                                                               \
    ((__global struct __attribute__((packed, aligned(sizeof(type##width) < 16 ? sizeof(type##width) : 16))) { type##width whole; } *)(pointer))->whole
#define IS_VECTOR(width, aligned) (aligned)
#endif
#define READ(type, width, pointer, aligned)                                                        \
    (IS_VECTOR(width, aligned) ? VECTOR(type, width, pointer) : vload##width(0, (__global const type *)(pointer)))
#define WRITE(type, width, value, pointer, aligned)                                                \
    if (IS_VECTOR(width, aligned)) VECTOR(type, width, pointer) = (value);                         \
    else vstore##width(value, 0, (__global type *)(pointer))

#if NEEDS_FP16
#define READ_HALF(to, width, pointer, aligned) convert_##to##width(READ(half, width, pointer, aligned))
#else
#define READ_HALF(to, width, pointer, aligned)                                                     \
    convert_##to##width((aligned) ? ALIGNED_HALVES##width(0, (__global const half *)(pointer))     \
                                  : vload_half##width(0, (__global const half *)(pointer)))
#define ALIGNED_HALVES vload_half
#define ALIGNED_HALVES2 vloada_half2
#define ALIGNED_HALVES3 vload_half3
#define ALIGNED_HALVES4 vloada_half4
#define ALIGNED_HALVES8 vloada_half8
#define ALIGNED_HALVES16(index, from) (float16)(vloada_half8(0, from), vloada_half8(1, from))
#endif

// Defines name<width>: reads neighbouring elements of any storage type and widens them to `to`.
#define DEFINE_LOAD(name, to, width) DEFINE_LOAD_(name, to, width)
#define DEFINE_LOAD_(name, to, width)                                                              \
    INLINE to##width name##width(source_t from, int type, bool aligned)                            \
    {                                                                                              \
        if (type == F32) return convert_##to##width(READ(float, width, from, aligned));            \
        if (type == F16) return READ_HALF(to, width, from, aligned);                               \
        if (type == BF16)                                                                          \
            return convert_##to##width(                                                            \
                as_float##width(convert_uint##width(READ(ushort, width, from, aligned)) << 16));   \
        if (type == BITS32) return convert_##to##width(READ(uint, width, from, aligned));          \
        if (type == BITS16) return convert_##to##width(READ(ushort, width, from, aligned));        \
        return convert_##to##width(READ(uchar, width, from, aligned));                             \
    }
DEFINE_LOAD(load, VALUE_T, )
DEFINE_LOAD(load, VALUE_T, 2)
DEFINE_LOAD(load, VALUE_T, 3)
DEFINE_LOAD(load, VALUE_T, 4)
DEFINE_LOAD(load_plainly, VALUE_T, 8)
DEFINE_LOAD(load, VALUE_T, 16)

INLINE JOIN(VALUE_T, 8) widen_halves(uint4 bits)
{
#if NEEDS_FP16
    return JOIN(convert_, JOIN(VALUE_T, 8))(as_half8(bits));
#else
    return JOIN(convert_, JOIN(VALUE_T, 8))(vload_half8(0, (const half *)&bits));
#endif
}

// Mesa's Adreno compiler loads four elements at most, so eight halves are read as four words.
INLINE JOIN(VALUE_T, 8) load8(source_t from, int type, bool aligned)
{
    if (LOADS_FOUR_ELEMENTS && NEEDS_FP16 && type == F16 && aligned) return widen_halves(READ(uint, 4, from, true));
    return load_plainly8(from, type, aligned);
}

#define load_vec JOIN(load, N0)
#define vload_vec JOIN(vload, N0)
#define vstore_vec JOIN(vstore, N0)

INLINE int plane_offset(view_t view, bool planes, int row)
{
    return planes ? row / view.plane_rows * view.plane + row % view.plane_rows * view.row
                  : row * view.row;
}

INLINE int batch_offset(view_t view, int outer, int inner)
{
    return view.offset + outer * view.outer + inner * view.inner;
}
