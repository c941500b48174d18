/* A process's links to the tables on the servers. Safe from any thread: calls take turns. */
#ifndef MUSTER_RUNTIME_TABLES_H
#define MUSTER_RUNTIME_TABLES_H

#include "runtime/run_session.h"
#include "table/named_table.h"

struct muster_table {
    muster_run *run;
    table_spec spec;
};

typedef struct {
    run_session *session;
    const _Atomic uint64_t *round; /* The barriers and checkpoints so far. */
    pthread_mutex_t lock;          /* Is held for the whole of each call. */
    ps_client servers;
    run_session_wait wait;
    ARRAY(muster_table *) handles;
    u64_array keys;                 /* Of the call in progress, grouped by shard. */
    size_t starts[SHARD_COUNT + 1]; /* Where each shard begins in `keys`. */
    u32_array places;               /* Where each of the caller's rows is in `keys`. */
    f32_array rows;                 /* [keys][width] */
} tables;

/* Connects to nothing yet. `self` must not move. Close it even after a failure. */
MUST_USE muster_status tables_open(tables *self, run_session *joined, const _Atomic uint64_t *round,
                                   muster_error *error);

/* Has the servers make the table or find it. A name always gives the same handle. */
MUST_USE muster_status tables_define(tables *self, const muster_table *wanted, muster_table **out,
                                     muster_error *error);

/* PULL writes `floats`; PUSH and SET only read them. */
MUST_USE muster_status tables_transfer(tables *self, const muster_table *which,
                                       Wire__TableCall__Verb verb, const uint64_t *ids,
                                       size_t count, float *floats, muster_error *error);

/* The ids that have a row, in ascending order. */
MUST_USE muster_status tables_list(tables *self, const muster_table *which, muster_bytes *out,
                                   muster_error *error);

void tables_close(tables *self);

#endif
