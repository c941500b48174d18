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
#define LINE_FLOATS ((size_t)16)    /* In a cache line. */
#define L1_FLOATS ((size_t)4 << 10) /* Half of the first-level cache. */
#define UNROLLED(i, count)                                                                         \
    UNROLL(10)                                                                                     \
    for (size_t i = 0; (i) < (count); (i)++)

typedef float four_floats __attribute__((vector_size(16)));

/* A vector at any float's address. With memcpy the compiler would move it as integers, and then
 * keep a tile's sums on the stack. */
typedef vector stored_vector __attribute__((aligned(4), may_alias));

INLINE vector load_vector(const float *from)
{
    return *(const stored_vector *)from;
}

INLINE void store_vector(float *to, vector stored)
{
    *(stored_vector *)to = stored;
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

/* A product of some rows of a and some panels of one width, which goes tile by tile. */
typedef struct {
    kernel_matrix a;
    size_t m;            /* The rows of a and of c. */
    size_t depth;        /* The columns of a, and the rows of each panel. */
    const float *panels; /* The first panel. */
    size_t panel_count;  /* Their columns lie side by side in c. */
    size_t panel_step;   /* Floats from one panel to the next. */
    size_t b_step;       /* Floats from one row of a panel to the next. */
    float *c;
    size_t c_step; /* Floats from one row of c to the next. */
    bool adds;     /* The sums go on from what c holds. */
} tiling;

/* Hides a pointer from the compiler, which would otherwise keep every address that derives from it
 * in a register of its own, and run out of them. */
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))

/* Computes `rows` rows of c, each of `vectors` vectors. `a` and `c` point at the first row. */
INLINE void multiply_tile(tiling in, const float *a, const float *panel, float *c, size_t rows,
                          size_t vectors, bool is_transposed)
{
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    const float *before = c;
    UNROLLED (i, rows) {
        KEEP_IN_REGISTER(before);
        UNROLLED (j, vectors) {
            sums[i][j] = in.adds ? load_vector(before + j * LANES) : (vector){0};
        }
        __builtin_prefetch(before + (2 * vectors - 1) * LANES, 1);
        before += in.c_step;
    }
    /* An address can add 0, 1 or 2 steps to a pointer, so there is one for every three rows. */
    const float *later_rows = a + (rows > 3 ? 3 * in.a.row_step : 0);
    if (in.depth == 0) {
        __builtin_unreachable();
    }
    UNROLL(2)
    for (size_t left = in.depth; left > 0; left--) {
        vector parts[TILE_VECTORS];
        UNROLLED (j, vectors) {
            parts[j] = load_vector(panel + j * LANES);
        }
        UNROLLED (i, rows) {
            const float factor =
                is_transposed ? a[i] : (i < 3 ? a : later_rows)[i % 3 * in.a.row_step];
            UNROLLED (j, vectors) {
                sums[i][j] = multiply_add(factor, parts[j], sums[i][j]);
            }
        }
        if (is_transposed) { /* The processor does not foresee the later strips. */
            __builtin_prefetch(a + LINE_FLOATS + TILE_ROWS, 0, 2);
        } else {
            later_rows += in.a.column_step;
            KEEP_IN_REGISTER(later_rows);
        }
        a += in.a.column_step;
        panel += in.b_step;
        KEEP_IN_REGISTER(a);
    }
    UNROLLED (i, rows) {
        KEEP_IN_REGISTER(c);
        UNROLLED (j, vectors) {
            store_vector(c + j * LANES, sums[i][j]);
        }
        c += in.c_step;
    }
}

/* Computes `count` strips of `rows` rows each, from row `first` on. */
INLINE void multiply_strips(tiling in, size_t first, size_t count, size_t rows, size_t vectors,
                            bool is_transposed)
{
    for (size_t i = first; i < first + count * rows; i += rows) {
        for (size_t j = 0; j < in.panel_count; j++) {
            multiply_tile(in, in.a.at + i * in.a.row_step, in.panels + j * in.panel_step,
                          in.c + i * in.c_step + j * vectors * LANES, rows, vectors, is_transposed);
        }
    }
}

/* Calls multiply_strips() with the tile's size as constants. */
__attribute__((noinline)) static void multiply_sized(const tiling *in, size_t first, size_t count,
                                                     size_t rows, size_t vectors)
{
    UNROLLED (i, TILE_ROWS) {
        UNROLLED (j, TILE_VECTORS) {
            if (rows == i + 1 && vectors == j + 1 && in->a.row_step == 1) {
                multiply_strips(*in, first, count, i + 1, j + 1, true);
            } else if (rows == i + 1 && vectors == j + 1) {
                multiply_strips(*in, first, count, i + 1, j + 1, false);
            }
        }
    }
}

/* The size of the next part when `left` remain. The last two share, since a small tile is slow. */
INLINE size_t next_part(size_t left, size_t most)
{
    return left <= most ? left : MIN(most, (left + 1) / 2);
}

/* How many parts next_part() gives in a row that have the size of the first. */
INLINE size_t equal_parts(size_t left, size_t most)
{
    return left < 2 * most ? 1 : left / most - (left % most > 0);
}

/* Computes every row, for panels that are `vectors` wide. */
static void multiply_tiles(const tiling *in, size_t vectors)
{
    for (size_t i = 0; i < in->m;) {
        const size_t rows = next_part(in->m - i, TILE_ROWS);
        const size_t count = equal_parts(in->m - i, TILE_ROWS);
        multiply_sized(in, i, count, rows, vectors);
        i += count * rows;
    }
}

/* For one panel that ends inside a vector. Its tiles go through whole ones. */
static void multiply_ragged(const tiling *in, size_t width)
{
    float whole[TILE_ROWS][TILE_VECTORS * LANES];
    tiling strip = *in;
    strip.c = (float *)whole;
    strip.c_step = COUNT_OF(whole[0]);
    for (size_t first = 0; first < in->m; first += TILE_ROWS) {
        const size_t rows = MIN(TILE_ROWS, in->m - first);
        float *c = in->c + first * in->c_step;
        for (size_t i = 0; in->adds && i < rows; i++) {
            memset(whole[i], 0, sizeof whole[i]);
            memcpy(whole[i], c + i * in->c_step, width * sizeof *c);
        }
        strip.a = matrix_from(in->a, first, 0);
        multiply_sized(&strip, 0, 1, rows, width / LANES + 1);
        for (size_t i = 0; i < rows; i++) {
            if (width == 1) { /* A call to memcpy would take longer than the product. */
                c[i * in->c_step] = whole[i][0];
            } else {
                memcpy(c + i * in->c_step, whole[i], width * sizeof *c);
            }
        }
    }
}

typedef struct {
    size_t m;
    size_t depth;
    size_t width;
    size_t c_step;
    bool adds;
} block_sizes;

/* Whether b can serve as its own panels, because copying it would cost more than it saves. */
INLINE bool is_read_in_place(kernel_matrix b, block_sizes of)
{
    const bool is_small = b.row_step <= TILE_VECTORS * LANES || of.depth * b.row_step <= L1_FLOATS;
    return b.column_step == 1 && (is_small || of.m <= 3 * TILE_ROWS);
}

static void multiply_block(kernel_matrix a, kernel_matrix b, float *c, block_sizes of)
{
    _Alignas(64) float block[BLOCK_FLOATS];
    for (size_t j = 0; j < of.width;) {
        const size_t left = (of.width - j + LANES - 1) / LANES;
        const size_t vectors = next_part(left, TILE_VECTORS);
        const size_t width = MIN(of.width - j, vectors * LANES);
        const bool is_in_place = width % LANES == 0 && is_read_in_place(b, of);
        const tiling part = {.a = a,
                             .m = of.m,
                             .depth = of.depth,
                             .panels = is_in_place ? b.at + j : block,
                             .panel_count =
                                 MIN(equal_parts(left, TILE_VECTORS), (of.width - j) / width),
                             .panel_step = is_in_place ? width : width * of.depth,
                             .b_step = is_in_place ? b.row_step : vectors * LANES,
                             .c = c + j,
                             .c_step = of.c_step,
                             .adds = of.adds};
        for (size_t i = 0; !is_in_place && i < part.panel_count; i++) {
            pack_panel(block + i * part.panel_step, matrix_from(b, 0, j + i * width), of.depth,
                       width);
        }
        if (width % LANES == 0) {
            multiply_tiles(&part, vectors);
        } else {
            multiply_ragged(&part, width);
        }
        j += part.panel_count * width;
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

/* Divides b into blocks that fit the cache. */
static void multiply_blocks(kernel_matrix a, kernel_matrix b, float *c, block_sizes of)
{
    if (of.depth * (of.width + LANES - 1) <= BLOCK_FLOATS) { /* The divisions would be felt. */
        multiply_block(a, b, c, of);
        return;
    }
    const size_t vectors = (of.width + LANES - 1) / LANES;
    const size_t depth = even_part(of.depth, MAX(LEAST_DEPTH, BLOCK_FLOATS / LANES / vectors));
    const size_t width = even_part(vectors, BLOCK_FLOATS / LANES / depth) * LANES;
    for (size_t j = 0; j < of.width; j += width) {
        for (size_t p = 0; p < of.depth; p += depth) {
            multiply_block(matrix_from(a, 0, p), matrix_from(b, p, j), c + j,
                           (block_sizes){.m = of.m,
                                         .depth = MIN(depth, of.depth - p),
                                         .width = MIN(width, of.width - j),
                                         .c_step = of.c_step,
                                         .adds = of.adds || p > 0});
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
    } else if (n == 1 && step == 1 && m >= LANES) {
        multiply_blocks(flipped(b), flipped(a), c, (block_sizes){1, k, m, m, adds});
    } else {
        multiply_blocks(a, b, c, (block_sizes){m, k, n, step, adds});
    }
}
#endif

#include "kernel/loops_products.h"
