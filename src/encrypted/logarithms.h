/* Finds a small whole number m from the point mG, by Shanks's baby steps and giant steps. A table
 * holds the multiples of G from -reach to reach, and the point is moved towards it a table's width
 * at a time. So the work is about m over the table's size. */
#ifndef MUSTER_ENCRYPTED_LOGARITHMS_H
#define MUSTER_ENCRYPTED_LOGARITHMS_H

#include "encrypted/elgamal.h"

/* Starts as all zeros. Once it is built, any number of threads may use it. */
typedef struct {
    size_t reach;
    uint64_t *keys;     /* [reach] the first 64 bits of each multiple's x, ascending */
    int32_t *multiples; /* For each key, the multiple that has this x and an even y. */
    point_array steps;  /* The giant step down, and the one up. */
} logarithm_table;

MUST_USE muster_status logarithm_table_build(logarithm_table *self, elgamal *curve, size_t reach,
                                             muster_error *error);

/* Sets *out to m, and spoils `point`. Fails if m is not from `least`, which is at most 0, to
 * `most`.
 */
MUST_USE muster_status logarithm_find(const logarithm_table *self, elgamal *curve, EC_POINT *point,
                                      int64_t least, int64_t most, int64_t *out,
                                      muster_error *error);

void logarithm_table_free(logarithm_table *self);

#endif
