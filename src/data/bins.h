/* Chooses the bins of a column of numbers. */
#ifndef MUSTER_DATA_BINS_H
#define MUSTER_DATA_BINS_H

#include "data/schema.h"

typedef enum {
    BINS_EXACT,     /* Few values: one bin each. */
    BINS_DOUBLING,  /* Long-tailed counts: 0, 1-2, 3-6, 7-14 and so on. */
    BINS_QUANTILES, /* Sixteen of equal share. */
} bins_method;

/* Sets the edges of `out` from finite `values` in ascending order. Under every method, a value
 * that is frequent gets a bin of its own. */
bins_method bins_choose(const double *values, size_t count, field *out);

#endif
