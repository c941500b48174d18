/* Everything that training reads: the schema, and the encoded rows to train and validate on. */
#ifndef MUSTER_TRAIN_TRAINING_DATA_H
#define MUSTER_TRAIN_TRAINING_DATA_H

#include "dataset/order.h"
#include "features/schema_inference.h"
#include "model/model.h"
#include "party/joined_input.h"
#include "status/watch.h"

/* Everything is borrowed. */
typedef struct {
    const strings *train; /* The names of the input. */
    const strings *valid; /* Those of --valid, if any. */
    const char *users;    /* The file, folder or table of --users, or NULL. */
    const char *items;    /* That of --items, or NULL. */
    input_settings input;
    column_flags columns;
    double flip;           /* The chance that each label is flipped. */
    double holdout_last;   /* The fraction of --holdout-last, or at most 0 without it. */
    uint64_t memory_bytes; /* Rows beyond this go to disk. */
    const char *run;       /* The directory for those rows. */
    bool is_fresh;         /* The encoding rules of the run in that directory do not apply. */
    watch_settings watch;
} data_settings;

/* Which rows to validate on. */
typedef struct {
    enum {
        HOLDOUT_FILES,
        HOLDOUT_LAST,
        HOLDOUT_RANDOM
    } kind;
    double fraction; /* Of the rows, or 0 with HOLDOUT_FILES. */
    uint64_t seed;   /* Decides a random holdout, and the order of the rows. */
    bool shuffles;   /* Training will shuffle the rows. */
} holdout_settings;

/* Starts as all zeros. */
typedef struct {
    joined_input joins;
    joined_input valid_joins;
    double flip;         /* The chance that each label was flipped. */
    size_t peer_fields;  /* How many fields the other party has, or 0. */
    uint64_t peer_width; /* Their width (dataset/width.h). */
    schema schema;
    dataset rows;
    dataset valid_rows; /* From --valid. */
    timeline times;     /* Of `rows`, with --event-time. */
    input source; /* Of `rows`. With --sample-events it stays open, and may be closed early. */
    row_set train;
    row_set valid;
    uint64_t train_count;
    uint64_t valid_count;
    double weight;          /* The sum of the training rows' weights. */
    double positive_weight; /* The part of it that positive rows have. */
} training_data;

/* Reads the files under the schema of `parent`, the model of --init-from, or infers one if that is
 * NULL. `secret` is NULL unless there is another party. `self` must not move. */
MUST_USE muster_status training_data_open(training_data *self, const data_settings *settings,
                                          const model *parent, const secret_key *secret,
                                          muster_error *error);

/* Sets the validation rows aside, and weighs the rest. */
MUST_USE muster_status training_data_divide(training_data *self, const holdout_settings *holdout,
                                            job_events *events, muster_error *error);

/* The logloss of always guessing the fraction of the training rows that are positive. */
double training_data_base_logloss(const training_data *data);

/* A column that every training file has. */
const char *training_data_known_column(const training_data *self);

/* Bytes of rows that are in memory. */
uint64_t training_data_resident_bytes(const training_data *self);
MUST_USE muster_status training_data_spill(training_data *self, const char *directory,
                                           muster_error *error);

void training_data_free(training_data *self);

#endif
