/* All that reading a run's input yields, as files beside its segments. docs/formats.md describes
 * them. */
#ifndef MUSTER_CACHE_ENCODED_INPUT_H
#define MUSTER_CACHE_ENCODED_INPUT_H

#include "base/named_tensor.h"
#include "dataset/dataset.h"
#include "status/watch.h"

/* The names of the datasets' segments. */
#define ENCODED_TRAIN "train"
#define ENCODED_VALID "valid"

/* Everything is borrowed. */
typedef struct {
    schema *schema;
    feature_store *store;
    dataset *rows;
    dataset *valid_rows; /* It has none without --valid. */
    timeline *times;
} encoded_input;

/* Writes its arrays in `directory`, which has its segments, and adds the rest to the object
 * `manifest`. Targets must have their scales. */
MUST_USE muster_status encoded_input_save(const encoded_input *self, const char *directory,
                                          json_t *manifest, muster_error *error);

/* Fills parts that are all zeros, and checks every file but untouched segments, whose pieces are
 * checked as they are read. The store borrows from `tensors`, which is empty at first and is for
 * tensor_files_free(). Free the parts even after a failure. */
MUST_USE muster_status encoded_input_load(const encoded_input *self, const char *directory,
                                          const json_t *manifest, pool *threads,
                                          const job_events *events, tensor_list *tensors,
                                          muster_error *error);

/* Frees the parts, and leaves them all zeros. */
void encoded_input_free(const encoded_input *self);

#endif
