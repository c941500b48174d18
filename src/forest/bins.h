/* What trees read of a row: one byte for each feature, which is the number of a bin.
 *
 * A number is one feature, and so is a category unless it has hundreds of frequent values. A time
 * is its hour, its weekday and any period, and a list has one for each frequent value. Each key
 * that matters has a code, which names a feature and one of its bins. A feature that no key of the
 * row names is in bin 0: the value is missing, rare, new, or in another feature of the column. */
#ifndef MUSTER_FOREST_BINS_H
#define MUSTER_FOREST_BINS_H

#include "features/row.h"

#define MAX_BINS 256
#define MAX_FEATURES 32768 /* A code is then exact as a float. */

/* The model file holds these as they are. */
typedef struct {
    uint32_t column;     /* Its place among the cells of a completed row. */
    uint32_t bins;       /* How many it has, with bin 0. */
    uint32_t is_ordered; /* The bins from 1 on ascend. Otherwise any set of them may go one way. */
    uint32_t is_partial; /* Training saw values that were too rare to get a bin. */
    /* That of a number's median or of a category's most frequent value, or 0. */
    uint32_t usual_bin;
} tree_feature;

typedef ARRAY(tree_feature) feature_list;

/* A bit for each bin. */
typedef struct {
    uint32_t words[MAX_BINS / 32];
} bin_set;

static inline bool bin_set_has(const bin_set *self, size_t bin)
{
    return self->words[bin / 32] >> bin % 32 & 1;
}

static inline void bin_set_add(bin_set *self, size_t bin)
{
    self->words[bin / 32] |= (uint32_t)1 << bin % 32;
}

/* Starts as all zeros. */
typedef struct {
    feature_list features;
    u64_array keys;  /* Ascending. */
    f32_array codes; /* For each key, feature * MAX_BINS + bin. No bin among them is 0. */

    ARRAY(struct code_slot) slots; /* A hash table of the two, from binning_index(). */
} binning;

/* Call it once the first three arrays are filled. It is MUSTER_DAMAGED if they do not fit. */
MUST_USE muster_status binning_index(binning *self, muster_error *error);

/* Writes a row's bin of each feature. The layout has only single and multi cells. */
void binning_apply(const binning *self, const row_layout *layout, const uint64_t *row,
                   uint8_t *bins);

/* Gives each number and category of a row a key of its usual bin. To trees, that is as near as a
 * cell comes to saying nothing, since even a missing one says something. */
void binning_make_usual(const binning *self, const row_layout *layout, uint64_t *row);

/* Whether a value that has no key here is one that training did not see. */
bool binning_is_complete(const binning *self);

void binning_free(binning *self);

/* The bins of some rows. */
typedef struct {
    uint8_t *at;   /* [count][stride] */
    size_t count;  /* Of the rows. */
    size_t stride; /* Each row has its features, and then room for answers (forest/forest.h). */
} binned_rows;

/* The rows from `first` on, and at most `count` of them. */
static inline binned_rows binned_part(binned_rows of, size_t first, size_t count)
{
    return (binned_rows){.at = of.at + first * of.stride,
                         .count = MIN(count, of.count - first),
                         .stride = of.stride};
}

#endif
