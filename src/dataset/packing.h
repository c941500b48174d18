/* Shrinks encoded rows for keeping. Most cells hold one of a few frequent keys, so each word
 * becomes a 16-bit code: its place in a dictionary, or 0 and the word itself in a second stream.
 *
 * The dictionary fills as words come, frequent ones mostly first, and an entry never changes. What
 * is in it when a word is packed may depend on timing. What is unpacked does not. */
#ifndef MUSTER_DATASET_PACKING_H
#define MUSTER_DATASET_PACKING_H

#include "base/array.h"

#include <stdatomic.h>

#define PACKING_CODES ((size_t)1 << 16)

/* Starts as all zeros. */
typedef struct {
    _Atomic uint64_t words[PACKING_CODES];
} dictionary;

/* Starts as all zeros, and can be reused. */
typedef struct {
    ARRAY(uint16_t) codes;
    u64_array literals;
} packed;

/* Any number of threads may pack while one learns. */
MUST_USE muster_status packing_pack(const dictionary *known, const u64_array *words, packed *out,
                                    muster_error *error);
void packing_learn(dictionary *known, const u64_array *literals);

/* Writes the `count` words that the codes and their literals stand for. */
void packing_unpack(const dictionary *known, const uint16_t *codes, const uint64_t *literals,
                    size_t count, uint64_t *out);

size_t packing_count_literals(const uint16_t *codes, size_t count);
void packed_free(packed *self);

#endif
