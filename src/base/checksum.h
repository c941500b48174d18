/* The checksum of stored bytes: XXH3-64. It finds damage, not forgery. */
#ifndef MUSTER_BASE_CHECKSUM_H
#define MUSTER_BASE_CHECKSUM_H

#include "base/file.h"

/* Of `count` spans, one after another. */
uint64_t checksum_of(const span *parts, size_t count);

MUST_USE muster_status checksum_of_file(const file *from, uint64_t offset, uint64_t size,
                                        uint64_t *out, muster_error *error);

#endif
