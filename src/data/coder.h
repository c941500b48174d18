/* One field's keys. A key is XXH3-64 of a category's text, or of a bin's number in decimal, or of
 * "" for a missing value, seeded with XXH3-64 of the field's name. */
#ifndef MUSTER_DATA_CODER_H
#define MUSTER_DATA_CODER_H

#include "base/hash.h"
#include "base/text.h"
#include "data/schema.h"

#define CODER_SMALL_COUNTS 1024

typedef struct {
    const field *field;
    field_kind kind;
    uint64_t seed;
    uint64_t missing_key;
    /* Most numbers in a click log are small counts. Both of these begin with a missing number. */
    uint16_t small_bins[1 + CODER_SMALL_COUNTS];
    uint64_t bin_keys[1 + SCHEMA_MAX_EDGES + 1];
} field_coder;

/* Borrows `of`. */
void coder_prepare(field_coder *self, const field *of);

static inline uint64_t coder_text_key(const field_coder *self, span text)
{
    return XXH3_64bits_withSeed(text.data, text.size, self->seed);
}

uint64_t coder_number_key(const field_coder *self, double value);

#endif
