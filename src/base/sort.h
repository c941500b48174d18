/* A stable sort by 64-bit key, in time linear in the count. */
#ifndef MUSTER_BASE_SORT_H
#define MUSTER_BASE_SORT_H

#include "base/array.h"

typedef struct {
    uint64_t key;
    uint64_t value;
} sort_pair;

typedef ARRAY(sort_pair) pair_array;

/* Needs as much memory again while it runs. */
MUST_USE muster_status sort_pairs(sort_pair *pairs, size_t count, muster_error *error);

#endif
