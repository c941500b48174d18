/* The muster_bytes that callers are given. */
#ifndef MUSTER_RUNTIME_BYTES_H
#define MUSTER_RUNTIME_BYTES_H

#include "base/array.h"
#include "base/text.h"

#include <muster/run.h>

MUST_USE muster_status bytes_copy(span from, muster_bytes *out, muster_error *error);

/* Takes the content of `from`, and leaves it empty. */
MUST_USE muster_status bytes_adopt(byte_array *from, muster_bytes *out, muster_error *error);

#endif
