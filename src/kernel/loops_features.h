/* Loops between a slice's values, features and rows. Part of loops.h. */

#define VALUES_AHEAD 32

INLINE void copy_features(kernel_features in, float *weights, float *embeddings, size_t dim,
                          bool is_fm)
{
    for (size_t i = 0; i < in.count; i++) {
        const float *value = in.values + in.places[i] * (dim + 1);
        prefetch_value(in.values + in.places[MIN(i + VALUES_AHEAD, in.count - 1)] * (dim + 1), dim);
        copy_floats(embeddings + i * dim, value + 1, dim);
        weights[i] =
            is_fm && dim > 0 ? value[0] - 0.5f * dot_of(value + 1, value + 1, dim) : value[0];
    }
}

static void lookup_forward(const kernel_features *of, float *weights, float *embeddings)
{
#define LOOKUP_FORWARD(dim) copy_features(*of, weights, embeddings, dim, false)
    WITH_DIM(of->dim, LOOKUP_FORWARD);
}

static void fm_forward(const kernel_features *of, float *weights, float *embeddings)
{
#define FM_FORWARD(dim) copy_features(*of, weights, embeddings, dim, true)
    WITH_DIM(of->dim, FM_FORWARD);
}

INLINE void replace_value(float dweight, const float *restrict dembedding, float *restrict value,
                          size_t dim, bool is_fm)
{
    EACH (k, dim) {
        value[1 + k] = is_fm ? dembedding[k] - dweight * value[1 + k] : dembedding[k];
    }
    value[0] = dweight;
}

INLINE void replace_values(kernel_features in, const float *dweights, const float *dembeddings,
                           size_t dim, bool is_fm)
{
    for (size_t i = 0; i < in.count; i++) {
        replace_value(dweights[i], dembeddings + i * dim, in.values + in.places[i] * (dim + 1), dim,
                      is_fm);
    }
}

static void lookup_backward(const kernel_features *of, const float *dweights,
                            const float *dembeddings)
{
#define LOOKUP_BACKWARD(dim) replace_values(*of, dweights, dembeddings, dim, false)
    WITH_DIM(of->dim, LOOKUP_BACKWARD);
}

static void fm_backward(const kernel_features *of, const float *dweights, const float *dembeddings)
{
#define FM_BACKWARD(dim) replace_values(*of, dweights, dembeddings, dim, true)
    WITH_DIM(of->dim, FM_BACKWARD);
}

/* Runs `body` over the columns of rows and features, as many at a time as stay in registers. */
#define IN_STRIPS(body)                                                                            \
    do {                                                                                           \
        size_t at = 0;                                                                             \
        body(vector, LANES, MIN(8, 64 / LANES));                                                   \
        body(vector, LANES, 4);                                                                    \
        body(vector, LANES, 2);                                                                    \
        body(vector, LANES, 1);                                                                    \
        body(four_floats, 4, 1);                                                                   \
        body(float, 1, 1);                                                                         \
    } while (0)

#define EACH_STRIP_OF_ROW(type, lanes, count)                                                      \
    for (; at + (size_t)(count) * (lanes) <= width; at += (size_t)(count) * (lanes))               \
        for (size_t row = 0; row < cells.rows; row++)

#define EACH_CELL()                                                                                \
    for (const uint32_t *ref = cells.refs + row, *end = ref + cells.fields * cells.stride;         \
         ref < end; ref += cells.stride)

/* Asks for a later row's strip, unless the rows are so narrow that the processor foresees it. */
INLINE void prefetch_strip(const float *row, size_t step, size_t floats)
{
    if (floats > LINE_FLOATS || step > 4 * LINE_FLOATS) {
        prefetch_columns(row, step, floats);
    }
}

#define GATHER(type, lanes, count)                                                                 \
    EACH_STRIP_OF_ROW (type, lanes, count) {                                                       \
        type sums[count];                                                                          \
        prefetch_strip(rows + row * step + at, step, (size_t)(count) * (lanes));                   \
        UNROLLED (j, count) {                                                                      \
            memcpy(&sums[j], rows + row * step + at + j * (lanes), sizeof(type));                  \
        }                                                                                          \
        EACH_CELL () {                                                                             \
            UNROLLED (j, count) {                                                                  \
                type part;                                                                         \
                memcpy(&part, features + (*ref - cells.first) * width + at + j * (lanes),          \
                       sizeof part);                                                               \
                sums[j] += part;                                                                   \
            }                                                                                      \
        }                                                                                          \
        UNROLLED (j, count) {                                                                      \
            memcpy(rows + row * step + at + j * (lanes), &sums[j], sizeof(type));                  \
        }                                                                                          \
    }

#define SCATTER(type, lanes, count)                                                                \
    EACH_STRIP_OF_ROW (type, lanes, count) {                                                       \
        type parts[count];                                                                         \
        prefetch_strip(rows + row * step + at, step, (size_t)(count) * (lanes));                   \
        UNROLLED (j, count) {                                                                      \
            memcpy(&parts[j], rows + row * step + at + j * (lanes), sizeof(type));                 \
        }                                                                                          \
        EACH_CELL () {                                                                             \
            float *const feature = features + (*ref - cells.first) * width + at;                   \
            UNROLLED (j, count) {                                                                  \
                type sum;                                                                          \
                memcpy(&sum, feature + j * (lanes), sizeof sum);                                   \
                sum += parts[j];                                                                   \
                memcpy(feature + j * (lanes), &sum, sizeof sum);                                   \
            }                                                                                      \
        }                                                                                          \
    }

#define SUM_ROWS(type, lanes, count)                                                               \
    for (; at + (size_t)(count) * (lanes) <= width; at += (size_t)(count) * (lanes)) {             \
        type sums[count] = {0};                                                                    \
        for (size_t row = 0; row < rows; row++) {                                                  \
            UNROLLED (j, count) {                                                                  \
                type part;                                                                         \
                memcpy(&part, from + row * width + at + j * (lanes), sizeof part);                 \
                sums[j] += part;                                                                   \
            }                                                                                      \
        }                                                                                          \
        memcpy(sum + at, sums, sizeof sums);                                                       \
    }

static void sum_rows(float *restrict sum, const float *restrict from, size_t rows, size_t width)
{
    IN_STRIPS(SUM_ROWS);
}

/* Four rows' sums at a time, since each alone would wait for its last addition. */
static void gather_scalars(kernel_cells cells, const float *features, float *rows)
{
    size_t row = 0;
    for (; row + 4 <= cells.rows; row += 4) {
        four_floats sums;
        memcpy(&sums, rows + row, sizeof sums);
        EACH_CELL () {
            sums += (four_floats){features[ref[0] - cells.first], features[ref[1] - cells.first],
                                  features[ref[2] - cells.first], features[ref[3] - cells.first]};
        }
        memcpy(rows + row, &sums, sizeof sums);
    }
    for (; row < cells.rows; row++) {
        EACH_CELL () {
            rows[row] += features[*ref - cells.first];
        }
    }
}

INLINE void gather_strips(kernel_cells cells, const float *features, float *rows, size_t step,
                          size_t width)
{
    IN_STRIPS(GATHER);
}

/* For features of 16 floats. Four rows at a time share the work of going from field to field. */
static void gather_lines(kernel_cells cells, const float *features, float *rows, size_t step)
{
    size_t row = 0;
    for (; row + 4 <= cells.rows; row += 4, rows += 4 * step) {
        vector sums[4][LINE_FLOATS / LANES];
        UNROLLED (i, 4) {
            prefetch_strip(rows + i * step, step, LINE_FLOATS);
            UNROLLED (j, LINE_FLOATS / LANES) {
                sums[i][j] = load_vector(rows + i * step + j * LANES);
            }
        }
        EACH_CELL () {
            UNROLLED (i, 4) {
                const float *feature = features + (ref[i] - cells.first) * LINE_FLOATS;
                UNROLLED (j, LINE_FLOATS / LANES) {
                    sums[i][j] += load_vector(feature + j * LANES);
                }
            }
        }
        UNROLLED (i, 4) {
            UNROLLED (j, LINE_FLOATS / LANES) {
                store_vector(rows + i * step + j * LANES, sums[i][j]);
            }
        }
    }
    cells.refs += row;
    cells.rows -= row;
    gather_strips(cells, features, rows, step, LINE_FLOATS);
}

static void gather(kernel_cells cells, const float *features, float *rows, size_t step,
                   size_t width)
{
    if (width == 1 && step == 1) {
        gather_scalars(cells, features, rows);
    } else if (width == LINE_FLOATS) {
        gather_lines(cells, features, rows, step);
    } else if (width == 64) {
        gather_strips(cells, features, rows, step, 64);
    } else {
        gather_strips(cells, features, rows, step, width);
    }
}

/* Four fields at a time, whose features differ, so that no addition waits for the one before. */
static void scatter_scalars(kernel_cells cells, const float *rows, float *features)
{
    size_t field = 0;
    for (; field + 4 <= cells.fields; field += 4) {
        for (size_t row = 0; row < cells.rows; row++) {
            const float added = rows[row];
            UNROLLED (i, 4) {
                features[cells.refs[(field + i) * cells.stride + row] - cells.first] += added;
            }
        }
    }
    for (; field < cells.fields; field++) {
        for (size_t row = 0; row < cells.rows; row++) {
            features[cells.refs[field * cells.stride + row] - cells.first] += rows[row];
        }
    }
}

INLINE void scatter_strips(kernel_cells cells, const float *rows, size_t step, float *features,
                           size_t width)
{
    IN_STRIPS(SCATTER);
}

static void scatter(kernel_cells cells, const float *rows, size_t step, float *features,
                    size_t width)
{
    if (width == 1 && step == 1) {
        scatter_scalars(cells, rows, features);
    } else if (width == 16) {
        scatter_strips(cells, rows, step, features, 16);
    } else if (width == 64) {
        scatter_strips(cells, rows, step, features, 64);
    } else {
        scatter_strips(cells, rows, step, features, width);
    }
}

INLINE void concat_cells(kernel_cells cells, const float *features, float *rows, size_t step,
                         size_t width)
{
    for (size_t row = 0; row < cells.rows; row++) {
        float *to = rows + row * step;
        prefetch_columns(to, step, cells.fields * width);
        EACH_CELL () {
            copy_floats(to, features + (*ref - cells.first) * width, width);
            to += width;
        }
    }
}

static void concat(kernel_cells cells, const float *features, float *rows, size_t step,
                   size_t width)
{
#define CONCAT(dim) concat_cells(cells, features, rows, step, dim)
    WITH_DIM(width, CONCAT);
}
