/* Boosted trees as data. A row's logit is the sum of the leaves that it reaches, tree by tree. The
 * first tree is a single leaf, which holds the logit that fits the training rows best.
 *
 * Between two parties, a split on one of the partner's features is a question. The partner's forest
 * has a tree of one split for each question, whose leaves, 0 and 1, are the answer. The label
 * holder's node knows only which of its tree's questions it asks, and reads the answer as if it
 * were the bin of one more feature. Questions are numbered in the order of the trees. */
#ifndef MUSTER_FOREST_FOREST_H
#define MUSTER_FOREST_FOREST_H

#include "base/named_tensor.h"
#include "forest/bins.h"

#define MAX_TREE_DEPTH 12
#define MAX_PARTNER_DEPTH 6
#define MAX_TREE_QUESTIONS (((size_t)1 << MAX_PARTNER_DEPTH) - 1)

/* The model file holds these as they are. Nodes are numbered within their tree, from its root. */
typedef struct {
    uint32_t feature; /* From the count of features on, one of the tree's questions. */
    uint32_t left;    /* A later node, which the right child follows. A leaf has its own number. */
    bin_set goes_right; /* It is empty in a leaf, so a row that has reached one stays there. */
} tree_node;

/* The set of a node that asks a question. */
#define ANSWER_GOES_RIGHT ((bin_set){.words[0] = 1 << 1})

/* What follows from a tree's nodes. */
typedef struct {
    size_t first_node; /* In the forest's arrays. */
    size_t depth;      /* The most splits on the way to a leaf. */
    size_t questions;  /* How many it asks the partner. */
} tree_shape;

/* Starts as all zeros. */
typedef struct {
    binning binning;
    u32_array sizes;        /* The count of each tree's nodes. */
    ARRAY(tree_node) nodes; /* Tree after tree. */
    f32_array values;       /* For each node, what it adds to the logit if it is a leaf. */

    ARRAY(tree_shape) trees; /* One for each of `sizes`, from forest_index(). */
    size_t questions;        /* Of all the trees. */
    size_t most_questions;   /* Of any one tree. */
} forest;

/* Fills `trees` for the sizes that it lacks. Trees that cannot be walked are MUSTER_DAMAGED. */
MUST_USE muster_status forest_index(forest *self, muster_error *error);

MUST_USE muster_status forest_add_tree(forest *self, const tree_node *nodes, const float *values,
                                       size_t count, muster_error *error);

/* Adds the leaf that each row reaches in one tree to its logit. The rows hold that tree's
 * answers. */
void forest_add_leaves(const forest *self, size_t tree, binned_rows rows, float *logits);

/* For the partner's half: the answer to one question, for a row that has these bins. */
static inline bool forest_answer(const forest *self, size_t question, const uint8_t *bins)
{
    const tree_node *split = &self->nodes.at[self->trees.at[question].first_node];
    return bin_set_has(&split->goes_right, bins[split->feature]);
}

/* The arrays that a model file holds beside its ids, which are the keys and their codes. */
#define FOREST_TENSORS 4

/* Describes those arrays. The tensors borrow from `self`. */
void forest_tensors(const forest *self, named_tensor out[FOREST_TENSORS]);

/* The count of nodes in such tensors, which need not have their data. */
uint64_t forest_stored_nodes(const tensor_list *tensors);

/* Fills an empty forest with copies of such tensors and of the ids, and checks it. */
MUST_USE muster_status forest_load(forest *self, const tensor_list *tensors, const uint64_t *keys,
                                   const float *codes, size_t ids, muster_error *error);

void forest_free(forest *self);

#endif
