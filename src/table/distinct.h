/* Numbers the distinct keys of a stream in order of first appearance. */
#ifndef MUSTER_TABLE_DISTINCT_H
#define MUSTER_TABLE_DISTINCT_H

#include "base/array.h"

#define DISTINCT_RUN_ROWS ((size_t)1 << 16)

/* It is valid when all zeros, and can be reused. */
typedef struct {
    u64_array keys; /* The distinct keys so far. */
    /* A hash table whose size is a power of two. A slot is a key's number, or all ones if it is
     * empty. */
    u32_array slots;

    /* The hash table for a run of a column. A slot has the first row whose key belongs there. */
    ARRAY(uint16_t) first_rows;
    /* For a key's first row, that of the next key that belongs in the same slot, or 0. */
    ARRAY(uint16_t) rivals;
} distinct;

/* Starts afresh, for a stream of at most `limit` keys. */
MUST_USE muster_status distinct_reset(distinct *self, size_t limit, muster_error *error);

/* Writes the number of each key. */
void distinct_add(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers);

/* Starts afresh, for columns of at most `rows` keys each, and `limit` in all. */
MUST_USE muster_status distinct_reset_columns(distinct *self, size_t rows, size_t limit,
                                              muster_error *error);

/* Writes the number of each key of a column. Keys of earlier columns, and of earlier runs of
 * DISTINCT_RUN_ROWS rows, keep their numbers but are not looked for. That keeps the table small. */
void distinct_add_column(distinct *self, const uint64_t *keys, size_t count, uint32_t *numbers);

void distinct_free(distinct *self);

#endif
