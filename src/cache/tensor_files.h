/* Arrays as the files 0.array, 1.array and so on, and JSON that has their shapes and checksums. */
#ifndef MUSTER_CACHE_TENSOR_FILES_H
#define MUSTER_CACHE_TENSOR_FILES_H

#include "base/named_tensor.h"

/* Writes the files in `directory`, without syncing them, and appends an entry for each to the array
 * `entries`. */
MUST_USE muster_status tensor_files_save(const char *directory, const tensor_list *tensors,
                                         json_t *entries, muster_error *error);

/* Appends the tensors to `out`, which owns them. One that was saved from a file is not read into
 * memory, and has its `disk`. Free `out` with tensor_files_free(), even after a failure. */
MUST_USE muster_status tensor_files_load(const char *directory, const json_t *entries,
                                         tensor_list *out, muster_error *error);

void tensor_files_free(tensor_list *loaded);

#endif
