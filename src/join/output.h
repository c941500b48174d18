/* Writes one party's side of a join: the joined rows in the order of their ids' hashes, and then
 * the negatives. Those come last because their places among the rest would tell the follower part
 * of their ids' hashes. With --keep-unjoined the leader's other rows follow in their place, and the
 * follower has no part in them. */
#ifndef MUSTER_JOIN_OUTPUT_H
#define MUSTER_JOIN_OUTPUT_H

#include "join/blocks.h"
#include "join/match.h"
#include "join/stats.h"

/* The work of a join with one start of the other party. */
typedef struct {
    matching found;
    u32_array uses; /* From attribution_find(). Empty without times. */
    double negative_rate;
    span filler; /* Borrowed. The follower's line for a negative. */
    block_writer blocks;
    join_stats stats;

    /* What was written. Both parties get the same counts. */
    uint64_t matched_ids;
    uint64_t joined; /* Rows, without the negatives. */
    uint64_t negatives;
} join_output;

/* Also checks that the other party has the same rows, and learns the count of negatives from it. */
MUST_USE muster_status join_output_write(join_output *self, muster_error *error);

/* Makes a filler from COLUMN=VALUE pairs. Its id is NA, and its other cells are empty. */
MUST_USE muster_status join_output_make_filler(const id_index *ours, const strings *fills,
                                               byte_array *out, muster_error *error);

#endif
