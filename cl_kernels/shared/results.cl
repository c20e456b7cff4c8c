// Vectors of N0 neighbouring results, and of the terms that the epilogue adds to them: their loads
// and stores, in any storage type and at ragged edges.
//
// Options: INTEGER; OUT_TYPE, OUT_PLANES and OUT_ALIGNED describe the output. UNIT_COLUMNS says that
// the output, and each term that varies along a row, is contiguous along it.

#if INTEGER
// Integers wrap, so terms that cancel may overflow on the way. Floats travel as their bits.
#define RESULT_T uint
#define DEFINE_LOAD_TERM(width) DEFINE_LOAD_TERM_(width)
#define DEFINE_LOAD_TERM_(width)                                                                   \
    DEFINE_LOAD(load_integers, uint, width)                                                        \
    DEFINE_LOAD(load_floats, float, width)                                                         \
    INLINE uint##width load_term##width(source_t from, int type, bool aligned)                     \
    {                                                                                              \
        if (IS_FLOAT(type)) return as_uint##width(load_floats##width(from, type, aligned));        \
        return load_integers##width(from, type, aligned);                                          \
    }
#else
#define RESULT_T float
#define DEFINE_LOAD_TERM(width) DEFINE_LOAD(load_term, float, width)
#endif
typedef JOIN(RESULT_T, N0) result_vec;
DEFINE_LOAD_TERM()
DEFINE_LOAD_TERM(N0)

// Where the lanes [first, end) of a vector lie: lane i is `column + i`.
typedef struct { int column, first, end; } lanes_t;

INLINE bool is_whole(lanes_t lanes, view_t view)
{
    return lanes.first == 0 && lanes.end == N0 && (UNIT_COLUMNS || view.column == 1);
}

// A CPU compiles a loop over ragged lanes much faster; a GPU would put its array in memory. Mesa
// spills around the unrolled form, so there a loop picks each lane out of its registers.
#if ON_CPU || SPILLS_INDEXED_ARRAYS
#define EACH_LANE(lanes) NO_UNROLL for (int i = lanes.first; i < lanes.end; ++i)
#else
#define EACH_LANE(lanes) UNROLL for (int i = 0; i < N0; ++i) if (i >= lanes.first && i < lanes.end)
#endif

INLINE RESULT_T get_lane(const RESULT_T *values, int lane)
{
    RESULT_T value = values[SPILLS_INDEXED_ARRAYS ? 0 : lane];
    if (SPILLS_INDEXED_ARRAYS) UNROLL for (int i = 1; i < N0; ++i) value = i == lane ? values[i] : value;
    return value;
}

INLINE void set_lane(RESULT_T *values, int lane, RESULT_T value)
{
    if (!SPILLS_INDEXED_ARRAYS) values[lane] = value;
    else UNROLL for (int i = 0; i < N0; ++i) values[i] = i == lane ? value : values[i];
}

INLINE result_vec load_terms(source_t data, int type, view_t view, bool planes, int row, lanes_t lanes)
{
    const int start = plane_offset(view, planes, row) + lanes.column * (UNIT_COLUMNS ? 1 : view.column);
    if (is_whole(lanes, view)) return JOIN(load_term, N0)(AT(data, type, start), type, false);
    if (!UNIT_COLUMNS && view.column == 0) return load_term(AT(data, type, start), type, false);
    RESULT_T terms[N0];
    vstore_vec((result_vec)0, 0, terms);
    EACH_LANE(lanes) set_lane(terms, i, load_term(AT(data, type, start + i * view.column), type, false));
    return vload_vec(0, terms);
}

// bfloat16 rounds to nearest even, and a NaN must not carry into the sign.
#define DEFINE_STORE(width) DEFINE_STORE_(width)
#define DEFINE_STORE_(width)                                                                       \
    INLINE void store##width(JOIN(RESULT_T, width) result, target_t to, bool aligned)              \
    {                                                                                              \
        const float##width x = as_float##width(result);                                            \
        const uint##width bits = as_uint##width(result), odd = (bits >> 16) & 1;                   \
        const uint##width brain = x == x ? (bits + 0x7FFF + odd) >> 16 : (uint##width)0x7FC0;      \
        if (OUT_TYPE == F32) { WRITE(float, width, x, to, aligned); }                              \
        else if (OUT_TYPE == BITS32) { WRITE(uint, width, bits, to, aligned); }                    \
        else if (OUT_TYPE == BITS8) { WRITE(uchar, width, convert_uchar##width(bits), to, aligned); } \
        else if (OUT_TYPE == BF16) { WRITE(ushort, width, convert_ushort##width(brain), to, aligned); } \
        else if (aligned) ALIGNED_TO_HALVES##width(x, 0, (__global half *)to);                     \
        else vstore_half##width##_rte(x, 0, (__global half *)to);                                  \
    }
#define ALIGNED_TO_HALVES vstore_half_rte
#define ALIGNED_TO_HALVES2 vstorea_half2_rte
#define ALIGNED_TO_HALVES3 vstore_half3_rte
#define ALIGNED_TO_HALVES4 vstorea_half4_rte
#define ALIGNED_TO_HALVES8 vstorea_half8_rte
#define ALIGNED_TO_HALVES16(x, index, to) vstorea_half8_rte(x.lo, 0, to), vstorea_half8_rte(x.hi, 1, to)
DEFINE_STORE()
DEFINE_STORE(N0)

// The lanes of the vector at `start` that lie in the matrix and at or after `column`.
INLINE lanes_t lanes_from(problem_t p, int start, int column)
{
    return (lanes_t){start, column - start, min(N0, p.n - start)};
}

INLINE void store_results(problem_t p, target_t out, result_vec x, int row, lanes_t lanes)
{
    const int start = plane_offset(p.out, OUT_PLANES, row) + lanes.column * (UNIT_COLUMNS ? 1 : p.out.column);
    if (is_whole(lanes, p.out)) {
        JOIN(store, N0)(x, AT(out, OUT_TYPE, start), OUT_ALIGNED);
        return;
    }
    RESULT_T results[N0];
    vstore_vec(x, 0, results);
#if ON_CPU
    // Four runs at most. LLVM would turn the loop below into a scatter, at twice a small product's time.
    if (size_of(OUT_TYPE) == 4 && p.out.column == 1 && lanes.end - lanes.first < 16) {
        int i = lanes.first;
#define STORE_RUN(width)                                                                           \
        if (width + 0 <= N0 && i + max(width + 0, 1) <= lanes.end) {                               \
            LOOSE(__global, JOIN(RESULT_T, width), AT(out, OUT_TYPE, start + i)) =             \
                LOOSE(__private, JOIN(RESULT_T, width), results + i);                              \
            i += max(width + 0, 1);                                                                \
        }
        STORE_RUN(8) STORE_RUN(4) STORE_RUN(2) STORE_RUN()
        return;
    }
#endif
    EACH_LANE(lanes) store(get_lane(results, i), AT(out, OUT_TYPE, start + i * p.out.column), false);
}
