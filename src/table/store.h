/* The owner of some shards of a list of tables and of dense weights, with their optimizers.
 *
 * A model's store has one table, with no name. Within a step, any threads may pull and push.
 * Nothing changes until store_apply(), which adds the slices' gradients in slice order. So the
 * result does not depend on who pushed what, or when.
 *
 * A program's store has the tables that store_define() adds, and no dense weights. Each table takes
 * its own steps (named_table.h). */
#ifndef MUSTER_TABLE_STORE_H
#define MUSTER_TABLE_STORE_H

#include "base/pool.h"
#include "table/named_table.h"
#include "table/snapshot.h"

#include <stdatomic.h>

#define STORE_MAX_SLICES 1024
#define STORE_MAX_TABLES 4096

typedef struct {
    entry_rules rules;  /* Of the model's table. They are all zeros in a program's store. */
    size_t dense_count; /* In the whole model. */
    float dense_rate;   /* Adam's learning rate for the dense weights. */
    uint64_t max_bytes; /* For each table. */
} store_plan;

/* The vectors that a store has for its dense weights: `weights`, `means`, `squares`, `averages`. */
#define STORE_DENSE_VECTORS 4

/* Names a checkpoint, and tells it from another of the same step. */
typedef struct {
    bool is_known;
    uint64_t step;
    uint64_t checksums[SHARD_COUNT]; /* Of each shard's newest record in it. */
} checkpoint_id;

typedef struct {
    const table_spec *spec; /* NULL for a model's table. */
    table_snapshot rows;
} named_snapshot;

/* A whole store as it was at one moment. */
typedef struct {
    checkpoint_id parent;                    /* What the tables' changes are counted from. */
    ARRAY(named_snapshot) tables;            /* In the store's order. */
    const float *dense[STORE_DENSE_VECTORS]; /* The last is NULL if no average is kept. */
    bool is_concurrent;                      /* The store may change while it is read. */
    float *dense_copy;                       /* If so, what `dense` points into. */
    spill spill;                             /* If so, where the tables preserve their entries. */
} store_snapshot;

typedef struct {
    params params; /* Its dense weights and gradients are those of `dense`, from index 0. */
    store_plan plan;
    const cpu_kernel *kernel;
    range shards;
    uint64_t step; /* Steps applied so far. */
    aging aging;   /* For the next store_apply(). The owner sets it. */
    ARRAY(named_table *) tables;
    range dense;     /* The model's dense weights that belong to `shards`. */
    float *weights;  /* [dense] */
    float *means;    /* [dense]: Adam's first moments. */
    float *squares;  /* [dense]: Adam's second moments. */
    float *averages; /* [dense]: of the weights over the steps, or NULL if the plan keeps none. */

    /* The owner may set this if each slice is pulled once, just before its push and with the same
     * keys. Then applying need not look its entries up again. */
    bool trusts_pulls;
    entry_list *pulled;      /* [STORE_MAX_SLICES]: the entries that each slice's pull found. */
    gradients *pushed;       /* [STORE_MAX_SLICES] */
    atomic_bool *has_pushed; /* [STORE_MAX_SLICES] */
    ARRAY(update_scratch) scratch;           /* One for each thread of store_apply(). */
    bool has_joint_pull;                     /* This step's slices have been pulled together. */
    pulled_shard pulled_shards[SHARD_COUNT]; /* If so, what that has found. */

    checkpoint_id saved_as;   /* Holds the entries of the last snapshot, or those it loaded. */
    store_snapshot *snapshot; /* The last one, or NULL. */
} store;

/* An empty store at step 0, with dense weights of zero and room for `capacity` ids in each shard of
 * the model's table. `self` must not move. Close it even after a failure. */
MUST_USE muster_status store_open(store *self, const store_plan *plan, range shards,
                                  size_t capacity, const cpu_kernel *kernel, muster_error *error);

static inline bool store_has_model(const store *self)
{
    return self->plan.rules.width > 0;
}

/* The table of a model's store. */
static inline table *store_table(const store *self)
{
    assert(store_has_model(self));
    return &self->tables.at[0]->rows;
}

/* A slice that trains pulls the weights. One that scores pulls their average, if there is one. */
pull_view store_view(const store *self, bool trains);

/* The dense weights in that view. */
static inline const float *store_dense(const store *self, pull_view view)
{
    return view.mass > 0 ? self->averages : self->weights;
}

/* The table of that name, or NULL. */
named_table *store_find(const store *self, const char *name);

/* Finds a program's table, or makes it. One of that name with another spec is MUSTER_INVALID. */
MUST_USE muster_status store_define(store *self, const table_spec *spec, named_table **out,
                                    muster_error *error);

/* Takes one optimizer step with slices 0 to count - 1, which must all have been pushed. */
MUST_USE muster_status store_apply(store *self, size_t count, pool *threads, muster_error *error);

/* Pulls for all the slices of this step, which train. Each must then push the very keys that it has
 * pulled, unless this is called again. The dense weights are in `weights`. */
MUST_USE muster_status store_pull_jointly(store *self, const slice_pull *slices, size_t count,
                                          pool *threads, muster_error *error);

/* store_apply() and then store_pull_jointly() for the next step, in one pass over the shards. With
 * a `next_count` of 0 it only applies. */
MUST_USE muster_status store_apply_and_pull(store *self, size_t count, const slice_pull *next,
                                            size_t next_count, pool *threads, muster_error *error);

/* Replaces self->snapshot, which nobody may be reading, between steps. If `spill_directory` is
 * given, the store may go on while one other thread reads the snapshot (table/snapshot.h). */
MUST_USE muster_status store_take_snapshot(store *self, const char *spill_directory,
                                           muster_error *error);

/* Its reader calls this when it is done or gives up, to free its memory and scratch file. */
void store_snapshot_end(store_snapshot *self);

/* Nobody may be reading its snapshot. Accepts a store of all zeros. */
void store_close(store *self);

#endif
