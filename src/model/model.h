/* A model file, mapped into memory and checked. Any number of threads may pull from it. */
#ifndef MUSTER_MODEL_MODEL_H
#define MUSTER_MODEL_MODEL_H

#include "data/schema.h"
#include "model/model_format.h"
#include "table/params.h"

/* Starts as all zeros. */
typedef struct model {
    params params; /* For slices that do not train. */
    path name;
    uint64_t checksum;
    json_t *metadata; /* What model_writer_open() was given: "schema", "settings" and so on. */
    schema schema;
    bool is_half; /* Of two parties' model. Its metadata has "party". */
    shape shape;

    uint64_t ids;
    const uint64_t *keys;
    const float *weights;
    const float *accumulators;
    const uint32_t *idle_runs;
    float *dense; /* A copy, aligned: a lone row reads all of it, and does little else. */

    void *mapping;
    size_t mapping_size;
    unsigned prefix_bits;
    uint64_t *prefix_starts; /* The first id whose key has each value of its top bits. */
} model;

/* `name` is a run directory or the file itself. `self` must not move. Close it even after a
 * failure. A file of a later format is MUSTER_INVALID. */
MUST_USE muster_status model_open(model *self, const char *name, muster_error *error);

/* The number of the first id whose key is at least `key`. */
uint64_t model_seek(const model *self, uint64_t key);

static inline bool model_has(const model *self, uint64_t key)
{
    const uint64_t number = model_seek(self, key);
    return number < self->ids && self->keys[number] == key;
}

void model_close(model *self);

#endif
