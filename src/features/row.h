/* An encoded row is a run of 64-bit words, in these sections:
 *
 *   header     one word: the weight, the first label as a bit, and the row's length
 *   singles    a key for each category, and for each number that has only a bin
 *   smooths    a word for each number that is also interpolated (features/smooth.h)
 *   vectors    the floats of each vector, two in a word, and a zero to fill an odd one's last
 *   multis     for each, a count of at least 1 and then that many keys in ascending order
 *   sequences  for each, a count of at least 1 and then that many keys: the earlier items with the
 *              oldest first, and last the row's own item
 *   labels     a float for each head, two in a word, with NaN for one that was not observed. A row
 *              has none of this if it has no labels, or one that is 0 or 1.
 *
 * A row for two towers has the user's columns, and one sequence. In training it ends with what the
 * loss needs (graph/slice_softmax.h), in place of labels.
 */
#ifndef MUSTER_FEATURES_ROW_H
#define MUSTER_FEATURES_ROW_H

#include "base/anywhere.h"
#include "base/array.h"

#include <string.h>

#define SEQUENCE_MAX_EVENTS 50 /* The latest so many of a sequence's earlier items are kept. */
#define MAX_SEQUENCES 4
#define ROW_MAX_TOWER_EVENTS 4096 /* The most earlier items in a row for two towers. */

/* What it takes to derive the keys of a smooth number or of a vector. */
typedef struct {
    uint64_t seed; /* The hash of the column's name. */
    size_t length; /* Floats in a vector. It is 0 for a smooth number. */
} numeric_field;

/* How many cells each section has. The pointers are borrowed. */
typedef struct {
    size_t singles;
    size_t smooths;
    size_t vectors;
    size_t multis;
    size_t sequences;
    size_t vector_words;           /* In the whole section of vectors. */
    size_t heads;                  /* Floats in the section of labels, where a row has it. */
    const numeric_field *numerics; /* [smooths + vectors] */
    /* The columns that an item brings along into a sequence (features/side_table.h), or NULL. */
    const struct side_table *items;
    bool has_towers; /* The rows are for two towers. */
} row_layout;

/* The fields that the sequences make. Each makes two: the pooled history, and its latest item. Two
 * towers read the sequence itself, so that their fields are just the user's columns. */
static inline size_t row_history_fields(const row_layout *of)
{
    return of->has_towers ? 0 : 2 * of->sequences;
}

/* The fields that a model's graph sees. */
static inline size_t row_fields(const row_layout *of)
{
    return of->singles + of->smooths + of->vectors + of->multis + row_history_fields(of);
}

/* The words that come before the first multi cell. */
static inline size_t row_fixed_words(const row_layout *of)
{
    return 1 + of->singles + of->smooths + of->vector_words;
}

/* Where a row's first sequence begins, with its count. */
static inline const uint64_t *row_sequences(const uint64_t *row, const row_layout *layout)
{
    const uint64_t *word = row + row_fixed_words(layout);
    for (size_t cell = 0; cell < layout->multis; cell++) {
        word += 1 + *word;
    }
    return word;
}

/* The words that hold `count` floats. */
ANYWHERE static inline size_t row_float_words(size_t count)
{
    return (count + 1) / 2;
}

typedef ARRAY(const uint64_t *) row_list;

#define ROW_LABEL_BIT ((uint64_t)1 << 32)
#define ROW_HAS_LABELS_BIT ((uint64_t)1 << 62) /* The row ends in a section of labels. */
#define ROW_FLIPPED_BIT ((uint64_t)1 << 63)    /* The label is the opposite of the input's. */

/* The header has the weight's bits, the label in bit 32, and above it the row's length in words.
 * `label` says whether the first head is a label of at least 0.5. */
static inline uint64_t row_header(size_t words, bool label, float weight)
{
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return (uint64_t)words << 33 | (uint64_t)label << 32 | bits;
}

ANYWHERE static inline size_t row_words(const uint64_t *row)
{
    return (row[0] & ~(ROW_FLIPPED_BIT | ROW_HAS_LABELS_BIT)) >> 33;
}

ANYWHERE static inline bool row_label(const uint64_t *row)
{
    return row[0] >> 32 & 1;
}

/* The words of the row's section of labels. */
static inline size_t row_label_words(const uint64_t *row, size_t heads)
{
    return row[0] & ROW_HAS_LABELS_BIT ? row_float_words(heads) : 0;
}

/* The label or target of head number `head` out of `heads`, or NaN if it was not observed. */
ANYWHERE static inline float row_truth(const uint64_t *row, size_t heads, size_t head)
{
    float truth = (float)row_label(row);
    if (row[0] & ROW_HAS_LABELS_BIT) {
        const uint64_t *labels = row + row_words(row) - row_float_words(heads);
        memcpy(&truth, (const char *)labels + head * sizeof truth, sizeof truth);
    }
    return truth;
}

/* Whether the words at `row`, of which `available` may be read, begin with a row of that layout. */
static inline bool row_is_whole(const uint64_t *row, size_t available, const row_layout *layout)
{
    const size_t words = row_words(row);
    const size_t most_events = layout->has_towers ? ROW_MAX_TOWER_EVENTS : SEQUENCE_MAX_EVENTS;
    size_t at = row_fixed_words(layout);
    for (size_t cell = 0; cell < layout->multis + layout->sequences; cell++, at += 1 + row[at]) {
        const size_t most = cell < layout->multis ? words : most_events + 1;
        if (at >= MIN(words, available) || row[at] == 0 || row[at] > most) {
            return false;
        }
    }
    at += row_label_words(row, layout->heads);
    return (layout->has_towers ? at <= words : at == words) && words <= available;
}

static inline void row_flip(uint64_t *row)
{
    row[0] ^= ROW_LABEL_BIT | ROW_FLIPPED_BIT;
}

/* Only for measuring what gives a label away. Nothing that is learned or sent may depend on it. */
static inline bool row_true_label(const uint64_t *row)
{
    return row_label(row) != ((row[0] & ROW_FLIPPED_BIT) != 0);
}

ANYWHERE static inline float row_weight(const uint64_t *row)
{
    float weight;
    memcpy(&weight, row, sizeof weight);
    return weight;
}

#endif
