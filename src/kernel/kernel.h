/* The inner loops, compiled once per instruction set and chosen at run time.
 *
 * Every floating-point sum runs in a fixed order that does not depend on the vector width. The
 * kernels therefore differ in one way only: `multiply` fuses its multiply-adds except in
 * "portable", and in KERNEL_BF16 and KERNEL_AMX rounds its factors and needs a step of 1 in each
 * matrix. tests/unit/kernel_test.c holds the scalar twin of each loop. */
#ifndef MUSTER_KERNEL_KERNEL_H
#define MUSTER_KERNEL_KERNEL_H

#include "base/error.h"
#include "kernel/optimizer_formulas.h"

#define KERNEL_MAX_DIM 256
#define KERNEL_BF16 "avx512-bf16"
#define KERNEL_AMX "amx-bf16"
/* Readable bytes that `find` needs after its text, and spare entries in each of its outputs. */
#define KERNEL_FIND_SLACK 64
/* The number of cells that `hash_names` and `read_counts` take. */
#define KERNEL_COLUMN_ROWS ((size_t)32)
/* The number of scores in each row that `mark_above` compares. */
#define KERNEL_MARK_WIDTH 32

/* What `find` gives for a piece of delimited text. */
typedef struct {
    uint32_t *marks; /* Offsets of every separator, newline and quote, ascending. */
    uint32_t *lines; /* For each newline, its index in `marks`. */
    size_t mark_count;
    size_t line_count;
    bool has_quote;
    bool has_unusual; /* NUL, or a byte outside ASCII. */
} kernel_marks;

/* One column of KERNEL_COLUMN_ROWS rows of delimited text. */
typedef struct {
    const char *text; /* 8 bytes can be read from the start of any cell. */
    /* Row i's cell begins at offset bounds[firsts[i]] + 1, and ends before the next bound. */
    const uint32_t *bounds;
    const uint32_t *firsts; /* [KERNEL_COLUMN_ROWS] */
} kernel_column;

/* Element (i, j) is at[i * row_step + j * column_step]. Swapping the steps transposes it. */
typedef struct {
    const float *at;
    size_t row_step;
    size_t column_step;
} kernel_matrix;

/* Some fields of a slice. Each of their cells refers to one of its field's features. */
typedef struct {
    const uint32_t *refs; /* [fields][stride] */
    size_t stride;
    size_t fields;
    size_t rows;
    size_t first; /* The number that `refs` gives to the first of these fields' features. */
} kernel_cells;

/* Some features of a slice. Each has a value of 1 + dim floats: a linear weight, then
 * an embedding. */
typedef struct {
    float *values;          /* The whole slice's. */
    const uint32_t *places; /* [count] the number of each feature's value */
    size_t count;
    size_t dim;
} kernel_features;

/* Consecutive values of a slice, each of which is a weighted sum of earlier values, its members. */
typedef struct {
    size_t first_value;
    size_t count;
    size_t start;            /* Where the first one's members begin. */
    const uint32_t *ends;    /* [count] where each one's members end */
    const uint32_t *members; /* The number of each member's value. */
    const float *weights;    /* Of each member. */
} kernel_pools;

/* Consecutive runs of a tensor's floats or rows, such as each row's events. A run may be empty. */
typedef struct {
    size_t count;           /* Of the runs. */
    const uint32_t *starts; /* [count + 1] where each run begins, or NULL if all have one length. */
    size_t length;          /* Of every run, if `starts` is NULL. */
} kernel_runs;

/* Weighted sums of rows of `width` floats. Each run of the rows makes `sums` of them. The weights
 * come run by run, then sum by sum, and then row by row. */
typedef struct {
    kernel_runs runs;
    size_t sums;          /* That each run makes. */
    size_t width;         /* Of a row, and of a sum. */
    const float *weights; /* One for each row in each sum. */
    const float *rows;    /* All the runs' rows. */
} kernel_sums;

/* Some rows of a matrix, chosen by their numbers. A number may repeat. */
typedef struct {
    const uint32_t *numbers; /* [count] */
    size_t count;            /* Of the chosen rows. */
    size_t width;            /* The floats that are used of each row. */
    size_t step;             /* Floats from one row of the matrix to the next. */
} kernel_choice;

/* The inputs of a cross layer, or some of their columns. */
typedef struct {
    size_t rows;         /* Of each input. */
    size_t width;        /* The columns that are computed. */
    const float *x0;     /* [rows][x0_step] of which each row's first `width` floats are used. */
    size_t x0_step;      /* Floats from one row of x0 to the next. */
    const float *x1;     /* [rows][width] */
    const float *biases; /* [width] */
} kernel_cross;

/* Where the gradients of a kernel_cross go. Each has the shape of its input. */
typedef struct {
    float *dx0;       /* Its rows lie `x0_step` apart. */
    float *dx1;       /* It may be the same array as dx0, or as dy. */
    float *dbiases;   /* It is overwritten. */
    bool adds_to_dx0; /* Whether dx0 is added to, and not overwritten. */
    bool adds_to_dx1; /* Whether dx1 is added to, and not overwritten. */
} kernel_cross_gradients;

typedef struct cpu_kernel {
    const char *name;

    /* Finds the separators, newlines and quotes in `text`. */
    void (*find)(const char *text, size_t size, char separator, char newline, kernel_marks *out);

    /* Gives the seeded XXH3-64 of each cell that is a short name, `empty` for an empty one, and
     * 0 for the others. A short name is 6 to 8 bytes of ASCII, or 4 to 8 if the first is a digit,
     * whose first and last are above the quote and which does not end in a mark or a zero followed
     * by a zero. If it begins with a digit or a mark, none of its first three bytes is a mark,
     * since it might be a number in exponent form. */
    void (*hash_names)(kernel_column in, uint64_t seed, uint64_t empty, uint64_t *keys);
    /* Gives 0 for an empty cell, 1 more than its number for one of up to 8 digits, and all ones for
     * the others. */
    void (*read_counts)(kernel_column in, uint64_t *counts);

    /* c[m][n] = a[m][k] x b[k][n], each sum in order of k. */
    void (*multiply)(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n);
    /* c[m][n] += a[m][k] x b[k][n]: goes on with the sums that c holds. */
    void (*multiply_onto)(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n);
    /* Fills n columns of a c whose rows lie `step` apart. k may not be 0. */
    void (*multiply_part)(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                          size_t k, size_t n);
    /* As multiply_part, but goes on with the sums that c holds. */
    void (*multiply_part_onto)(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                               size_t k, size_t n);
    /* The sums of `multiply`, if b is finite, and sooner if over half of a is zero. In bf16,
     * only pairs of zeros count. */
    void (*multiply_sparse)(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k,
                            size_t n);

    /* Sets bit j of marks[i] if scores[i][j] is above thresholds[i], or equals it and `marks_ties`
     * is true. A row has KERNEL_MARK_WIDTH scores. A comparison with NaN gives no mark. */
    void (*mark_above)(const float *scores, const float *thresholds, size_t rows, bool marks_ties,
                       uint32_t *marks);

    /* Copies the features' values to weights[count] and embeddings[count][dim]. */
    void (*lookup_forward)(const kernel_features *of, float *weights, float *embeddings);
    /* Replaces the features' values by their gradients, given those of lookup_forward's outputs. */
    void (*lookup_backward)(const kernel_features *of, const float *dweights,
                            const float *dembeddings);
    /* As lookup_forward, but takes half its embedding's square from each weight. */
    void (*fm_forward)(const kernel_features *of, float *weights, float *embeddings);
    /* As lookup_backward, for the outputs of fm_forward. */
    void (*fm_backward)(const kernel_features *of, const float *dweights, const float *dembeddings);
    /* Adds to each row the features of its cells, in order of field. A feature and a row are
     * `width` floats each, and rows lie `step` apart. */
    void (*gather)(kernel_cells cells, const float *features, float *rows, size_t step,
                   size_t width);
    /* The reverse of gather: adds each row to the features of its cells, in order of row. */
    void (*scatter)(kernel_cells cells, const float *rows, size_t step, float *features,
                    size_t width);

    /* Copies to each row the features of its cells, side by side. Rows lie `step` apart. */
    void (*concat)(kernel_cells cells, const float *features, float *rows, size_t step,
                   size_t width);

    /* Adds the biases to each row of units. */
    void (*bias_forward)(float *units, const float *biases, size_t rows, size_t width);
    /* Adds the biases to each row of units, and makes those below zero zero. Lets NaN through, so
     * that divergence is noticed. */
    void (*relu_forward)(float *units, const float *biases, size_t rows, size_t width);
    /* Multiplies each gradient by `gain`, or makes it zero if its unit is not above zero. */
    void (*relu_backward)(float *dunits, const float *units, size_t count, float gain);
    /* to[i] = a[i] * b[i], or to[i] += a[i] * b[i]. */
    void (*multiply_elements)(float *to, const float *a, const float *b, size_t count, bool adds);
    /* Computes y[rows][width] = x0 * (x1 + biases + 1). */
    void (*cross_forward)(const kernel_cross *of, float *y);
    /* Computes the gradients of cross_forward's inputs from dy[rows][width]. That of the biases is
     * summed in order of row. */
    void (*cross_backward)(const kernel_cross *of, const float *dy,
                           const kernel_cross_gradients *to);
    /* Sets `sum` to that of the rows, in order. */
    void (*sum_rows)(float *sum, const float *from, size_t rows, size_t width);

    /* Gives the gradient and the loss that logistic_loss() has for each logit and its label. */
    void (*logistic_losses)(const float *logits, const float *labels, size_t count, float *dlogits,
                            double *losses);

    /* dots[i] = the dot product of a[i] and b[i], for rows of `width` floats. */
    void (*dot_rows)(float *dots, const float *a, const float *b, size_t rows, size_t width);
    /* to[i] += scales[i] * from[i], for rows of `width` floats. */
    void (*add_scaled_rows)(float *to, const float *scales, const float *from, size_t rows,
                            size_t width);
    /* Copies the chosen rows of `matrix` to rows[count][width]. */
    void (*take_chosen)(kernel_choice chosen, const float *matrix, float *rows);
    /* The reverse of take_chosen: adds each of the rows to its row of `matrix`, in order. */
    void (*add_to_chosen)(kernel_choice chosen, const float *rows, float *matrix);
    /* y = the softmax of each run of x. */
    void (*softmax_forward)(kernel_runs runs, const float *x, float *y);
    /* Adds the gradients of softmax_forward's x to dx. */
    void (*softmax_backward)(kernel_runs runs, const float *y, const float *dy, float *dx);
    /* Computes y[runs][sums][width], adding each run's rows in order. */
    void (*weighted_sums_forward)(const kernel_sums *of, float *y);
    /* Adds the gradients of the weights and of the rows to dweights and drows. */
    void (*weighted_sums_backward)(const kernel_sums *of, const float *dy, float *dweights,
                                   float *drows);

    /* to[i] = *from[i], for rows of `width` floats. */
    void (*copy_rows)(float *to, const float *const *from, size_t count, size_t width);
    /* to[index[i]] += from[i], for rows of `width` floats, in order of i. */
    void (*add_rows)(float *to, const uint32_t *index, const float *from, size_t count,
                     size_t width);
    /* Computes the pooled values, of `width` floats each, from their members in order. */
    void (*pool)(kernel_pools pools, float *values, size_t width);
    /* The reverse of pool: adds each pooled value's gradient to its members', in order. */
    void (*unpool)(kernel_pools pools, float *gradients, size_t width);
    /* to[i] += from[i]. */
    void (*add)(float *to, const float *from, size_t count);

    /* One Adagrad step for each row, which holds `width` weights and then as many accumulators. */
    void (*adagrad)(float *const *rows, const float *gradients, size_t count, size_t width,
                    kernel_rates rates);
    /* One FTRL step for each row, which holds `width` weights, accumulators and duals in turn. */
    void (*ftrl)(float *const *rows, const float *gradients, size_t count, size_t width,
                 kernel_rates rates);
    /* Brings each row's average to `mass` (table/average.h). A row begins with `width` weights.
     * From `offset` on it holds as many averages, and then their mass as a double. */
    void (*average_rows)(float *const *rows, size_t count, size_t width, size_t offset,
                         double mass);
    /* averages[i] = weights[i] + (averages[i] - weights[i]) * kept. */
    void (*average)(float *averages, const float *weights, size_t count, float kept);
    /* One Adam step for `count` weights, whose moments are `means` and `squares`. */
    void (*adam)(float *weights, float *means, float *squares, const float *gradients, size_t count,
                 kernel_adam step);
} cpu_kernel;

/* Finds "avx512", "avx2", "portable", KERNEL_BF16 or KERNEL_AMX if this processor runs it. NULL or
 * "auto" is the fastest one that does not round to bf16. */
MUST_USE muster_status kernel_choose(const char *name, const cpu_kernel **out, muster_error *error);

/* Whether the kernel rounds the factors of its products to bfloat16. */
bool kernel_is_bf16(const cpu_kernel *self);

#endif
