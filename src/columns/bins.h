/* Chooses the bins of a column of numbers. */
#ifndef MUSTER_COLUMNS_BINS_H
#define MUSTER_COLUMNS_BINS_H

#include "features/schema.h"

/* The choices of --numbers. */
typedef enum {
    NUMBERS_BINS,   /* The few bins of bins_choose(). */
    NUMBERS_SMOOTH, /* Those, and knots (features/smooth.h). */
    NUMBERS_FINE,   /* The many bins of bins_refine(). */
} number_encoding;

/* The encoding of that name. It is NUMBERS_BINS for NULL. */
number_encoding number_encoding_named(const char *name);
const char *number_encoding_name(number_encoding of);

typedef enum {
    BINS_EXACT,     /* Few values: one bin each. */
    BINS_DOUBLING,  /* Long-tailed counts: 0, 1-2, 3-6, 7-14 and so on. */
    BINS_QUANTILES, /* Sixteen with equally many rows. */
} bins_method;

/* Sets the edges of `out` from finite `values` in ascending order, which it may round. Under every
 * method, a value that is frequent gets a bin of its own.
 *
 * Under RULES_1 an edge is the first value of its bin. From RULES_2 on it lies between two values,
 * at a point where rounding to float32 goes from one float to the next. So any number, in the
 * sample or not, is in the same bin as its float32. */
bins_method bins_choose(double *values, size_t count, rules_version rules, field *out);

/* After bins_choose(), replaces the edges with those of up to 255 bins. Trees can use that many,
 * since they learn from runs of bins and not from each alone. */
bins_method bins_refine(const double *values, size_t count, field *out);

/* For a run that goes on from a model in which the column was `earlier`. `out` has the edges and
 * knots that these values would get alone. If the values have shifted, so that they crowd into an
 * earlier bin which those edges would divide, it gives `out` the earlier edges and knots and its
 * own together, and returns true. Each new bin then lies within an earlier one, unless there were
 * too many and some have been joined. */
bool bins_split(const double *values, size_t count, const field *earlier, field *out);

/* Whether bins_split() has made `now` from `earlier`. */
bool bins_were_split(const field *earlier, const field *now);

/* Deals ascending values into a limited number of bins. Each bin takes values until it has an equal
 * share of the rows that are left. The caller sets the first three fields. */
typedef struct {
    uint64_t rows_left; /* Those of the last bin, and of the values to come. */
    size_t values_left;
    size_t bins_left;
    uint64_t last_rows; /* In the last bin. */
    bool has_begun;     /* There is a last bin. */
} bin_dealer;

/* Takes the next value, which is in so many rows, and returns whether it begins a bin. */
bool bin_dealer_add(bin_dealer *self, uint64_t rows);

#endif
