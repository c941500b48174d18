/* A feature store as a model file keeps it: some JSON, and tensors of 64-bit words.
 * docs/formats.md describes both. */
#ifndef MUSTER_FEATURE_STORE_STORED_H
#define MUSTER_FEATURE_STORE_STORED_H

#include "base/named_tensor.h"
#include "feature_store/feature_store.h"

/* Appends the tensors to be written, which borrow from `self`. An empty store has none. */
MUST_USE muster_status feature_store_tensors(const feature_store *self, tensor_list *out,
                                             muster_error *error);

/* Sets *out to the side tables' schemas and to a fingerprint of each part's content, or to NULL for
 * an empty store. It goes into the run's identity and the model's metadata. */
MUST_USE muster_status feature_store_describe(const feature_store *self, json_t **out,
                                              muster_error *error);

/* Makes a prepared store from what a model file has. `description` is NULL if it has none. The
 * store borrows `main` and the tensors' data. Tensors of other names are passed over. If `tensors`
 * is NULL, the store gets its schemas and its layout, but no rows or events. Anything that does not
 * fit is MUSTER_DAMAGED. Free `self` even after a failure. */
MUST_USE muster_status feature_store_load(feature_store *self, const schema *main,
                                          const json_t *description, const tensor_list *tensors,
                                          muster_error *error);

/* Forgets the borrowed data before their owner frees it. The schemas and the layout stay. */
void feature_store_drop_tensors(feature_store *self);

#endif
