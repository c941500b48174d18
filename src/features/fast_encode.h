/* The keys of cells of the usual sort, which need no trimming, unquoting or respelling, found many
 * at a time. It only accelerates hasher_encode(), which gives the same keys slowly and takes any
 * other cell. */
#ifndef MUSTER_FEATURES_FAST_ENCODE_H
#define MUSTER_FEATURES_FAST_ENCODE_H

#include "cell/exponent.h"
#include "cell/spelling.h"
#include "features/hasher.h"
#include "input/chunk.h"

/* In place of a word. If a real word happens to be this, as that of a missing smooth number is, the
 * encoder may find it again. */
#define FAST_ENCODE_UNUSUAL 0

/* The fast path does the fields of one word each, which are the first of a row. */
static inline size_t fast_encode_fields(const row_layout *layout)
{
    return layout->singles + layout->smooths;
}

/* Whether cell_spell() would leave an ASCII cell of two or more bytes, without quotes, as it is.
 * May wrongly say no. */
static inline bool fast_encode_is_bare(span raw)
{
    /* One test for the endings ",0" to "00", since a last digit alone cannot be predicted. */
    uint16_t ending;
    memcpy(&ending, raw.data + raw.size - 2, sizeof ending);
    return (uint16_t)(ending - ('0' << 8 | ',')) > '0' - ',' && ending >> 8 > ' ' &&
           raw.data[0] > ' ' && !cell_is_missing(raw) && !spelling_may_vary(raw) &&
           !exponent_may_be_used(raw);
}

/* Sets keys[row * (1 + fast_encode_fields()) + 1 + i] for each row and each such field, and sets
 * has_unusual[row] to whether it left one of the row's undone, as FAST_ENCODE_UNUSUAL. */
void fast_encode_read(const field_hasher *hashers, const row_layout *layout,
                      const scan_chunk *chunk, uint64_t *keys, char *has_unusual);

#endif
