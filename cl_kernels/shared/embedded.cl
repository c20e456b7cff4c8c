// Put before every program on the embedded PoCL. Its compiler takes a Zen 4 for a Zen 3 but links
// the AVX-512 library. A call that passes a 512-bit vector then crashes, and one that returns such
// a vector loses its upper half. So the built-in functions that do either are defined here.

#ifdef __znver3__
#define BUILT_IN __attribute__((overloadable, always_inline))
#define BY_HALVES(name) BUILT_IN float16 name(float16 x) { return (float16)(name(x.lo), name(x.hi)); }
BY_HALVES(fabs) BY_HALVES(rint) BY_HALVES(sqrt) BY_HALVES(tanh) BY_HALVES(log1p) BY_HALVES(expm1)
BUILT_IN float16 clamp(float16 x, float a, float b) { return (float16)(clamp(x.lo, a, b), clamp(x.hi, a, b)); }
BUILT_IN float16 max(float16 x, float16 y) { return (float16)(max(x.lo, y.lo), max(x.hi, y.hi)); }
BUILT_IN int any(int16 x) { return any(x.lo | x.hi); }

#define CONVERT(to, from) BUILT_IN to##16 convert_##to##16(from##16 x) { return __builtin_convertvector(x, to##16); }
#define STORE(name, from, to)                                                                      \
    BUILT_IN void name(16)(from##16 x, size_t i, to *p) { name(8)(x.lo, 2 * i, p); name(8)(x.hi, 2 * i + 1, p); }
#define PLAINLY(width) vstore##width
#define AS_HALVES(width) vstore_half##width##_rte
#define AS_ALIGNED_HALVES(width) vstorea_half##width##_rte
#define FOR_TYPE(type)                                                                             \
    CONVERT(float, type) CONVERT(int, type) CONVERT(uint, type) CONVERT(ushort, type)              \
    CONVERT(char, type) CONVERT(uchar, type) STORE(PLAINLY, type, __global type)                   \
    STORE(PLAINLY, type, __local type) STORE(PLAINLY, type, __private type)
FOR_TYPE(float) FOR_TYPE(int) FOR_TYPE(uint)
STORE(AS_HALVES, float, __global half) STORE(AS_ALIGNED_HALVES, float, __global half)

#define LOAD(name, to, from)                                                                       \
    BUILT_IN to##16 name##16(size_t i, const from *p) { return (to##16)(name##8(2 * i, p), name##8(2 * i + 1, p)); }
#define TO_TYPE(type)                                                                              \
    CONVERT(type, char) CONVERT(type, uchar) CONVERT(type, short) CONVERT(type, ushort)            \
    LOAD(vload, type, __global type) LOAD(vload, type, __local type) LOAD(vload, type, __private type)
TO_TYPE(float) TO_TYPE(int) TO_TYPE(uint)
LOAD(vload_half, float, __global half) LOAD(vloada_half, float, __global half)
#undef LOAD
#undef CONVERT
#undef STORE
#endif
