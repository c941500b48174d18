/* Jobs or answers, packed one after another. Each part begins at a multiple of 8 bytes. No I/O. */
#ifndef MUSTER_RUNTIME_RECORDS_H
#define MUSTER_RUNTIME_RECORDS_H

#include "base/array.h"
#include "base/text.h"

/* Borrowed. */
typedef struct {
    uint64_t id;
    const char *text; /* A job's name, or why it failed. May be empty. */
    span data;
} record;

/* On failure `to` is unchanged. */
MUST_USE muster_status records_add(byte_array *to, record added, muster_error *error);

/* Takes the first record off `from`. False at its end, or if what is left is malformed. */
bool records_next(span *from, record *out);

#endif
