/* What features/fast_encode.h is for text, for the rows of a table or a columnar file. It goes a
 * column at a time. A number goes to its bin without being spelled, and a dictionary's value is
 * encoded once for all the rows that have it. Any value that is in doubt is spelled for
 * hasher_encode(), so the keys are those of the table's CSV. */
#ifndef MUSTER_FEATURES_TYPED_ENCODE_H
#define MUSTER_FEATURES_TYPED_ENCODE_H

#include "features/fast_encode.h"

/* Sets `keys` and `has_unusual` as fast_encode_read() does. */
MUST_USE muster_status typed_encode_read(const field_hasher *hashers, const row_layout *layout,
                                         scan_chunk *chunk, cell_scratch *scratch, uint64_t *keys,
                                         char *has_unusual, muster_error *error);

#endif
