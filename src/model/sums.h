/* The three sums that stand for a row's features, and the form in which they travel: for each row,
 * the scalar, then `summed`, then `hidden`. */
#ifndef MUSTER_MODEL_SUMS_H
#define MUSTER_MODEL_SUMS_H

#include "model/shape.h"

/* The sums, or their gradients. */
typedef struct {
    float *scalar; /* [rows] linear weights, less half the squares of the embeddings */
    float *summed; /* [rows][dim] */
    float *hidden; /* [rows][widths[0]] the first layer, before its bias and activation */
} sums;

/* Floats for each row. */
static inline size_t sums_width(const shape *of)
{
    return 1 + of->dim + shape_first_width(of);
}

void sums_pack(const sums *self, const shape *of, size_t rows, float *packed);
void sums_unpack(const sums *self, const shape *of, size_t rows, const float *packed);
void sums_add_packed(const sums *self, const shape *of, size_t rows, const float *packed);

#endif
