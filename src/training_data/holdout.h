/* Chooses the rows that a run validates on, and does not train on. */
#ifndef MUSTER_TRAINING_DATA_HOLDOUT_H
#define MUSTER_TRAINING_DATA_HOLDOUT_H

#include "dataset/row_set.h"

/* Which rows to validate on. */
typedef struct {
    enum {
        HOLDOUT_FILES,
        HOLDOUT_LAST,
        /* What the rows call for: the latest if they have times, a part of each count if they are
         * aggregated (training_data/aggregation.h), and otherwise any. */
        HOLDOUT_RANDOM
    } kind;
    double fraction; /* Of the rows, or 0 with HOLDOUT_FILES. For two towers it is of the users, and
                        negative if it was not given. */
    uint64_t seed;   /* Decides a random holdout, and the order of the rows. */
    bool shuffles;   /* Training will shuffle the rows. */
} holdout_settings;

/* What a holdout is chosen from. Everything is borrowed. */
typedef struct {
    const schema *schema;
    dataset *rows;             /* Its marks may be set. */
    const dataset *valid_rows; /* From --valid. */
    bool has_peer; /* Another party must choose the same rows, without seeing these columns. */
    job_events *events;
} holdout_source;

MUST_USE muster_status holdout_choose(const holdout_settings *settings, const holdout_source *from,
                                      row_set *train, row_set *valid, muster_error *error);

#endif
