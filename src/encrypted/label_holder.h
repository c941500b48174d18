/* The label holder's side of protocol.h. To the grower, it is more features with sums of their own.
 * Any function may fail as the bridge's do. */
#ifndef MUSTER_ENCRYPTED_LABEL_HOLDER_H
#define MUSTER_ENCRYPTED_LABEL_HOLDER_H

#include "base/pool.h"
#include "encrypted/logarithms.h"
#include "encrypted/protocol.h"

/* The caller sets the first five fields, and the rest start as zeros. */
typedef struct {
    peer *peer;
    pool *threads;
    const job_events *events;
    size_t train_count;
    uint64_t step; /* Trees so far. label_holder_end_tree() adds one. */

    feature_list features; /* The partner's. Only their bins and their order are known. */
    elgamal_team team;
    logarithm_table logarithms;
} label_holder;

/* Learns the partner's features, and sends it a new key. The partner's answers to the questions of
 * the trees so far come next, each for label_holder_take_answers(). */
MUST_USE muster_status label_holder_start(label_holder *self, muster_error *error);

/* Receives the answers to one question, as the bins of that `feature` of the rows. */
MUST_USE muster_status label_holder_take_answers(label_holder *self, binned_rows rows,
                                                 size_t feature, muster_error *error);

/* Begins a tree. Sends the gradients, which are within ENCRYPTED_LEVELS and add up to `total`, and
 * gives their histogram over the partner's features. */
MUST_USE muster_status label_holder_sum_root(label_holder *self, const row_gradient *gradients,
                                             gradient_sum total, gradient_sum *histogram,
                                             muster_error *error);

/* The same for the node at `route`, which has so many `rows`. Its parent asks a question. */
MUST_USE muster_status label_holder_sum_node(label_holder *self, uint32_t route, size_t rows,
                                             gradient_sum total, gradient_sum *histogram,
                                             muster_error *error);

/* Has the partner keep a split of its feature `theirs`, at the node `route`, as its next question.
 * label_holder_take_answers() comes next. */
MUST_USE muster_status label_holder_ask(label_holder *self, uint32_t route, size_t theirs,
                                        const bin_set *goes_right, muster_error *error);

/* Tells the partner that the tree is complete. */
MUST_USE muster_status label_holder_end_tree(label_holder *self, muster_error *error);

void label_holder_free(label_holder *self);

#endif
