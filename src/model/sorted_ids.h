/* The ids of one model file in memory: tensors with a row for each, in order of key, and an index
 * that finds a key's row. Several files' ids can be merged into one such set. */
#ifndef MUSTER_MODEL_SORTED_IDS_H
#define MUSTER_MODEL_SORTED_IDS_H

#include "base/pages.h"
#include "model/model_format.h"

/* Starts as all zeros. */
typedef struct {
    uint64_t count;            /* Of ids. */
    size_t width;              /* The weights of each. */
    const uint64_t *keys;      /* Ascending. */
    const float *weights;      /* [count][width] */
    const float *accumulators; /* NULL unless it was made with the optimizer's state. */
    const uint32_t *idle_runs; /* Likewise. In a delta, MODEL_REMOVED marks an id that is gone. */
    pages tensors;             /* Holds those, laid out as in the file. */
    unsigned prefix_bits;      /* How many of a key's top bits the index uses. */
    uint64_t *prefix_starts;   /* The first id whose key has each value of those bits. */
} sorted_ids;

/* Makes room for the tensors of `count` ids of a model that has this graph. The caller fills the
 * first *bytes of `tensors`, which is as tensor_memory_reserve() takes it. Free `self` even after a
 * failure. */
MUST_USE muster_status sorted_ids_reserve(sorted_ids *self, const graph *of, uint64_t count,
                                          bool has_state, uint64_t *bytes, muster_error *error);

/* Makes the index. Keys that do not ascend are MUSTER_DAMAGED. */
MUST_USE muster_status sorted_ids_index(sorted_ids *self, muster_error *error);

/* The number of an id at or shortly before the first whose key is at least `key`. */
static inline uint64_t sorted_ids_guess(const sorted_ids *self, uint64_t key)
{
    return self->prefix_starts[key >> (64 - self->prefix_bits)];
}

/* The number of the first id whose key is at least `key`. */
static inline uint64_t sorted_ids_seek(const sorted_ids *self, uint64_t key)
{
    uint64_t number = sorted_ids_guess(self, key);
    while (number < self->count && self->keys[number] < key) {
        number++;
    }
    return number;
}

/* The weights of `key`, or NULL. */
static inline const float *sorted_ids_find(const sorted_ids *self, uint64_t key)
{
    const uint64_t number = sorted_ids_seek(self, key);
    return number < self->count && self->keys[number] == key ? self->weights + number * self->width
                                                             : NULL;
}

/* Fills values[count][width] with each key's weights in the last of `layers` that has it, or with
 * zeros. A removed id has zeros in its delta, so it scores as one that was never learned. */
void sorted_ids_pull(const sorted_ids *const *layers, size_t layer_count, const uint64_t *keys,
                     size_t count, float *values);

/* Gives `out` each id as the last of `layers` that has it holds it, and no index. Every layer but
 * the first must have the optimizer's state, and `out` has that if the first does. Removed ids
 * stay, as such, only if it `is_delta`. The first layer's memory is given back on the way, so it
 * can only be freed afterwards. */
MUST_USE muster_status sorted_ids_merge(const sorted_ids *layers, size_t layer_count,
                                        const graph *of, bool is_delta, sorted_ids *out,
                                        muster_error *error);

void sorted_ids_free(sorted_ids *self);

#endif
