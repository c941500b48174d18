/* A two-tower model's catalogue as the model file keeps it: some JSON, and tensors. docs/formats.md
 * describes both. */
#ifndef MUSTER_MODEL_STORED_CATALOGUE_H
#define MUSTER_MODEL_STORED_CATALOGUE_H

#include "base/json.h"
#include "base/named_tensor.h"
#include "search/inverted_file.h"

#define CATALOGUE_METADATA "catalogue" /* The JSON's name in the model's metadata. */

/* Appends the tensors to be written, which borrow from `stored`. */
MUST_USE muster_status catalogue_tensors(const catalogue *stored, tensor_list *out,
                                         muster_error *error);

/* `built` is the index that was built, whether or not `stored` has it, or NULL if none was. Returns
 * NULL if memory runs out. */
json_t *catalogue_describe(const catalogue *stored, const inverted_file *built);

/* Completes and checks `out`, which has its count and dim. It borrows the tensors' data. Anything
 * that does not fit is MUSTER_DAMAGED. */
MUST_USE muster_status catalogue_load(catalogue *out, const json_t *description,
                                      const tensor_list *tensors, muster_error *error);

#endif
