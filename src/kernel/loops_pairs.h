/* The matrix product with factors rounded to bfloat16, and sums that stay floats. Part of loops.h.
 *
 * Two factors that follow each other in a sum share the place of one float, and multiply_add() adds
 * both their products. So this is the usual product, of matrices half as deep. */

#define FACTORS ((size_t)2) /* In the place of one float. */
#define PAIRED_FLOATS(pairs) ((pairs) + LANES)
#define PAIRS_AT_ONCE ((size_t)64)
#define ROWS_AT_ONCE ((size_t)256)
#define COLUMNS_AT_ONCE ((size_t)448)

/* Pairs the neighbours in each row of from[rows][depth], and may write a vector past the end. The
 * result lies the way that `from` does, so that both loops run along memory. */
static kernel_matrix pair_up(float *restrict to, kernel_matrix from, size_t rows, size_t depth)
{
    assert(from.row_step == 1 || from.column_step == 1);
    const size_t pairs = (depth + 1) / 2;
    for (size_t i = 0; from.column_step == 1 && i < rows; i++) {
        const float *row = matrix_from(from, i, 0).at;
        for (size_t p = 0; p < depth; p += (size_t)2 * LANES) {
            const vector next =
                p + LANES < depth ? load_some(row + p + LANES, depth - p - LANES) : (vector){0};
            store_vector(to + i * pairs + p / 2, pair_along(load_some(row + p, depth - p), next));
        }
    }
    for (size_t p = 0; from.column_step != 1 && p < depth; p += 2) {
        const float *column = matrix_from(from, 0, p).at;
        for (size_t i = 0; i < rows; i += LANES) {
            const vector next =
                p + 1 < depth ? load_some(column + from.column_step + i, rows - i) : (vector){0};
            store_vector(to + p / 2 * rows + i, pair_across(load_some(column + i, rows - i), next));
        }
    }
    return from.column_step == 1 ? (kernel_matrix){to, pairs, 1} : (kernel_matrix){to, 1, rows};
}

static void multiply_any(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                         size_t k, size_t n, bool adds)
{
    _Alignas(64) float left[PAIRED_FLOATS(ROWS_AT_ONCE * PAIRS_AT_ONCE)];
    _Alignas(64) float right[PAIRED_FLOATS(PAIRS_AT_ONCE * COLUMNS_AT_ONCE)];
    if (k == 0 || n == 0) {
        memset(c, 0, adds ? 0 : m * n * sizeof *c);
        return;
    }
    const size_t depth = 2 * even_part((k + 1) / 2, PAIRS_AT_ONCE);
    const size_t width = LANES * even_part((n + LANES - 1) / LANES, COLUMNS_AT_ONCE / LANES);
    for (size_t p = 0; p < k; p += depth) {
        const size_t deep = MIN(depth, k - p);
        for (size_t j = 0; j < n; j += width) {
            block_sizes of = {0, (deep + 1) / 2, MIN(width, n - j), step, adds || p > 0};
            const kernel_matrix columns =
                pair_up(right, flipped(matrix_from(b, p, j)), of.width, deep);
            for (size_t i = 0; i < m; i += ROWS_AT_ONCE) {
                of.m = MIN(ROWS_AT_ONCE, m - i);
                multiply_block(pair_up(left, matrix_from(a, i, p), of.m, deep), flipped(columns),
                               c + i * step + j, of);
            }
        }
    }
}
