/* The matrix product. Part of loops.h.
 *
 * A panel of b, two vectors wide, is copied to fit the first-level cache. Each tile of c then stays
 * in registers while the panel streams by. An element of c is one running sum in order of k, so a
 * row's result does not depend on the rows around it or on the sizes below. */
#include <string.h>

#define PANEL_WIDTH ((size_t)2 * LANES)
#define PANEL_DEPTH ((size_t)256)
#define ROW_VECTORS ((size_t)4)

INLINE vector load_vector(const float *from)
{
    vector loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

static void pack_panel(float *restrict panel, kernel_matrix b, size_t depth, size_t width)
{
    if (width < PANEL_WIDTH) {
        memset(panel, 0, depth * PANEL_WIDTH * sizeof *panel);
    } else if (b.column_step == 1) {
        for (size_t p = 0; p < depth; p++) {
            memcpy(panel + p * PANEL_WIDTH, b.at + p * b.row_step, PANEL_WIDTH * sizeof *panel);
        }
        return;
    }
    for (size_t j = 0; j < width; j++) {
        for (size_t p = 0; p < depth; p++) {
            panel[p * PANEL_WIDTH + j] = b.at[p * b.row_step + j * b.column_step];
        }
    }
}

/* Adds to a whole tile of c, or overwrites it. Where a has too few rows, the last is read again. */
static void multiply_tile(kernel_matrix a, size_t rows, const float *panel, size_t depth, float *c,
                          size_t c_step, bool adds)
{
    const float *a_row[TILE_ROWS];
    vector sums[TILE_ROWS][2];
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        a_row[i] = a.at + MIN(i, rows - 1) * a.row_step;
        sums[i][0] = adds ? load_vector(c + i * c_step) : (vector){0};
        sums[i][1] = adds ? load_vector(c + i * c_step + LANES) : (vector){0};
    }
#pragma GCC unroll 4
    for (size_t p = 0; p < depth; p++) {
        const vector left = load_vector(panel + p * PANEL_WIDTH);
        const vector right = load_vector(panel + p * PANEL_WIDTH + LANES);
#pragma GCC unroll 8
        for (size_t i = 0; i < TILE_ROWS; i++) {
            const float factor = a_row[i][p * a.column_step];
            sums[i][0] = multiply_add(factor, left, sums[i][0]);
            sums[i][1] = multiply_add(factor, right, sums[i][1]);
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < TILE_ROWS; i++) {
        const vector left = sums[i][0];
        const vector right = sums[i][1];
        memcpy(c + i * c_step, &left, sizeof left);
        memcpy(c + i * c_step + LANES, &right, sizeof right);
    }
}

/* A tile that hangs over the edge of c goes through a whole one. */
static void multiply_edge(kernel_matrix a, size_t rows, const float *panel, size_t depth, float *c,
                          size_t c_step, size_t width, bool adds)
{
    float whole[TILE_ROWS * PANEL_WIDTH] = {0};
    for (size_t i = 0; adds && i < rows; i++) {
        memcpy(whole + i * PANEL_WIDTH, c + i * c_step, width * sizeof *c);
    }
    multiply_tile(a, rows, panel, depth, whole, PANEL_WIDTH, adds);
    for (size_t i = 0; i < rows; i++) {
        memcpy(c + i * c_step, whole + i * PANEL_WIDTH, width * sizeof *c);
    }
}

INLINE kernel_matrix matrix_from(kernel_matrix whole, size_t row, size_t column)
{
    whole.at += row * whole.row_step + column * whole.column_step;
    return whole;
}

/* One row uses each element of b once, so a panel would only add a copy. `n` is a multiple of
 * `vectors` * LANES. */
INLINE void multiply_row(kernel_matrix a, kernel_matrix b, float *c, size_t k, size_t n,
                         size_t vectors)
{
    for (size_t j = 0; j < n; j += vectors * LANES) {
        vector sums[ROW_VECTORS] = {0};
        for (size_t p = 0; p < k; p++) {
#pragma GCC unroll 4
            for (size_t i = 0; i < vectors; i++) {
                const vector part = load_vector(b.at + p * b.row_step + j + i * LANES);
                sums[i] = multiply_add(a.at[p * a.column_step], part, sums[i]);
            }
        }
        memcpy(c + j, sums, vectors * sizeof *sums);
    }
}

static void multiply(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n)
{
    if (m == 1 && b.column_step == 1 && n % (ROW_VECTORS * LANES) == 0) {
        multiply_row(a, b, c, k, n, ROW_VECTORS);
        return;
    }
    if (m == 1 && b.column_step == 1 && n % PANEL_WIDTH == 0) {
        multiply_row(a, b, c, k, n, PANEL_WIDTH / LANES);
        return;
    }
    _Alignas(64) float panel[PANEL_DEPTH * PANEL_WIDTH];
    const size_t passes = (k + PANEL_DEPTH - 1) / PANEL_DEPTH;
    if (k == 0) {
        memset(c, 0, m * n * sizeof *c);
    }
    for (size_t pass = 0; pass < passes; pass++) {
        const size_t p = k * pass / passes;
        const size_t depth = k * (pass + 1) / passes - p;
        for (size_t j = 0; j < n; j += PANEL_WIDTH) {
            const size_t width = MIN(PANEL_WIDTH, n - j);
            pack_panel(panel, matrix_from(b, p, j), depth, width);
            for (size_t i = 0; i < m; i += TILE_ROWS) {
                const size_t rows = MIN(TILE_ROWS, m - i);
                const kernel_matrix strip = matrix_from(a, i, p);
                if (rows == TILE_ROWS && width == PANEL_WIDTH) {
                    multiply_tile(strip, rows, panel, depth, c + i * n + j, n, p > 0);
                } else {
                    multiply_edge(strip, rows, panel, depth, c + i * n + j, n, width, p > 0);
                }
            }
        }
    }
}
