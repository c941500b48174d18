/* Memory for a model's tensors. A model that several servers trained may be larger than the memory
 * of the machine that opens it. Its tensors then live in a file that has no name, which nobody else
 * can change and which the system may page out. */
#ifndef MUSTER_MODEL_TENSOR_MEMORY_H
#define MUSTER_MODEL_TENSOR_MEMORY_H

#include "base/pages.h"

/* Gives `out` `size` bytes. It is all zeros, or has memory from pages_reserve() that is to be used
 * first, and of which the rest is given back. */
MUST_USE muster_status tensor_memory_reserve(size_t size, pages *out, muster_error *error);

#endif
