/* Grows one tree, level by level.
 *
 * Each node of a level has a run of row numbers and a histogram of their gradients. The best split
 * of each is found, and its rows are parted. Only the smaller child's histogram is then added up,
 * since the other's is what is left of its parent's.
 *
 * The partner's features compete at the root, and below the partner's own splits as far as
 * --partner-depth. Below a split of this party's they do not, since the partner would have to be
 * told that node's rows. */
#ifndef MUSTER_TREES_GROWER_H
#define MUSTER_TREES_GROWER_H

#include "encrypted/label_holder.h"
#include "forest/settings.h"
#include "trees/splits.h"

/* Everything is borrowed. */
typedef struct {
    const tree_settings *settings;
    const feature_list *features; /* This party's. */
    label_holder *link;           /* To the partner's features, or NULL. */
    binned_rows bins;             /* The grower writes the partner's answers into them. */
    size_t train_count;           /* The first so many of those rows are learned from. */
    const tree_gradients *gradients;
    double most_step; /* From tree_gradients_most_step(). */
    pool *threads;
} growth;

/* The memory in which trees are grown. */
typedef struct grower grower;

/* Free *out even after a failure. */
MUST_USE muster_status grower_create(const growth *job, grower **out, muster_error *error);

/* Adds up the root's histogram for the current gradients. It has this party's features and then the
 * partner's, and stays until the next call of grower_finish(). */
MUST_USE muster_status grower_start(grower *self, const gradient_sum **root, muster_error *error);

/* Grows the rest, and appends the tree. */
MUST_USE muster_status grower_finish(grower *self, forest *to, muster_error *error);

/* The memory for trees over so many rows, and histograms of that length. */
uint64_t grower_bytes(const tree_settings *settings, size_t rows, size_t bins, size_t threads);

/* Accepts NULL. */
void grower_free(grower *self);

#endif
