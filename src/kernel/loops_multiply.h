/* The matrix product. Part of loops.h.
 *
 * A block of b is copied, as panels a few vectors wide, to stay in the second-level cache. A strip
 * of a few rows of a then stays in the first while the panels stream by, and each tile of c in
 * registers. An element of c is one running sum in order of k, so a row's result does not depend on
 * the rows around it or on the sizes below. */
#include <string.h>

#define BLOCK_FLOATS ((size_t)56 << 10)
#define LEAST_DEPTH ((size_t)128) /* A tile's loads and stores are paid once for each block. */
#define ROW_VECTORS ((size_t)4)
#define STEPS_AT_ONCE ((size_t)4)
#define UNROLLED(i, count)                                                                         \
    UNROLL(10)                                                                                     \
    for (size_t i = 0; (i) < (count); (i)++)

typedef float four_floats __attribute__((vector_size(16)));

INLINE vector load_vector(const float *from)
{
    vector loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

INLINE void store_vector(float *to, vector stored)
{
    memcpy(to, &stored, sizeof stored);
}

INLINE kernel_matrix matrix_from(kernel_matrix whole, size_t row, size_t column)
{
    whole.at += row * whole.row_step + column * whole.column_step;
    return whole;
}

INLINE kernel_matrix flipped(kernel_matrix from)
{
    return (kernel_matrix){from.at, from.column_step, from.row_step};
}

INLINE void transpose_four(float *to, size_t to_step, const float *from, size_t from_step)
{
    four_floats in[4];
    UNROLLED (i, 4) {
        memcpy(&in[i], from + i * from_step, sizeof *in);
    }
    const four_floats mixed[4] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                                  __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
                                  __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                                  __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
    UNROLLED (i, 2) {
        const four_floats low = __builtin_shufflevector(mixed[2 * i], mixed[2 * i + 1], 0, 1, 4, 5);
        const four_floats high =
            __builtin_shufflevector(mixed[2 * i], mixed[2 * i + 1], 2, 3, 6, 7);
        memcpy(to + 2 * i * to_step, &low, sizeof low);
        memcpy(to + (2 * i + 1) * to_step, &high, sizeof high);
    }
}

/* Fills panel[depth][width], with zeros up to a whole number of vectors. */
static void pack_panel(float *restrict panel, kernel_matrix b, size_t depth, size_t width)
{
    const size_t step = (width + LANES - 1) / LANES * LANES;
    size_t done = 0;
    if (width < step) {
        memset(panel, 0, depth * step * sizeof *panel);
    } else if (b.column_step == 1) {
        for (; done < depth; done++) {
            for (size_t j = 0; j < step; j += LANES) {
                store_vector(panel + done * step + j, load_vector(matrix_from(b, done, j).at));
                __asm__(""); /* Keeps this from becoming a call to memcpy. */
            }
        }
    } else if (b.row_step == 1) {
        done = depth - depth % 4;
        for (size_t j = 0; j < step; j += LANES) {
            for (size_t p = 0; p < done; p += 4) {
                UNROLLED (i, LANES / 4) {
                    transpose_four(panel + p * step + j + 4 * i, step,
                                   matrix_from(b, p, j + 4 * i).at, b.column_step);
                }
            }
        }
    }
    for (size_t p = done; p < depth; p++) {
        for (size_t j = 0; j < width; j++) {
            panel[p * step + j] = *matrix_from(b, p, j).at;
        }
    }
}

/* Some rows of a, and where their products go. */
typedef struct {
    kernel_matrix a;
    size_t rows; /* If fewer than a tile's, the last is done again. */
    size_t depth;
    bool adds;
    const float *ahead; /* What the next strip will read: a place for each step of the depth. */
    size_t ahead_step;
} strip;

typedef struct {
    const float *a_rows[TILE_ROWS];
    vector sums[TILE_ROWS][TILE_VECTORS];
} tile;

INLINE void tile_step(tile *self, size_t at, const float *panel, size_t vectors)
{
    vector parts[TILE_VECTORS];
    UNROLLED (j, vectors) {
        parts[j] = load_vector(panel + j * LANES);
    }
    UNROLLED (i, TILE_ROWS) {
        UNROLLED (j, vectors) {
            self->sums[i][j] = multiply_add(self->a_rows[i][at], parts[j], self->sums[i][j]);
        }
    }
}

INLINE void multiply_tile(const strip *in, const float *panel, float *c, size_t c_step,
                          size_t vectors)
{
    tile held;
    UNROLLED (i, TILE_ROWS) {
        const size_t row = MIN(i, in->rows - 1);
        held.a_rows[i] = in->a.at + row * in->a.row_step;
        UNROLLED (j, vectors) {
            __builtin_prefetch(c + row * c_step + (vectors + j) * LANES, 1);
            held.sums[i][j] = in->adds ? load_vector(c + row * c_step + j * LANES) : (vector){0};
        }
    }
    size_t left = in->depth;
    for (; in->a.column_step == 1 && left >= STEPS_AT_ONCE; left -= STEPS_AT_ONCE) {
        UNROLLED (p, STEPS_AT_ONCE) {
            tile_step(&held, p, panel + p * vectors * LANES, vectors);
        }
        panel += STEPS_AT_ONCE * vectors * LANES;
        UNROLLED (i, TILE_ROWS) {
            held.a_rows[i] += STEPS_AT_ONCE;
            __asm__("" : "+r"(held.a_rows[i])); /* A shared index would cost each load a cycle. */
        }
    }
    const float *ahead = in->ahead;
    UNROLL(2)
    for (size_t at = 0; left > 0; left--, at += in->a.column_step, panel += vectors * LANES) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += in->ahead_step;
        tile_step(&held, at, panel, vectors);
    }
    UNROLLED (i, TILE_ROWS) {
        UNROLLED (j, vectors) {
            store_vector(c + MIN(i, in->rows - 1) * c_step + j * LANES, held.sums[i][j]);
        }
    }
}

__attribute__((noinline)) static void multiply_vectors(const strip *in, const float *panel,
                                                       float *c, size_t c_step, size_t vectors)
{
    UNROLL(4)
    for (size_t known = 1; known <= TILE_VECTORS; known++) {
        if (vectors == known) {
            multiply_tile(in, panel, c, c_step, known);
        }
    }
}

/* A tile that ends inside a vector goes through a whole one. */
static void multiply_panel(const strip *in, const float *panel, float *c, size_t c_step,
                           size_t width)
{
    if (width % LANES == 0) {
        multiply_vectors(in, panel, c, c_step, width / LANES);
        return;
    }
    float whole[TILE_ROWS][TILE_VECTORS * LANES];
    for (size_t i = 0; in->adds && i < in->rows; i++) {
        memset(whole[i], 0, sizeof whole[i]);
        memcpy(whole[i], c + i * c_step, width * sizeof *c);
    }
    multiply_vectors(in, panel, (float *)whole, COUNT_OF(whole[0]), width / LANES + 1);
    for (size_t i = 0; i < in->rows; i++) {
        if (width == 1) { /* A call to memcpy would take longer than the product. */
            c[i * c_step] = whole[i][0];
        } else {
            memcpy(c + i * c_step, whole[i], width * sizeof *c);
        }
    }
}

/* The width of the next panel. The last two share what is left, since a narrow tile is slow. */
INLINE size_t panel_width(size_t left)
{
    const size_t vectors = (left + LANES - 1) / LANES;
    return vectors <= TILE_VECTORS ? left : MIN(TILE_VECTORS, (vectors + 1) / 2) * LANES;
}

typedef struct {
    size_t m;
    size_t depth;
    size_t width;
    size_t c_step;
    bool adds;
} block_sizes;

static void multiply_block(kernel_matrix a, kernel_matrix b, float *c, block_sizes of)
{
    _Alignas(64) float block[BLOCK_FLOATS];
    const bool is_panel = b.column_step == 1 && b.row_step == of.width && of.width % LANES == 0 &&
                          of.width <= TILE_VECTORS * LANES && (uintptr_t)b.at % sizeof(vector) == 0;
    const float *panels = is_panel ? b.at : block;
    for (size_t j = 0; !is_panel && j < of.width; j += panel_width(of.width - j)) {
        pack_panel(block + j * of.depth, matrix_from(b, 0, j), of.depth, panel_width(of.width - j));
    }
    for (size_t i = 0; i < of.m; i += TILE_ROWS) {
        strip rows = {matrix_from(a, i, 0), MIN(TILE_ROWS, of.m - i), of.depth, of.adds, a.at, 0};
        if (a.row_step == 1 && i + 16 + TILE_ROWS < of.m) {
            rows.ahead = matrix_from(a, i + 16 + TILE_ROWS, 0).at;
            rows.ahead_step = a.column_step;
        }
        for (size_t j = 0; j < of.width; j += panel_width(of.width - j)) {
            multiply_panel(&rows, panels + j * of.depth, c + i * of.c_step + j, of.c_step,
                           panel_width(of.width - j));
        }
    }
}

/* The size of each of the fewest equal parts that are at most `most`. */
INLINE size_t even_part(size_t whole, size_t most)
{
    const size_t parts = (whole + most - 1) / most;
    return (whole + parts - 1) / parts;
}

#ifdef KERNEL_PAIRS
#include "kernel/loops_pairs.h"
#else
/* Factors that are whole floats stay where they are. */
#define FACTORS ((size_t)1)
#define PAIRED_FLOATS(pairs) 1

INLINE kernel_matrix pair_up(const float *to, kernel_matrix from, size_t rows, size_t depth)
{
    return from;
}

/* One row uses each element of b once, so a panel would only add a copy. `n` is a multiple of
 * `vectors` * LANES. */
INLINE void multiply_row(kernel_matrix a, kernel_matrix b, float *c, size_t k, size_t n, bool adds,
                         size_t vectors)
{
    for (size_t j = 0; j < n; j += vectors * LANES) {
        vector sums[ROW_VECTORS];
        UNROLLED (i, vectors) {
            sums[i] = adds ? load_vector(c + j + i * LANES) : (vector){0};
        }
        for (size_t p = 0; p < k; p++) {
            UNROLLED (i, vectors) {
                const vector part = load_vector(b.at + p * b.row_step + j + i * LANES);
                sums[i] = multiply_add(a.at[p * a.column_step], part, sums[i]);
            }
        }
        UNROLLED (i, vectors) {
            store_vector(c + j + i * LANES, sums[i]);
        }
    }
}

static void multiply_any(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                         size_t k, size_t n, bool adds)
{
    if (k == 0 || n == 0) {
        memset(c, 0, adds ? 0 : m * n * sizeof *c);
    } else if (m == 1 && b.column_step == 1 && n % (ROW_VECTORS * LANES) == 0) {
        multiply_row(a, b, c, k, n, adds, ROW_VECTORS);
    } else if (m == 1 && b.column_step == 1 && n % ((size_t)2 * LANES) == 0) {
        multiply_row(a, b, c, k, n, adds, 2);
    } else if (n == 1 && step == 1 && a.row_step == 1 && m > 0 && m % ((size_t)2 * LANES) == 0) {
        /* A column of c would fill only one lane of a vector, so this computes it as a row. */
        multiply_row(flipped(b), flipped(a), c, k, m, adds, 2);
    } else if (k * (n + LANES - 1) <= BLOCK_FLOATS) { /* The divisions below would be felt. */
        multiply_block(a, b, c, (block_sizes){m, k, n, step, adds});
    } else {
        const size_t vectors = (n + LANES - 1) / LANES;
        const size_t depth = even_part(k, MAX(LEAST_DEPTH, BLOCK_FLOATS / LANES / vectors));
        const size_t width = even_part(vectors, BLOCK_FLOATS / LANES / depth) * LANES;
        for (size_t j = 0; j < n; j += width) {
            for (size_t p = 0; p < k; p += depth) {
                multiply_block(
                    matrix_from(a, 0, p), matrix_from(b, p, j), c + j,
                    (block_sizes){m, MIN(depth, k - p), MIN(width, n - j), step, adds || p > 0});
            }
        }
    }
}
#endif

static void multiply(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n)
{
    multiply_any(a, b, c, n, m, k, n, false);
}

static void multiply_part(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                          size_t k, size_t n)
{
    multiply_any(a, b, c, step, m, k, n, false);
}

static void multiply_part_onto(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                               size_t k, size_t n)
{
    multiply_any(a, b, c, step, m, k, n, true);
}

static void multiply_onto(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n)
{
    multiply_any(a, b, c, n, m, k, n, true);
}
