/* The matrix product where most of a is zero, as it is after a rectifier. Part of loops.h.
 *
 * A panel of b stays in the first-level cache. A row of a adds only those of the panel's rows that
 * it has a factor for, in order, so its sums are those of the full product. */

#define SPARSE_DEPTH ((size_t)48)
#define SPARSE_ROWS ((size_t)512)
#define LEAST_VECTORS ((size_t)5) /* With fewer, each sum would wait for its last addition. */
#define MOST_VECTORS (2 * LEAST_VECTORS)

/* By its bits, since a pair of factors may look like a subnormal, which compares as zero. */
INLINE bool is_nonzero(const float *at)
{
    uint32_t bits;
    memcpy(&bits, at, sizeof bits);
    return bits != 0;
}

/* Sets a bit of marks[i] for each element of a[i] that is not zero. */
static void mark_factors(kernel_matrix a, size_t m, size_t depth, uint64_t *restrict marks)
{
    const size_t whole = a.column_step == 1 ? depth - depth % LANES : 0;
    for (size_t i = 0; i < m; i++) {
        marks[i] = 0;
        for (size_t p = 0; p < whole; p += LANES) {
            marks[i] |= nonzero_bits(load_vector(a.at + i * a.row_step + p)) << p;
        }
    }
    for (size_t p = whole; p < depth; p++) {
        const float *column = matrix_from(a, 0, p).at;
        const uint64_t bit = UINT64_C(1) << p;
        for (size_t i = 0; a.row_step == 1 && i < m; i++) {
            marks[i] |= is_nonzero(column + i) ? bit : 0;
        }
        for (size_t i = 0; a.row_step != 1 && i < m; i++) {
            marks[i] |= is_nonzero(column + i * a.row_step) ? bit : 0;
        }
    }
}

/* The cache lines of the panel that comes next: some runs of floats, a step apart. */
typedef struct {
    const float *run;
    size_t runs;
    size_t floats;
    size_t step;
    size_t done; /* Of this run. */
} lookahead;

INLINE lookahead lookahead_of(kernel_matrix b, size_t depth, size_t width)
{
    return b.column_step == 1 ? (lookahead){b.at, depth, width, b.row_step, 0}
                              : (lookahead){b.at, width, depth, b.column_step, 0};
}

INLINE void prefetch_line(lookahead *next)
{
    if (next->runs > 0) {
        __builtin_prefetch(next->run + next->done, 0, 2);
        next->done += 16;
        if (next->done > next->floats) {
            *next =
                (lookahead){next->run + next->step, next->runs - 1, next->floats, next->step, 0};
        }
    }
}

typedef struct {
    kernel_matrix a;
    const uint64_t *marks;
    size_t m;
    size_t c_step;
    bool adds;
    lookahead next;
} marked_rows;

INLINE void multiply_marked(marked_rows in, const float *panel, float *c, size_t vectors)
{
    for (size_t i = 0; i < in.m; i++, c += in.c_step, in.a.at += in.a.row_step) {
        vector sums[MOST_VECTORS];
        UNROLLED (line, 2 * FACTORS) {
            prefetch_line(&in.next);
        }
        UNROLLED (j, vectors) {
            __builtin_prefetch(c + 2 * in.c_step + j * LANES, 1);
            sums[j] = in.adds ? load_vector(c + j * LANES) : (vector){0};
        }
        for (size_t p = 0; in.a.column_step == 1 && p < SPARSE_DEPTH; p += 16) {
            __builtin_prefetch(in.a.at + 2 * in.a.row_step + p);
        }
        for (uint64_t left = in.marks[i]; left != 0; left &= left - 1) {
            const size_t p = (size_t)__builtin_ctzll(left);
            const float factor = in.a.at[p * in.a.column_step];
            const float *row = panel + p * vectors * LANES;
            __asm__("" : "+r"(row)); /* An index would cost each load a cycle. */
            UNROLLED (j, vectors) {
                sums[j] = multiply_add(factor, load_vector(row + j * LANES), sums[j]);
            }
        }
        UNROLLED (j, vectors) {
            store_vector(c + j * LANES, sums[j]);
        }
    }
}

__attribute__((noinline)) static void
multiply_marked_panel(const marked_rows *in, const float *panel, float *c, size_t vectors)
{
    UNROLL(8)
    for (size_t known = LEAST_VECTORS; known <= MOST_VECTORS; known++) {
        if (vectors == known) {
            multiply_marked(*in, panel, c, known);
        }
    }
}

static void multiply_sparse(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k,
                            size_t n)
{
    if (n % LANES != 0 || n < LEAST_VECTORS * LANES || k < SPARSE_DEPTH || m < SPARSE_DEPTH) {
        multiply(a, b, c, m, k, n);
        return;
    }
    _Alignas(64) float panel[SPARSE_DEPTH * MOST_VECTORS * LANES];
    uint64_t marks[SPARSE_ROWS];
    _Alignas(64) float left[PAIRED_FLOATS(SPARSE_ROWS * SPARSE_DEPTH)];
    _Alignas(64) float right[PAIRED_FLOATS(COUNT_OF(panel))];
    const size_t most = FACTORS * SPARSE_DEPTH;
    for (size_t i = 0; i < m; i += SPARSE_ROWS) {
        const size_t count = MIN(SPARSE_ROWS, m - i);
        for (size_t p = 0; p < k; p += most) {
            const size_t deep = MIN(most, k - p);
            const size_t depth = (deep + FACTORS - 1) / FACTORS;
            marked_rows rows = {
                pair_up(left, matrix_from(a, i, p), count, deep), marks, count, n, p > 0, {0}};
            mark_factors(rows.a, count, depth, marks);
            for (size_t j = 0, vectors; j < n; j += vectors * LANES) {
                vectors = even_part((n - j) / LANES, MOST_VECTORS);
                const kernel_matrix columns =
                    pair_up(right, flipped(matrix_from(b, p, j)), vectors * LANES, deep);
                pack_panel(panel, flipped(columns), depth, vectors * LANES);
                const size_t next_j = (j + vectors * LANES) % n;
                const size_t next_p = next_j == 0 ? p + deep : p;
                rows.next =
                    next_p < k ? lookahead_of(matrix_from(b, next_p, next_j), MIN(most, k - next_p),
                                              MIN(n - next_j, MOST_VECTORS * LANES))
                               : (lookahead){0};
                multiply_marked_panel(&rows, panel, c + i * n + j, vectors);
            }
        }
    }
}
