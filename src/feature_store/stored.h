/* A feature store as a model file keeps it: some JSON, and tensors of 64-bit words.
 * docs/formats.md describes both. */
#ifndef MUSTER_FEATURE_STORE_STORED_H
#define MUSTER_FEATURE_STORE_STORED_H

#include "base/named_tensor.h"
#include "feature_store/feature_store.h"

/* Appends the tensors to be written, which borrow from `self`. An empty store has none. */
MUST_USE muster_status feature_store_tensors(const feature_store *self, tensor_list *out,
                                             muster_error *error);

/* The same for one layer of a store, which has events only if that `has_history`. Only a layer
 * that removes users has a tensor for them. */
MUST_USE muster_status store_layer_tensors(const store_layer *self, bool has_history,
                                           tensor_list *out, muster_error *error);

/* Makes `out`, which is all zeros, a layer for the prepared store `of`. It borrows the tensors'
 * data, and owns nothing. Anything that does not fit is MUSTER_DAMAGED. */
MUST_USE muster_status store_layer_load(store_layer *out, const feature_store *of,
                                        const tensor_list *tensors, muster_error *error);

/* A hash of a table's rows, which is the fingerprint in a store's description. */
uint64_t side_table_fingerprint(const side_table *table);

/* Sets *out to the side tables' schemas and to a fingerprint of each part's content, or to NULL for
 * an empty store. It goes into the run's identity and the model's metadata. */
MUST_USE muster_status feature_store_describe(const feature_store *self, json_t **out,
                                              muster_error *error);

/* Sets *out to the description of a store that had the description `before`, once it has gained
 * `added` and has `events` events in all. It does not depend on how the layers are merged. */
MUST_USE muster_status store_layer_describe(const store_layer *added, const json_t *before,
                                            uint64_t events, json_t **out, muster_error *error);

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
