/* Some rows, arranged for computing: what a field's cells have in common is worked out once.
 *
 * A feature is one of the things that a field's cells hold: a distinct key of a single field, a
 * distinct number of a smooth field, or one cell of any other field. Features are numbered field by
 * field, and each cell refers to its own. A key makes a new feature in each run of
 * DISTINCT_RUN_ROWS rows.
 *
 * Each feature has a value. The values of the keys come first, and are pulled. The others are
 * pooled: each is a weighted sum of earlier values, its members (features/members.h). In order:
 *
 *   cells      of multi fields row by row, then the smooth features, then the cells of vectors
 *   items      each distinct item of the sequences, with its columns from the side table
 *   histories  for each row of each sequence, the mean of its earlier items, and the latest item
 *
 * An item of two towers with no side table is only its key, so it needs no pooled value.
 */
#ifndef MUSTER_GRAPH_SLICE_H
#define MUSTER_GRAPH_SLICE_H

#include "features/members.h"
#include "graph/op_call.h"
#include "kernel/kernel.h"
#include "table/distinct.h"
#include "table/params.h"

/* One sequence field of a slice. An event is one of a row's earlier items. */
typedef struct {
    u32_array starts;    /* [rows + 1] where each row's events begin. A row may have none. */
    u32_array events;    /* The value of each event's item, row by row and with the oldest first. */
    u32_array own_items; /* [rows] the value of each row's own item */
} slice_sequence;

/* Starts as all zeros, and can be reused. */
typedef struct slice {
    size_t rows;
    size_t fields;
    size_t key_count;         /* Distinct keys, of single fields and of pooled values' members. */
    size_t stride;            /* From one field's refs to the next one's. At least `rows`. */
    u32_array refs;           /* [fields][stride] each cell's feature */
    u32_array feature_starts; /* [fields + 1] each field's first feature */
    u32_array places;         /* [features] each feature's value */

    slice_sequence sequences[MAX_SEQUENCES];
    range items;     /* The pooled values of the items. No feature has one of them. */
    range item_keys; /* The numbers in `seen` of the items that are only keys. */

    member_list listed;    /* The weight of every member, and the keys of those that are keys. */
    u32_array members;     /* The value of every member, pooled value by pooled value. */
    u32_array pool_ends;   /* [pooled values] where each one's members end */
    u32_array key_places;  /* The value of each key, by its number in `seen`. */
    u64_array columns;     /* [8][stride] scratch: a few words of every row, word by word */
    distinct seen;         /* Scratch that numbers the single fields' keys. */
    distinct seen_pooled;  /* Scratch that numbers the smooth numbers, and then the items. */
    distinct seen_members; /* Scratch that numbers the members' keys. */
} slice;

/* Arranges `count` rows, and lists their distinct keys in `keys`, in the order of their values. A
 * row loses the events of its sequences with the chance `history_dropout.rate`. */
MUST_USE muster_status slice_build(slice *self, const row_layout *layout,
                                   dropout_draws history_dropout, const uint64_t *const *rows,
                                   size_t count, key_list *keys, muster_error *error);

static inline size_t slice_value_count(const slice *self)
{
    return self->key_count + self->pool_ends.count;
}

/* Computes the pooled values from the keys'. */
void slice_pool(const slice *self, const cpu_kernel *kernel, float *values, size_t width);

/* Multiplies each feature's value, or its gradient, by scales[its field], unless `scales` is NULL.
 * Where values have embeddings, it also clears the linear weights of the histories. Those are the
 * items' own, and would otherwise have to serve two purposes. */
void slice_weigh_fields(const slice *self, const float *scales, float *values, size_t width);

/* Sets the gradients of the items' values to zero. Ops that read a sequence then add to them. */
void slice_clear_items(const slice *self, float *value_gradients, size_t width);

/* Computes the gradients of the members from those of the features and the items. */
void slice_unpool(const slice *self, const cpu_kernel *kernel, float *value_gradients,
                  size_t width);

void slice_free(slice *self);

#endif
