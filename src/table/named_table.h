/* A table with the options that a program gave it, and the pushes that wait for a barrier.
 *
 * A dense table is kept as a sparse one whose ids count its rows. */
#ifndef MUSTER_TABLE_NAMED_TABLE_H
#define MUSTER_TABLE_NAMED_TABLE_H

#include "base/text.h"
#include "table/update.h"

/* Pushes that an exact table holds from one rank between two barriers. */
#define NAMED_TABLE_MAX_HELD 1024

/* A table's name and its muster_table_options, with the defaults filled in. It is sent and stored
 * as it lies in memory, so it has no padding, and zeros after the name. */
typedef struct {
    char name[MUSTER_MAX_NAME + 8];
    uint64_t length; /* The floats of a dense table, or 0 if it is sparse. */
    uint64_t seed;
    uint32_t width;
    uint32_t optimizer; /* A muster_optimizer. */
    uint32_t is_exact;
    float rate;
    float accumulator;
    float l1;
    float l2;
    float deviation;
} table_spec;

typedef struct {
    table rows;
    table_spec spec;
    uint64_t round;        /* The most barriers that any caller has passed. */
    ARRAY(gradients) held; /* An exact table's pushes, in order of rank and then of arrival. */
    u32_array held_ranks;  /* The rank of each held push. */
    update_scratch scratch;
    pthread_rwlock_t lock; /* For callers on several threads to take. No function here does. */
} named_table;

/* Ids may be anything, and a table wants keys that are well mixed. Each is the other's inverse. */
uint64_t key_of_id(uint64_t id);
uint64_t id_of_key(uint64_t key);

/* Is MUSTER_INVALID, with the reason, unless a table can be made from `spec`. */
MUST_USE muster_status table_spec_check(const table_spec *spec, muster_error *error);

/* Is MUSTER_INVALID, naming an option that differs, unless the table was made from `spec`. */
MUST_USE muster_status named_table_match(const named_table *self, const table_spec *spec,
                                         muster_error *error);

/* The spec has been checked. `self` must not move. Close it even after a failure. */
MUST_USE muster_status named_table_open(named_table *self, const table_spec *spec, range shards,
                                        uint64_t max_bytes, muster_error *error);

/* Takes one step or, if the table is exact, holds a copy of the push until the next round. */
MUST_USE muster_status named_table_push(named_table *self, const cpu_kernel *kernel, uint32_t rank,
                                        const gradients *pushed, muster_error *error);

/* Gives each key the last of its rows in `values` as its weights, and a fresh optimizer. */
MUST_USE muster_status named_table_set(named_table *self, const gradients *values,
                                       muster_error *error);

/* If `round` is a later one, takes one step with the pushes that an exact table has held. */
MUST_USE muster_status named_table_reach(named_table *self, const cpu_kernel *kernel,
                                         uint64_t round, muster_error *error);

void named_table_close(named_table *self);

#endif
